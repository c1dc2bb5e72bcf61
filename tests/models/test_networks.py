"""What PyTorch exports, against PyTorch in float64 and against ONNX Runtime."""

import copy
import os
import sys
from collections import Counter

import onnxruntime
import pytest
import torch

from bench.models import networks
from tests.models.harness import check, groups_in, save_case
from tests.support.machine import BUILD, QUICK_TARGETS, ROOT, best_isa, need, run, slow

CONV, LINEAR = "conv2d.nchw_oihw_bias", "linear_bias"
RESNET = {f"{CONV}_relu": 9, f"{CONV}_add_relu": 8, CONV: 4, "maxpool2d": 1, "mean": 1, LINEAR: 1}
VIT = {"layernorm": 2, LINEAR: 1, f"{LINEAR}_add": 2, f"{LINEAR}_gelu": 1, "attention.BS3NH": 1}
LLAMA = {
    "rmsnorm": 1,
    "add_rmsnorm": 1,
    "linear": 6,
    "linear_add": 1,
    "rope": 2,
    "attention": 1,
    "swiglu": 1,
}
DIT = {
    "layernorm_modulate": 2,
    LINEAR: 4,
    f"{LINEAR}_gelu_tanh": 1,
    "attention.BS3NH": 1,
    "pointwise": 3,
}
GROUPS = {"resnet-18": RESNET, "vit-block": VIT, "llama-layer": LLAMA, "dit-block": DIT}
REFERENCES = ("float64", "onnxruntime")


def export(network, directory, **options):
    path = network.export(directory / "model.onnx", **options)
    inputs = [t.numpy() for t in network.inputs]
    session = onnxruntime.InferenceSession(path)
    given = {port.name: values for port, values in zip(session.get_inputs(), inputs, strict=True)}
    with torch.no_grad():
        exact = copy.deepcopy(network.module).double()(*(t.double() for t in network.inputs))
    save_case(
        directory, input=inputs, float64=[exact.numpy()], onnxruntime=session.run(None, given)
    )
    return path


def counted(explained):
    return Counter(name.removeprefix("halyard.") for name in groups_in(explained))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module", params=GROUPS)
def exported(request, tmp_path_factory):
    torch.manual_seed(0)
    network = networks.NETWORKS[request.param](False)
    return request.param, export(network, tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_is_fused_and_right(exported, target):
    need(target)
    name, path = exported
    explained = check(path, path.parent, 1e-4, target=target, references=REFERENCES)
    assert counted(explained) == GROUPS[name]


def test_gives_the_same_unpartitioned(exported):
    name, path = exported
    explained = check(path, path.parent, 1e-4, "--backends", "none", references=REFERENCES)
    assert counted(explained).total() > sum(GROUPS[name].values())
    # Only the parts of one operator stay together, and they are named after its output.
    for line in (line for line in explained.splitlines() if "->" in line):
        nodes = line.split(" -> ")[0].split(": ")[1].split(", ")
        assert all(node.startswith(nodes[-1]) for node in nodes), line


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet-18", {"dynamo": False, "do_constant_folding": False}),
        ("vit-block", {"dynamo": False, "opset_version": 14}),
        pytest.param("vit-block", {"opset_version": 23}, marks=slow),
        ("llama-layer", {"opset_version": 23}),
        pytest.param("dit-block", {"dynamo": False, "opset_version": 17}, marks=slow),
    ],
)
def test_other_exporters_give_the_same_groups(name, options, tmp_path):
    path = export(networks.NETWORKS[name](False), tmp_path, **options)
    assert counted(check(path, tmp_path, 1e-4, references=REFERENCES)) == GROUPS[name]


@pytest.mark.parametrize("dynamo", [True, False])
def test_eager_attention_is_fused(dynamo, tmp_path):
    path = export(networks.llama(False, "eager"), tmp_path, dynamo=dynamo)
    assert counted(check(path, tmp_path, 1e-4, references=REFERENCES)) == LLAMA


def test_a_model_of_16_bits_is_fused(tmp_path):
    network = networks.llama(False)
    network = networks.Network(network.module.half(), (network.inputs[0].half(),))
    assert counted(check(export(network, tmp_path), tmp_path, 4e-3)) == LLAMA


def test_a_symbolic_batch_is_fixed_by_a_flag(tmp_path):
    path = export(networks.vit(False), tmp_path, dynamic_shapes=[{0: "batch"}])
    assert counted(check(path, tmp_path, 1e-4, "--dim", "batch=2", references=REFERENCES)) == VIT


def test_the_example_classifies_as_pytorch_does(tmp_path):
    network = networks.resnet(False)
    network.inputs = (torch.zeros(1, 3, 224, 224),)
    network.export(tmp_path / "resnet18.onnx")
    pixels = torch.randint(256, (224, 224, 3), dtype=torch.uint8)
    (tmp_path / "image.ppm").write_bytes(b"P6\n224 224\n255\n" + pixels.numpy().tobytes())
    script = ROOT / "examples" / "resnet" / "run.sh"
    printed = run(
        script,
        BUILD / "halyard",
        tmp_path,
        tmp_path / "image.ppm",
        "--isa",
        best_isa(),
        "-q",
        env={**os.environ, "PYTHON": sys.executable},
    )

    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    image = ((pixels / 255 - mean) / deviation).permute(2, 0, 1)[None]
    with torch.no_grad():
        best = network.module.double()(image.double())[0].softmax(0).max(0)
    assert (
        printed.splitlines()[-1] == f"class {best.indices}, with a probability of {best.values:.3f}"
    )
