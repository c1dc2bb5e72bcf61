"""Runs examples/llama and llama.cpp's programs on a model. A rate is in tokens a second."""

import ctypes
import json
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench import ggml_build, isa
from bench.ggml_build import ROOT, WORK, run

PROMPT, STEPS = 512, 64
Logits = NDArray[np.float32]


@dataclass
class Outcome:
    rates: list[float]
    peak_bytes: int


def finish(*command: object, text: str = "") -> tuple[str, int]:
    """Returns all that it has printed, and its peak resident memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        words = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, command)]
        done = subprocess.run(words, input=text, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return f"{done.stdout}\n{done.stderr}", int(peak.read()) << 10


def build_example(flags: str, **settings: str) -> Path:
    directory = WORK / f"llama-{settings['LLAMA_DTYPES']}"
    run("cmake", "--install", ROOT / "build", "--prefix", WORK / "installed")
    settings["CMAKE_PREFIX_PATH"] = str(WORK / "installed")
    settings["LLAMA_FLAGS"] = ";".join(shlex.split(flags) or isa.flags() or ["--isa=native"])
    words = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT / "examples" / "llama", "-B", directory, "-G", "Ninja", *words)
    run("cmake", "--build", directory)
    return directory / "llama"


@dataclass
class Ours:
    program: Path
    model: Path
    threads: int

    def serve(self, lengths: list[int], *flags: object) -> tuple[list[list[float]], int]:
        """For each prompt, the seconds of reading it and of decoding."""
        text = "".join(" ".join(map(str, range(100, 100 + n))) + "\n" for n in lengths)
        flags += ("--threads", self.threads, "--steps", STEPS + 1, "--stop", "")
        flags += ("--context", max(lengths) + STEPS)
        printed, peak = finish(self.program, self.model, *flags, text=text)
        return [
            [*map(float, pair)] for pair in re.findall(r"in (\S+) s.*in (\S+) s", printed)
        ], peak

    def alone(self, depth: int) -> Outcome:
        """Reading a prompt, and decoding after one token and after `depth`.

        The first prompt warms it up, as llama-bench's does.
        """
        (_, prompt, short, long), peak = self.serve([PROMPT, PROMPT, 1, depth])
        return Outcome([PROMPT / prompt[0], STEPS / short[1], STEPS / long[1]], peak)

    def together(self, sequences: int, depth: int) -> float:
        """The prompts must fit in one step, so that all of them then decode at once."""
        seconds, _ = self.serve([depth] * sequences, "--parallel", sequences)
        return sequences * STEPS / max(decoding for _, decoding in seconds)

    def logits(self, texts: NDArray[np.int32]) -> Logits:
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory) / "logits"
            text = "".join(" ".join(map(str, ids)) + "\n" for ids in texts)
            finish(self.program, self.model, "--steps", 1, "--logits", file, text=text)
            return np.fromfile(file, np.float32).reshape(*texts.shape, -1)


@cache
def llama_library() -> ctypes.CDLL:
    """llama_peer.cpp."""
    libraries, output = ggml_build.built("llama", "libllama.so"), WORK / "llama_peer.so"
    flags = ["-O2", "-march=native", "-shared", "-fPIC", *(f"-I{d}" for d in ggml_build.includes())]
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    run("c++", *flags, ROOT / "bench" / "llama_peer.cpp", "-o", output, *link)
    return ctypes.CDLL(os.fspath(output))


@dataclass
class LlamaCpp:
    model: Path
    threads: int
    flash: str

    def command(self, name: str) -> list[object]:
        return [ggml_build.program(name), "-m", self.model, "-t", self.threads, "-fa", self.flash]

    def alone(self, depth: int) -> Outcome:
        def rates(*tests: object) -> Outcome:
            printed, peak = finish(*self.command("llama-bench"), "-r", 1, "-o", "jsonl", *tests)
            return Outcome([*map(float, re.findall(r'"avg_ts": ([\d.]+)', printed))], peak)

        first, second = rates("-p", PROMPT, "-n", STEPS), rates("-p", 0, "-n", STEPS, "-d", depth)
        return Outcome(first.rates + second.rates, max(first.peak_bytes, second.peak_bytes))

    def together(self, sequences: int, depth: int) -> float:
        sizes = ["-npp", depth, "-ntg", STEPS, "-npl", sequences, "-c", sequences * (depth + STEPS)]
        printed, _ = finish(
            *self.command("llama-batched-bench"), *sizes, "--output-format", "jsonl"
        )
        (row,) = re.findall(r'^\{.*"speed_tg".*\}$', printed, re.MULTILINE)
        return float(json.loads(row)["speed_tg"])

    def logits(self, texts: NDArray[np.int32], vocabulary: int) -> Logits:
        found = np.empty((*texts.shape, vocabulary), np.float32)
        for ids, rows in zip(texts, found, strict=True):
            arguments = bytes(self.model), self.flash == "on", ids.ctypes, len(ids), rows.ctypes
            if llama_library().logits_of(*arguments) != 0:
                raise RuntimeError(f"llama.cpp cannot run {self.model}")
        return found
