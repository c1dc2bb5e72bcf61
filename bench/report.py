"""The benchmark's results, as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from bench.cases import Case, Contender

PEERS = ["eager", "compile", "onnxruntime", "ggml"]
LARGE, CACHED = 128 * 10**6, 32 * 10**6
COPIES = {"memcpy": "memcpy", "stream": "the streaming copy"}
HEADER = (
    "| operator | shape | type | MB | Halyard µs | GB/s | eager | compile | ONNX Runtime | ggml "
    "| of memcpy | of streaming |\n|---|---|---|" + "--:|" * 9
)


@dataclass
class Row:
    op: str
    shape: list[int]
    dtype: str
    bytes: int
    # For each library's fastest form: its median, the type that it ran in, its page faults a call.
    seconds: dict[str, float]
    dtypes: dict[str, str]
    faults: dict[str, float]

    @staticmethod
    def of(case: Case, contenders: list[Contender]) -> "Row":
        best = {c.library: c for c in sorted(contenders, key=lambda c: -median(c.seconds))}
        return Row(
            case.op,
            list(case.shape),
            case.dtype,
            case.bytes,
            {name: median(c.seconds) for name, c in best.items()},
            {name: c.dtype for name, c in best.items()},
            {name: c.faults for name, c in best.items()},
        )

    @property
    def label(self) -> str:
        return f"{self.op} {self.shape} {self.dtype}"

    def gain(self, library: str) -> float:
        return self.seconds[library] / self.seconds["halyard"]

    def has_peer(self) -> bool:
        return any(peer in self.seconds for peer in [*PEERS, "onednn"])

    def gain_on_fastest(self) -> float:
        return min(self.gain(peer) for peer in [*PEERS, "onednn"] if peer in self.seconds)

    def cell(self, peer: str) -> str:
        if peer not in self.seconds:
            return "-"
        other = f" ({self.dtypes[peer]})" if self.dtypes[peer] != self.dtype else ""
        return f"{self.gain(peer):.{2 if self.gain(peer) < 10 else 0}f}x{other}"

    def line(self) -> str:
        ours = self.seconds["halyard"]
        cells = [
            self.op,
            str(self.shape),
            self.dtype,
            f"{self.bytes / 1e6:.{2 if self.bytes < 1e6 else 0}f}",
        ]
        cells += [f"{ours * 1e6:.{2 if ours < 1e-4 else 0}f}", f"{self.bytes / ours / 1e9:.0f}"]
        cells += [
            *map(self.cell, PEERS),
            f"{self.gain('memcpy'):.0%}",
            f"{self.gain('stream'):.0%}",
        ]
        return f"| {' | '.join(cells)} |"


def spread(rows: Sequence[Row], values: list[float], spec: str) -> str:
    least = min(range(len(rows)), key=values.__getitem__)
    mean, label = geometric_mean(values), rows[least].label
    return f"geometric mean {mean:{spec}}, least {values[least]:{spec}} ({label})"


def summary(rows: list[Row], overheads: dict[str, list[int]]) -> str:
    lines = []
    raced = [r for r in rows if r.has_peer()]
    single = [r for r in raced if r.shape[0] == 1]
    large = [r for r in rows if r.bytes >= LARGE]
    if raced:
        slower = ", ".join(r.label for r in raced if r.gain_on_fastest() < 1) or "none"
        gains = spread(raced, [r.gain_on_fastest() for r in raced], ".2f")
        lines += [f"Against the fastest peer, {len(raced)} rows: {gains}. Slower: {slower}."]
    if single:
        gains = spread(single, [r.gain_on_fastest() for r in single], ".2f")
        lines += [f"The {len(single)} single-token rows: {gains}."]
    cached = [r for r in rows if r.bytes < CACHED]
    for some, size, goal in ((large, "from 128 MB", 0.95), (cached, "under 32 MB", 0.6)):
        for copy, name in COPIES.items() if some else ():
            shares = [r.gain(copy) for r in some]
            lines += [
                f"The {len(some)} rows {size}, as a share of {name}: "
                f"{spread(some, shares, '.0%')}; "
                f"{sum(share >= goal for share in shares)} reach {goal:.0%}."
            ]
    calls = ", ".join(f"{op} {repeated} ({new})" for op, (repeated, new) in overheads.items())
    lines += [
        f"A call beyond its kernel in ns, and in brackets for a shape not seen lately: {calls}."
    ]
    worst = max(
        (r.faults[k] * 4096 / max(r.bytes, 1 << 20) for r in rows for k in r.faults), default=0
    )
    lines += [f"Page faults while timing touched at most {worst:.1%} of any row's bytes."]
    return "\n".join(f"- {line}" for line in lines)
