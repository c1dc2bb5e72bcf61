"""DTensors, in two processes."""

import sys

from tests.support.machine import ROOT, run

JOB = """
import sys, torch, halyard.torch as ours
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.nn import functional
from examples.operators import geglu

def main(rank):
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2, init_method="file://" + sys.argv[1])
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    whole = [torch.randn(3, 5, 16), torch.randn(16)]
    for function, reference in [
        (ours.rmsnorm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)),
        (ours.layernorm, lambda x, w: functional.layer_norm(x, w.shape, w)),
        (lambda x, w: ours.modulate_fused(x, w, w), lambda x, w: x * (1 + w) + w),
        (lambda x, w: ours.mean(x * w, 1), lambda x, w: (x * w).mean(1)),
        (lambda x, w: geglu(x * w), lambda x, w: (x * w)[..., :8] * functional.gelu((x * w)[..., 8:])),
    ]:
        wide = [t.double().requires_grad_() for t in whole]
        expected = reference(*wide)
        gradients = torch.autograd.grad(expected.sin().sum(), wide)
        for axis in range(3):
            x, w = (distribute_tensor(t, mesh, [p]).requires_grad_() for t, p in zip(whole, (Shard(axis), Replicate())))
            y = function(x, w)
            assert function is not ours.layernorm or y.placements == ((Shard(axis),) if axis < 2 else (Replicate(),))
            found = [y, *torch.autograd.grad(y.sin().sum(), [x, w])]
            for a, b in zip(found, [expected, *gradients]):
                torch.testing.assert_close(a.full_tensor().double(), b, rtol=1e-4, atol=1e-5)
    torch.distributed.destroy_process_group()

torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""


def test_shards_give_the_whole_tensors_results_and_gradients(tmp_path):
    run(sys.executable, "-c", JOB, tmp_path / "store", cwd=ROOT, timeout=600)
