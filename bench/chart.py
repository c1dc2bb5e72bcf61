"""A run's results as one picture: Halyard's speed over the fastest peer's, by group of rows."""

from html import escape
from math import log2
from statistics import geometric_mean
from typing import Any

from bench.report import Row

GROUPS = {
    "prefill": "attention, prefill",
    "decode": "attention, decoding",
    "NHWC": "conv2d, NHWC",
    "NCHW": "conv2d, NCHW",
}
COLOURS = {"f32": "#1f6fb2", "bf16": "#d2691e"}
LEFT, OCTAVE, STEP, TOP = 250, 96, 30, 56
TICKS = (0.25, 0.5, 1, 2, 4, 8)

# For each group and type, the gain of each of its rows.
Gains = dict[str, dict[str, list[float]]]


def gains_of(results: dict[str, Any]) -> Gains:
    gains: Gains = {}
    for fields in results.get("rows", []):
        row = Row(**fields)
        size = "one token" if row.shape[0] == 1 else "many tokens"
        group = f"norms, RoPE, modulation: {size}" if row.memory_bound else row.group
        if row.dtype in COLOURS and row.has_peer():
            by_type = gains.setdefault(GROUPS.get(group, group), {})
            by_type.setdefault(row.dtype, []).append(row.gain_on_fastest())
    if models := results.get("models"):
        gains["ONNX models"] = {"f32": [m["ratio"] for m in models]}
    if rates := results.get("llama.cpp"):
        peers = [own for name, own in rates.items() if name != "Halyard"]
        best = map(max, zip(*peers, strict=True))
        gains["the Llama example"] = {
            "bf16": [ours / theirs for ours, theirs in zip(rates["Halyard"], best, strict=True)]
        }
    return gains


def position(gain: float) -> float:
    return round(LEFT + OCTAVE * log2(min(max(gain, TICKS[0]), TICKS[-1]) / TICKS[0]), 1)


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def draw(results: dict[str, Any]) -> str:
    gains = gains_of(results)
    right, bottom = position(TICKS[-1]), TOP + STEP * len(gains)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 22, "Speed over each row's fastest peer: the geometric mean, and the range"),
    ]
    for tick in TICKS:
        x = position(tick)
        parts += [line(x, TOP - 6, x, bottom, "#222" if tick == 1 else "#ddd")]
        parts += [text(x, bottom + 16, f"{tick:g}x", "middle")]
    for column, (dtype, colour) in enumerate(COLOURS.items()):
        x = right + 56 * (column + 1)
        parts += [text(x, TOP - 8, dtype, "end", colour)]
        for i, by_type in enumerate(gains.values()):
            if values := by_type.get(dtype):
                y, mean = TOP + STEP * i + 9 * (column + 1), geometric_mean(values)
                parts += [line(position(min(values)), y, position(max(values)), y, colour)]
                parts += [f'<circle cx="{position(mean)}" cy="{y}" r="4" fill="{colour}"/>']
                parts += [text(x, TOP + STEP * i + 18, f"{mean:.2f}x", "end", colour)]
    parts += [text(LEFT - 10, TOP + STEP * i + 18, name, "end") for i, name in enumerate(gains)]
    size = f'width="{right + 126}" height="{bottom + 28}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, *parts, "</svg>\n"])
