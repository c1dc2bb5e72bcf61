"""Races of attention, and of the other operators that work on its heads."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bench.formulas import Tensors
from bench.peers.pytorch import with_outputs
from bench.sweep.draw import Draw, Race

# Query heads, and key heads.
HEADS = ((1, 1), (4, 4), (6, 6), (12, 12), (16, 16), (9, 3), (14, 2), (32, 8))
HEAD_SIZES = (16, 32, 40, 64, 64, 72, 80, 96, 128, 128, 256)


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True).transpose(1, 2)


def attention_sizes(d: Draw, kind: str) -> tuple[int, int, int, int, int, int]:
    """The batch, queries, keys, heads, key heads, and the size of a head."""
    while True:
        batch, keys, size = d.choice((1, 1, 2, 4, 16)), d.width(4097), d.choice(HEAD_SIZES)
        heads, key_heads = d.choice(HEADS)
        queries = {"decode": 1, "cross": d.width(4097)}.get(kind, keys)
        elements = batch * max(queries, keys) * heads * size
        if 2**17 <= elements * min(queries, keys) <= 2**29 and elements <= 2**23:
            return batch, queries, keys, heads, key_heads, size


def attention(d: Draw) -> Race:
    kind = d.choice(("self", "causal", "cross", "decode"))
    batch, queries, keys, heads, key_heads, size = attention_sizes(d, kind)
    q = d.tensor(batch, queries, heads, size)
    k, v = (d.tensor(batch, keys, key_heads, size) for _ in "kv")
    params = {"causal": "top_left"} if kind == "causal" else {}
    return Race([q, k, v], params, lambda _: attend(q, k, v, kind == "causal"))


def attention_stacked(d: Draw) -> Race:
    batch, tokens, _, heads, _, size = attention_sizes(d, "self")
    qkv = d.dense(batch, tokens, 3 * heads * size)
    q, k, v = qkv.view(batch, tokens, 3, heads, size).unbind(2)
    params = {"head_dim": size, "num_heads": heads}
    return Race([qkv], params, lambda _: attend(q, k, v, False))


def attention_paged(d: Draw) -> Race:
    kind, page = d.choice(("causal", "decode")), 16
    batch, queries, keys, heads, key_heads, size = attention_sizes(d, kind)
    pages = torch.randperm(batch * -(-keys // page)).view(batch, -1)
    q = d.dense(batch, queries, heads, size)
    caches = [d.dense(pages.numel(), page, key_heads, size) for _ in "kv"]
    table = [pages, torch.full((batch,), keys), torch.arange(batch + 1) * queries]

    def theirs(_: Tensor) -> Tensor:
        k, v = (cache[pages].flatten(1, 2)[:, :keys] for cache in caches)
        return attend(q, k, v, kind == "causal")

    return Race([q.flatten(0, 1), *caches, *table], {}, theirs)


def heads_of_tokens(d: Draw) -> Tensor:
    heads, size = d.choice(HEADS)[0], d.choice(HEAD_SIZES)
    return d.tensor(max(d.between(2**15, 2**22) // (heads * size), 1), heads, size)


def rotation(op: str, d: Draw) -> Race:
    x = heads_of_tokens(d)
    data: Tensors = {"x": x} if op == "rope" else {"q": x, "k": d.dense(len(x), 2, x.shape[-1])}
    spare = {name: torch.empty_like(t) for name, t in data.items()}
    angles = torch.randn(len(x), x.shape[-1] // 2)
    data |= {"cos": angles.cos().to(d.dtype), "sin": angles.sin().to(d.dtype)}
    data["positions"] = torch.arange(len(x))
    return Race(list(data.values()), {}, lambda y, *_: with_outputs(op, data | {"y": y}, spare))


def rope_2d(d: Draw) -> Race:
    x = heads_of_tokens(d)[None]
    data = {"x": x, "positions": torch.randint(32, (*x.shape[:2], 2))}
    return Race(list(data.values()), {}, lambda y: with_outputs("rope_2d", data | {"y": y}, {}))


def rope_table(d: Draw) -> Race:
    size, length = d.choice(HEAD_SIZES), d.between(512, 32768)

    def theirs(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        # In f32 the angles of far positions would be wrong from the third digit on.
        frequencies = 10000.0 ** (-torch.arange(0, size, 2, dtype=torch.float64) / size)
        angles = torch.outer(torch.arange(length), frequencies)
        return cos.copy_(angles.cos()), sin.copy_(angles.sin())

    return Race([], {"rotary_dim": size, "max_position": length}, theirs)


def cache_write(d: Draw) -> Race:
    x = heads_of_tokens(d)
    cache = d.dense(2 * len(x), *x.shape[1:])
    slots = torch.randperm(len(cache))[: len(x)]
    return Race([cache, x, slots], {}, lambda y: y.index_copy_(0, slots, x))


RACES: dict[str, Callable[[Draw], Race]] = {
    "attention": attention,
    "attention_stacked": attention_stacked,
    "attention_paged": attention_paged,
    "rope": partial(rotation, "rope"),
    "rope_qk": partial(rotation, "rope_qk"),
    "rope_2d": rope_2d,
    "rope_table": rope_table,
    "cache_write": cache_write,
}
