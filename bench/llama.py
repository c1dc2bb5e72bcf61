"""Times examples/llama beside llama.cpp and Transformers, on SmolLM2-135M in 16 bits."""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM

from bench import ggml_build, timing
from bench.ggml_build import ROOT, WORK, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, STEPS = list(range(100, 612)), 64
# Tokens a second: reading the prompt, and decoding after one token and after the prompt.
ROWS = [f"prompt of {len(PROMPT)}", f"decode {STEPS}", f"decode {STEPS} after the prompt"]
Rates = list[float]


def build_example(flags: str) -> Path:
    directory = WORK / "llama"
    run("cmake", "--install", ROOT / "build", "--prefix", WORK / "installed")
    settings = [f"-DCMAKE_PREFIX_PATH={WORK / 'installed'}", "-DLLAMA_DTYPES=bf16"]
    settings.append(f"-DLLAMA_FLAGS={';'.join(shlex.split(flags))}")
    run("cmake", "-S", ROOT / "examples" / "llama", "-B", directory, "-G", "Ninja", *settings)
    run("cmake", "--build", directory)
    return directory / "llama"


def ours(program: Path, checkpoint: str, threads: int) -> Rates:
    """The first prompt warms it up, as llama-bench's does."""
    text = "".join(" ".join(map(str, ids)) + "\n" for ids in (PROMPT, PROMPT[:1], PROMPT))
    command = [str(program), checkpoint, "--threads", str(threads), "--steps", str(STEPS + 1)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    *_, short, reading, long = map(float, re.findall(r"in (\S+) s", done.stderr))
    return [len(PROMPT) / reading, STEPS / short, STEPS / long]


def converted(checkpoint: str, dtype: str) -> Path:
    file = WORK / f"smollm2-{dtype}.gguf"
    if not file.exists():
        script, unfinished = ggml_build.source() / "convert_hf_to_gguf.py", WORK / "unfinished.gguf"
        run(sys.executable, script, checkpoint, "--outtype", dtype, "--outfile", unfinished)
        unfinished.rename(file)
    return file


def llama_cpp(model: Path, flash: str, threads: int) -> Rates:
    program = ggml_build.built("llama-bench", "llama-bench") / "llama-bench"

    def rates(*tests: object) -> Rates:
        words = [program, "-m", model, "-t", threads, "-fa", flash, "-r", 1, "-o", "json", *tests]
        printed = subprocess.check_output(list(map(str, words)), stderr=subprocess.DEVNULL)
        return [row["avg_ts"] for row in json.loads(printed)]

    return rates("-p", len(PROMPT), "-n", STEPS) + rates("-p", 0, "-n", STEPS, "-d", len(PROMPT))


def transformers(model: torch.nn.Module) -> Rates:
    """A bare loop, since generate() has costs of its own."""
    rates = []
    for prompt in (PROMPT[:1], PROMPT):
        with torch.inference_mode():
            start = time.perf_counter()
            result = model(torch.tensor([prompt]), logits_to_keep=1)
            first = time.perf_counter()
            for _ in range(STEPS):
                result = model(result.logits.argmax(-1), cache=result.cache)
        rates.append(STEPS / (time.perf_counter() - first))
    return [len(PROMPT) / (first - start), *rates]


def measure(arguments: argparse.Namespace) -> dict[str, Rates]:
    """Prints a table, and returns each contender's medians."""
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    paths = [Path(hf_hub_download(MODEL, name)) for name in files]
    checkpoint, threads = str(paths[0].parent), arguments.threads
    torch.set_num_threads(threads)
    eager = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.bfloat16)
    transformers(eager)
    contenders: dict[str, Callable[[], Rates]] = {
        "Halyard": partial(ours, build_example(arguments.generate), checkpoint, threads),
        "Transformers": partial(transformers, eager),
    }
    for dtype in ("bf16", "f16"):
        for flash in ("on", "off"):
            name = f"llama.cpp {dtype}, flash attention {flash}"
            contenders[name] = partial(llama_cpp, converted(checkpoint, dtype), flash, threads)

    samples: dict[str, list[Rates]] = {name: [] for name in contenders}
    for _ in range(arguments.rounds):
        for name, contender in contenders.items():
            timing.wait_until_idle()
            samples[name].append(contender())
    medians = {n: [statistics.median(s) for s in zip(*r, strict=True)] for n, r in samples.items()}

    print(f"\n| tokens a second | {' | '.join(ROWS)} |\n|---|--:|--:|--:|")
    for name, rates in medians.items():
        print(f"| {name} | {' | '.join(f'{rate:.1f}' for rate in rates)} |")
    for peer in ("llama.cpp", "Transformers"):
        settings = [rates for name, rates in medians.items() if name.startswith(peer)]
        ratios = [own / max(best) for own, *best in zip(medians["Halyard"], *settings, strict=True)]
        print(f"| against {peer}'s best | {' | '.join(f'{r:.2f}x' for r in ratios)} |")
    return medians
