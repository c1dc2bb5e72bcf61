"""The benchmark's results, as Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from bench.cases import Case, MemoryBound
from bench.timing import Contender

PEERS = {
    "eager": "PyTorch",
    "compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "ggml": "ggml",
    "onednn": "oneDNN",
}
COPIES = {"memcpy": "memcpy", "stream": "the streaming copy"}
CEILINGS = COPIES | {"read": "reading"}
LARGE, CACHED = 128 * 10**6, 32 * 10**6
COLUMNS = ["Halyard µs", "GFLOP/s", "GB/s", *PEERS.values(), "unpacked"]
COLUMNS += [f"of {name}" for name in CEILINGS.values()]
HEADER = f"| group | shape | type | {' | '.join(COLUMNS)} |\n|---|---|---|" + "--:|" * len(COLUMNS)


@dataclass
class Row:
    op: str
    group: str
    title: str
    shape: list[int]
    dtype: str
    memory_bound: bool
    bytes: int
    flops: int
    # For each library's fastest form: its median, the type that it ran in, its page faults a call.
    seconds: dict[str, float]
    dtypes: dict[str, str]
    faults: dict[str, float]

    @staticmethod
    def of(case: Case, contenders: list[Contender]) -> "Row":
        best = {c.library: c for c in sorted(contenders, key=lambda c: -median(c.seconds))}
        return Row(
            case.op,
            case.group,
            case.title,
            list(case.shape),
            case.dtype,
            isinstance(case, MemoryBound),
            case.bytes,
            case.flops,
            {name: median(c.seconds) for name, c in best.items()},
            {name: c.dtype for name, c in best.items()},
            {name: c.faults for name, c in best.items()},
        )

    @property
    def label(self) -> str:
        return f"{self.group} {self.title} {self.dtype}"

    def gain(self, library: str) -> float:
        return self.seconds[library] / self.seconds["halyard"]

    def has_peer(self) -> bool:
        return any(peer in self.seconds for peer in PEERS)

    def gain_on_fastest(self) -> float:
        return min(self.gain(peer) for peer in PEERS if peer in self.seconds)

    def cell(self, library: str) -> str:
        if library not in self.seconds:
            return "-"
        gain = self.gain(library)
        if library in CEILINGS:
            return f"{gain:.0%}"
        other = f" ({self.dtypes[library]})" if self.dtypes[library] != self.dtype else ""
        return f"{gain:.{2 if gain < 10 else 0}f}x{other}"

    def line(self) -> str:
        ours = self.seconds["halyard"]
        cells = [self.group, self.title, self.dtype, f"{ours * 1e6:.{2 if ours < 1e-4 else 0}f}"]
        cells += [f"{self.flops / ours / 1e9:.0f}", f"{self.bytes / ours / 1e9:.0f}"]
        cells += map(self.cell, [*PEERS, "unpacked", *CEILINGS])
        return f"| {' | '.join(cells)} |"


def spread(rows: Sequence[Row], values: list[float], spec: str) -> str:
    least = min(range(len(rows)), key=values.__getitem__)
    mean, label = geometric_mean(values), rows[least].label
    return f"geometric mean {mean:{spec}}, least {values[least]:{spec}} ({label})"


def against_peers(rows: list[Row]) -> Iterator[str]:
    groups: dict[str, list[Row]] = {}
    for row in filter(Row.has_peer, rows):
        names = ["Bound by memory"] if row.memory_bound else [f"{row.group} in {row.dtype}"]
        names += ["Bound by memory, one token"] * (row.memory_bound and row.shape[0] == 1)
        for name in names:
            groups.setdefault(name, []).append(row)
    for name, raced in groups.items():
        gains = [row.gain_on_fastest() for row in raced]
        yield (
            f"{name}, against the fastest peer: {spread(raced, gains, '.2f')}; "
            f"of {len(raced)} rows, {sum(g < 1 for g in gains)} are slower "
            f"and {sum(g < 0.9 for g in gains)} under 0.9x."
        )


def summary(every: list[Row], overheads: dict[str, list[int]]) -> str:
    lines = list(against_peers(every))
    rows = [r for r in every if r.memory_bound]
    large = [r for r in rows if r.bytes >= LARGE]
    cached = [r for r in rows if r.bytes < CACHED]
    for some, size in ((large, "from 128 MB"), (cached, "under 32 MB")):
        for copy, name in COPIES.items() if some else ():
            shares = [r.gain(copy) for r in some]
            lines += [
                f"The {len(some)} rows {size}, as a share of {name}: {spread(some, shares, '.0%')}."
            ]
    if calls := ", ".join(f"{op} {again} ({new})" for op, (again, new) in overheads.items()):
        lines += [
            f"A call beyond its kernel in ns, and in brackets for a shape not seen lately: {calls}."
        ]
    worst = max(
        (r.faults[k] * 4096 / max(r.bytes, 1 << 20) for r in every for k in r.faults), default=0
    )
    lines += [f"Page faults while timing touched at most {worst:.1%} of any row's bytes."]
    return "\n".join(f"- {line}" for line in lines)
