"""A call of each operator, and what it should give by PyTorch's own functions in float64."""

import gguf
import torch
import torch.nn.functional as F

# Shares of the largest value.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def rms(x, weight, eps=1e-6, dim=-1, weight_offset=0):
    x = x.movedim(dim, -1)
    return F.rms_norm(x, x.shape[-1:], weight + weight_offset, eps).movedim(-1, dim)


def rms_gradients(dy, x, weight):
    return torch.autograd.functional.vjp(rms, (x, weight), dy)[1]


def turn(x, cos, sin):
    u, v = x.chunk(2, -1)
    return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)


def rope(x, cos, sin, positions):
    return turn(x, cos[positions][..., None, :], sin[positions][..., None, :])


def rope_2d(x, positions, base=100.0):
    n = x.shape[-1] // 4
    angles = positions[:, :, None, :, None] * base ** (-torch.arange(n).double() / n)
    return turn(x.unflatten(-1, (2, -1)), angles.cos(), angles.sin()).flatten(-2)


def table(rotary_dim, max_position, rope_type, factor):
    frequencies = 1e4 ** (-torch.arange(0, rotary_dim, 2).double() / rotary_dim) / factor
    angles = torch.outer(torch.arange(max_position).double(), frequencies)
    return angles.cos(), angles.sin()


def attend(q, k, v, bias=None, causal=None):
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(
        q, k, v, bias, is_causal=bool(causal), enable_gqa=True
    ).transpose(1, 2)


def attend_paged(q, k, v, pages, kv_len, q_start):
    k, v = (cache[pages[0]].flatten(0, 1)[None, : kv_len[0]] for cache in (k, v))
    return attend(q[None], k, v, causal=True)[0]


def decoded(weight, format, **_):
    values = gguf.dequantize(weight.numpy(), gguf.GGMLQuantizationType[format.upper()])
    return torch.from_numpy(values).double()


def experts(x, weight, ids):
    return (weight[ids] @ x[..., None])[..., 0]


def draw(logits, uniform, top_k):
    kept = logits.where(logits >= logits.topk(top_k).values[:, -1:], -torch.inf)
    return (kept.softmax(-1).cumsum(-1) <= uniform[:, None]).sum(-1)


