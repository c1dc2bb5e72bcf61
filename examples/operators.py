"""Five fused operators that Halyard does not ship. None has a schedule.

halyard generate --ops examples/operators.py --dtype bf16 -o out
"""

import halyard
from halyard.dsl import Op, exp, gelu, inverse_rms, log, modulate, rotate, scatter, standardize


@halyard.operator
def qk_norm_rope(op: Op) -> None:
    """Qwen3's RMSNorm of each head of q and k, and then RoPE."""
    heads = {"q": "[B, S, Hq, D]", "k": "[B, S, Hk, D]"}
    given = {n: (op.input(n, s), op.input(f"{n}_weight", "[D]")) for n, s in heads.items()}
    cos, sin = op.input("cos", "[S, D/2]"), op.input("sin", "[S, D/2]")
    b, s, h, i = *op.loops("batch", "token", "head"), op.loop("pair", "D/2")
    eps, j = op.param("eps", 1e-6), i + op.dim("D/2")
    for name, (x, weight) in given.items():
        scale = inverse_rms(op.scope(name), x, [b, s, h], op.dim("D"), eps)[b, s, h]
        u, v = (x[b, s, h, col] * scale * weight[col] for col in (i, j))
        y = op.output(f"{name}_out", heads[name])
        y[b, s, h, scatter(i, j)] = rotate(u, v, cos[s, i], sin[s, i])


@halyard.operator
def geglu(op: Op) -> None:
    """The first half of each row, times the GELU of the second."""
    x, y = op.input("x", "[..., 2*N]"), op.output("y", "[..., N]")
    row, col = op.loops("row", "col")
    y[row, col] = x[row, col] * gelu(x[row, op.dim("N") + col])


@halyard.operator
def cross_entropy(op: Op) -> None:
    """Each row's negative log-likelihood of its target."""
    logits, target = op.input("logits", "[..., V]"), op.indices("target", "[...]", below="V")
    loss = op.output("loss", "[...]")
    row, k = op.loop("row"), op.reduce("k", "V")
    peak, total = op.stage("peak"), op.stage("total")
    peak[row].maximize(logits[row, k])
    total[row] += exp(logits[row, k] - peak[row])
    loss[row] = log(total[row]) + (peak[row] - logits[row, target[row]])


@halyard.operator
def adaln_zero(op: Op) -> None:
    """DiT's gated residual connection, and the modulated LayerNorm after it."""
    x, branch = op.input("x", "[B, S, D]"), op.input("branch", "[B, S, D]")
    gate, scale, shift = (op.input(name, "[B, D]") for name in ("gate", "scale", "shift"))
    hidden, y = op.output("hidden", "[B, S, D]"), op.output("y", "[B, S, D]")
    b, s, col = op.loops("batch", "token", "col")
    added = op.stage("added")
    added[b, s, col] = x[b, s, col] + gate[b, col] * branch[b, s, col]
    normal = standardize(op, added, [b, s], col, op.dim("D"), op.param("eps", 1e-6))
    hidden[b, s, col] = added[b, s, col]
    y[b, s, col] = modulate(normal, scale[b, col], shift[b, col])


@halyard.operator
def selective_scan(op: Op) -> None:
    """Mamba's recurrence: h = exp(delta a) h + delta b u, and y = c.h + skip u."""
    u, delta, a = (
        op.input("u", "[B, L, D]"),
        op.input("delta", "[B, L, D]"),
        op.input("a", "[D, N]"),
    )
    b, c, skip = op.input("b", "[B, L, N]"), op.input("c", "[B, L, N]"), op.input("skip", "[D]")
    i, t, d, n = op.loops("batch", "token", "channel", "state")
    h, read, k = op.stage("h"), op.stage("read"), op.reduce("k", "N")
    decay, drive = exp(delta[i, t, d] * a[d, n]), delta[i, t, d] * u[i, t, d] * b[i, t, n]
    h[i, t, d, n].scan(t, [0], lambda last: [decay * last[0] + drive])
    read[i, t, d] += h[i, t, d, k] * c[i, t, k]
    op.output("y", "[B, L, D]")[i, t, d] = read[i, t, d] + skip[d] * u[i, t, d]
