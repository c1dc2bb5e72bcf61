"""Times examples/llama beside llama.cpp and Transformers, on SmolLM2-135M in 16 bits."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM

from bench import timing
from bench.gguf_files import gguf_file, smollm2_checkpoint
from bench.llama_programs import PROMPT, STEPS, LlamaCpp, Ours, build_example

# Tokens a second: reading the prompt, and decoding after one token and after the prompt.
ROWS = [f"prompt of {PROMPT}", f"decode {STEPS}", f"decode {STEPS} after the prompt"]
Rates = list[float]


def rates_of(program: Ours | LlamaCpp) -> Rates:
    return program.alone(PROMPT).rates


def transformers(model: torch.nn.Module) -> Rates:
    """A bare loop, since generate() has costs of its own."""
    rates = []
    for length in (1, PROMPT):
        with torch.inference_mode():
            start = time.perf_counter()
            result = model(torch.arange(100, 100 + length)[None], logits_to_keep=1)
            first = time.perf_counter()
            for _ in range(STEPS):
                result = model(result.logits.argmax(-1), cache=result.cache)
        rates.append(STEPS / (time.perf_counter() - first))
    return [PROMPT / (first - start), *rates]


def measure(arguments: argparse.Namespace) -> dict[str, Rates]:
    """Prints a table, and returns each contender's medians."""
    checkpoint, threads = smollm2_checkpoint(), arguments.threads
    program = build_example(arguments.generate, LLAMA_DTYPES="bf16", LLAMA_FORMATS="q4_0")
    torch.set_num_threads(threads)
    eager = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.bfloat16)
    transformers(eager)
    contenders: dict[str, Callable[[], Rates]] = {
        "Halyard": partial(rates_of, Ours(program, checkpoint, threads)),
        "Transformers": partial(transformers, eager),
    }
    for dtype in ("bf16", "f16"):
        for flash in ("on", "off"):
            name = f"llama.cpp {dtype}, flash attention {flash}"
            contenders[name] = partial(
                rates_of, LlamaCpp(gguf_file("smollm2", dtype), threads, flash)
            )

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