VALUES = torch.arange(2 * 9 * 64.0).sin().view(2, 9, 64).numpy()
Q4, CHOSEN = (
    torch.from_numpy(gguf.quantize(VALUES, gguf.GGMLQuantizationType.Q4_0)),
    torch.eye(3, 2).long(),
)
ROWS, ROW, HEADS, IMAGE, TABLE = (3, 5, 40), (40,), (2, 5, 4, 16), (1, 4, 7, 6), (9, 8)
PLACES = torch.tensor([8, 0, 3, 4, 1])
# A tuple in the list stands for a random tensor of that shape.
CASES = {
    "add": ([ROWS, ROW], {}, torch.add),
    "add_rmsnorm": ([ROWS, ROWS, ROW], {"eps": 0.1}, lambda x, r, w, eps: (rms(x + r, w, eps), x + r)),
    "argmax": ([ROWS], {}, lambda x: x.argmax(-1)),
    "attention": ([HEADS, (2, 5, 2, 16), (2, 5, 2, 8)], {"causal": "top_left"}, attend),
    "attention_paged": ([(5, 4, 16), *[(3, 4, 2, 16)] * 2, *map(torch.tensor, ([[2, 0]], [5], [0, 5]))], {}, attend_paged),
    "attention_stacked": ([(1, 3, 48), (3, 3)], {"head_dim": 8, "num_heads": 2}, lambda x, bias, **_: attend(*x.view(1, 3, 3, 2, 8).unbind(2), bias)),
    "avgpool2d": ([IMAGE], {"kernel": 2}, lambda x, kernel: F.avg_pool2d(x, kernel)),
    "batchnorm": ([IMAGE, *[(4,)] * 4], {"eps": 9.0}, lambda x, w, b, m, v, eps: F.batch_norm(x, m, v, w, b, eps=eps)),
    "cache_write": ([(9, 4, 16), (5, 4, 16), PLACES], {}, lambda cache, x, slots: cache.index_copy(0, slots, x)),
    "concat": ([ROWS, (3, 2, 40)], {"dim": 1}, lambda a, b, dim: torch.cat([a, b], dim)),
    "conv2d": ([IMAGE, (5, 4, 3, 3), (5,)], {"stride": (2, 1), "padding": 1}, F.conv2d),
    "conv_transpose2d": ([IMAGE, (4, 5, 3, 3), (5,)], {"stride": (2, 1), "padding": 1}, F.conv_transpose2d),
    "copy": ([ROWS], {}, torch.clone),
    "embedding": ([(9, 40), PLACES], {}, lambda weight, ids: weight[ids]),
    "embedding_quantized": ([Q4[0], PLACES], {"format": "q4_0"}, lambda w, ids, **p: decoded(w, **p)[ids]),
    "gate_add": ([ROWS, ROW, ROWS], {}, torch.addcmul),
    "gelu": ([ROWS], {"approximate": "tanh"}, F.gelu),
    "group_norm": ([IMAGE, (4,), (4,)], {"groups": 2}, lambda x, w, b, groups: F.group_norm(x, groups, w, b)),
    "layernorm": ([ROWS, ROW], {}, lambda x, w: F.layer_norm(x, ROW, w)),
    "layernorm_modulate": ([ROWS, ROW, ROW], {}, lambda x, a, b: F.layer_norm(x, ROW, 1 + a, b, 1e-6)),
    "linear": ([ROWS, (7, 40), (7,)], {"activation": "silu"}, lambda *a, **_: F.silu(F.linear(*a))),
    "linear_experts": ([(3, 2, 40), (2, 7, 40), CHOSEN], {}, experts),
    "linear_experts_quantized": ([(3, 1, 64), Q4, CHOSEN], {"format": "q4_0"}, lambda x, w, ids, **p: experts(x, decoded(w, **p), ids)),
    "linear_quantized": ([(3, 64), Q4[0], (9,)], {"format": "q4_0"}, lambda x, w, b, **p: F.linear(x, decoded(w, **p), b)),
    "log_softmax": ([ROWS], {}, lambda x: x.log_softmax(-1)),
    "matmul": ([ROWS, (40, 6)], {}, torch.matmul),
    "maxpool2d": ([IMAGE], {"kernel": [3, 2]}, lambda x, kernel: F.max_pool2d(x, kernel)),
    "mean": ([ROWS], {"dim": 1}, torch.mean),
    "modulate_fused": ([ROWS, (3, 1, 40), ROW], {}, lambda x, scale, shift: x * (1 + scale) + shift),
    "mul": ([ROW, ROWS], {}, torch.mul),
    "reduce_sum": ([ROWS], {"dim": 1}, torch.sum),
    "relu": ([ROWS], {}, F.relu),
    "repeat": ([ROWS], {"times": 2}, lambda x, times: x.repeat(times, 1, 1)),
    "resize": ([IMAGE], {"output_size": (9, 4), "mode": "cubic"}, lambda x, output_size, mode: F.interpolate(x, output_size, mode="bicubic")),
    "rmsnorm": ([ROWS, ROW], {"eps": 0.1, "weight_offset": 1.0}, rms),
    "rmsnorm_bwd": ([ROWS, ROWS, ROW], {}, rms_gradients),
    "rope": ([HEADS, TABLE, TABLE, PLACES], {}, rope),
    "rope_2d": ([HEADS, torch.arange(20).view(2, 5, 2)], {"base": 50.0}, rope_2d),
    "rope_qk": ([HEADS, (2, 5, 1, 16), TABLE, TABLE, PLACES], {}, lambda q, k, *a: (rope(q, *a), rope(k, *a))),
    "rope_table": ([], {"rotary_dim": 8, "max_position": 5, "rope_type": "linear", "factor": 2.0}, table),
    "sample": ([(3, 40), torch.tensor([0.1, 0.5, 0.9])], {"top_k": 9}, draw),
    "silu": ([ROWS], {}, F.silu),
    "silu_mul": ([ROWS, ROWS], {}, lambda gate, up: F.silu(gate) * up),
    "softmax": ([ROWS], {}, lambda x: x.softmax(-1)),
    "topk": ([ROWS], {"k": 3}, lambda x, k: tuple(x.topk(k))),
}  # fmt: skip


def widened(tensors):
    return [t.detach().double() if t.is_floating_point() else t for t in tensors]


def case(name, dtype=torch.float32):
    """The tensors, the parameters, and the results."""
    shapes, params, reference = CASES[name]
    torch.manual_seed(0)
    tensors = [torch.randn(s).to(dtype) if isinstance(s, tuple) else s for s in shapes]
    return tensors, params, reference(*widened(tensors), **params)


def assert_close(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
        return
    found = torch.as_tensor(found).detach()
    assert found.shape == expected.shape
    error = (found.double() - expected).abs().max()
    assert error <= TOLERANCES.get(found.dtype, 0) * expected.abs().max()
