"""An operator's `generate`, `bench` and `tune`, which are the program's commands."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halyard import _notebook
from halyard._process import run_program
from halyard._signature import Signature


@dataclass
class Benchmark:
    """`report` is what `halyard bench --json` writes. A notebook shows the roofline."""

    report: dict[str, Any]
    text: str
    html: str

    @property
    def seconds(self) -> float:
        return float(self.report["rows"][0]["seconds"])

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return _notebook.page(self.html)


def words_of(flag: str, value: object) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={name}={setting}" for name, setting in value.items()]
    if isinstance(value, list | tuple):
        return [word for item in value for word in words_of(flag, item)]
    return [f"{flag}={getattr(value, '__name__', value)}"]


def run(command: str, signature: Signature, source: str | None, flags: Mapping[str, object]) -> str:
    words = [command, signature.name]
    for name, value in flags.items():
        words += words_of("--" + name.replace("_", "-"), value)
    with tempfile.TemporaryDirectory() as scratch:
        if source is not None:
            Path(scratch, "operator_to_run.py").write_text(source)
            words += ["--ops", os.path.join(scratch, "operator_to_run.py")]
        return run_program(words, f"{command} {signature.name}")


def with_workload(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, object]:
    """The flags for a call with these arguments. Keywords that it lacks are flags already."""
    if len(args) > len(signature.arguments):
        raise TypeError(f"{signature.name} takes at most {len(signature.arguments)} arguments")
    names = {argument.name for argument in signature.arguments}
    flags = {name: value for name, value in kwargs.items() if name not in names}
    workload: dict[str, Any] = {}
    for argument, value in zip(signature.arguments, signature.complete(args, kwargs), strict=True):
        name = argument.entry.get("list", argument.entry["name"])
        if value is None or value is argument.default:
            continue
        if not argument.is_tensor:
            workload[name] = value
            continue
        workload[f"{name}_shape"] = list(value.shape)
        workload[f"{name}_dtype"] = dtype = str(value.dtype).removeprefix("torch.")
        if argument.entry.get("type_variable") == "T":
            workload["dtypes"] = [dtype]
        if "cuda" in str(getattr(value, "device", "")).lower():
            flags.setdefault("target", "cuda")
    if workload:
        flags["workload"] = json.dumps({"dtypes": ["float32"]} | workload)
    return flags


def bench(
    signature: Signature, source: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Benchmark:
    with tempfile.TemporaryDirectory() as scratch:
        report, page = Path(scratch, "report.json"), Path(scratch, "page.html")
        flags = with_workload(signature, args, kwargs) | {"json": report, "html": page}
        text = run("bench", signature, source, flags | {"quiet": True})
        return Benchmark(json.loads(report.read_bytes()), text, page.read_text("utf-8"))


def tune(
    signature: Signature, source: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Path:
    flags: dict[str, Any] = {"records": "tuned.jsonl"} | with_workload(signature, args, kwargs)
    print(run("tune", signature, source, flags), end="")
    # Where there was nothing to search, there are no records.
    (records := Path(flags["records"])).touch()
    return records
