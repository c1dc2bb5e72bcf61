"""The results for these rows, as Markdown."""

from dataclasses import dataclass

from bench import report
from bench.cases import Contender
from bench.compute.cases import ComputeCase

PEERS = ["eager", "onnxruntime", "ggml", "onednn"]
HEADER = (
    "| group | shape | type | Halyard µs | GFLOP/s | GB/s | PyTorch | ONNX Runtime | ggml | oneDNN "
    "| unpacked | of reading |\n|---|---|---|" + "--:|" * 9
)


@dataclass
class Row(report.Row):
    group: str = ""
    title: str = ""
    flops: int = 0

    @staticmethod
    def of_compute(case: ComputeCase, contenders: list[Contender]) -> "Row":
        plain = report.Row.of(case, contenders)
        return Row(**vars(plain), group=case.group, title=case.title, flops=case.flops)

    @property
    def label(self) -> str:
        return f"{self.title} {self.dtype}"

    def line(self) -> str:
        ours = self.seconds["halyard"]
        cells = [self.group, self.title, self.dtype, f"{ours * 1e6:.0f}"]
        cells += [f"{self.flops / ours / 1e9:.0f}", f"{self.bytes / ours / 1e9:.0f}"]
        cells += map(self.cell, [*PEERS, "unpacked"])
        cells += [f"{self.gain('read'):.0%}" if "read" in self.seconds else "-"]
        return f"| {' | '.join(cells)} |"


def summary(rows: list[Row]) -> str:
    lines = []
    for group, dtype in dict.fromkeys((row.group, row.dtype) for row in rows):
        raced = [r for r in rows if (r.group, r.dtype) == (group, dtype) and r.has_peer()]
        if raced:
            gains = report.spread(raced, [r.gain_on_fastest() for r in raced], ".2f")
            short = sum(r.gain_on_fastest() < 0.9 for r in raced)
            lines.append(
                f"- {group} in {dtype}, against the fastest peer: {gains}; "
                f"{short} of {len(raced)} under 0.9x."
            )
    return "\n".join(lines)
