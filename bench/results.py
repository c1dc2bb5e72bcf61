"""A run's results as a JSON file, which has a line for each row."""

import datetime
import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from bench import ggml_build
from bench.peers import onednn


def setting(threads: int) -> dict[str, Any]:
    """What is needed to repeat the run."""
    described = Path("/proc/cpuinfo").read_text()
    cpu = re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", described, re.M)
    return {
        "command": shlex.join(["./run", "bench", *sys.argv[1:]]),
        "date": datetime.date.today().isoformat(),
        "cpu": "family {}, model {}: {}".format(*cpu) if len(cpu) >= 3 else "unknown",
        "threads": threads,
        "PyTorch": torch.__version__,
        "ONNX Runtime": onnxruntime.__version__,
        "oneDNN": onednn.version(),
        "llama-cpp-python": ggml_build.VERSION,
    }


def line(value: object) -> str:
    """With four significant digits, which is more than any timing has."""
    return json.dumps(json.loads(json.dumps(value), parse_float=lambda x: float(f"{float(x):.4g}")))


def section(name: str, rows: object) -> str:
    if isinstance(rows, dict):
        lines, brackets = [f"{line(key)}: {line(row)}" for key, row in rows.items()], "{}"
    else:
        assert isinstance(rows, list)
        lines, brackets = [*map(line, rows)], "[]"
    return f"{line(name)}: {brackets[0]}\n  " + ",\n  ".join(lines) + f"\n{brackets[1]}"


def write(path: Path, results: dict[str, Any]) -> None:
    path.write_text("{\n" + ",\n".join(section(*item) for item in results.items()) + "\n}\n")
