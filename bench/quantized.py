"""Races examples/llama with llama.cpp on the same GGUF files, for speed and for accuracy."""

import argparse
import statistics
from functools import cache
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench import ggml_build, native
from bench.gguf_files import gguf_file, smollm2_checkpoint
from bench.llama_programs import PROMPT, LlamaCpp, Logits, Ours, build_example

KINDS = ("q4_0", "q4_k_m", "q8_0")
DEPTH, SEQUENCES = 4096, 8
COLUMNS = [f"prompt of {PROMPT}", "decode", f"decode at {DEPTH}", f"{SEQUENCES} sequences"]
Table = dict[str, list[float]]


@cache
def example(flags: str) -> Path:
    """With the formats that llama-quantize mixes into these files."""
    return build_example(flags, LLAMA_DTYPES="f32", LLAMA_FORMATS="q4_0;q5_0;q8_0;q4_k;q6_k")


def race(file: Path, arguments: argparse.Namespace) -> Table:
    """The medians of each rate, of decoding's share of a plain read, and of the peak memory."""
    contenders: dict[str, Ours | LlamaCpp] = {
        "Halyard": Ours(example(arguments.generate), file, arguments.threads),
        **{flash: LlamaCpp(file, arguments.threads, flash) for flash in ("on", "off")},
    }
    samples: dict[str, list[list[float]]] = {name: [] for name in contenders}
    # A round takes minutes.
    for _ in range((arguments.rounds + 8) // 9):
        for name, contender in contenders.items():
            # A shared machine's bandwidth changes from minute to minute.
            read = native.seconds_to_read(file.stat().st_size, arguments.threads)
            alone = contender.alone(DEPTH)
            together = contender.together(SEQUENCES, PROMPT // SEQUENCES)
            samples[name].append([*alone.rates, together, alone.rates[1] * read, alone.peak_bytes])
    return {n: [*map(statistics.median, zip(*s, strict=True))] for n, s in samples.items()}


def speed(arguments: argparse.Namespace) -> dict[str, Table]:
    """Prints a table, and returns the medians for each file."""
    print(f"\n| file | MB | {' | '.join(COLUMNS)} | decode, of a read | peak MB |")
    print("|---" + "|--:" * (len(COLUMNS) + 3) + "|")
    results = {}
    for model, kind in [("wide", kind) for kind in (*KINDS, "f16")] + [
        ("smollm2", "q4_0"),
        ("smollm2", "q8_0"),
    ]:
        file = gguf_file(model, kind)
        results[file.stem] = medians = race(file, arguments)
        (*ours, share, peak), (*on, _, on_peak), (*off, _, off_peak) = medians.values()
        theirs, least = map(max, on, off), min(on_peak, off_peak)
        cells = [f"{a:.1f} / {b:.1f}, {a / b:.2f}x" for a, b in zip(ours, theirs, strict=True)]
        size = file.stat().st_size
        cells.append(f"{share:.0%}")
        cells.append(f"{peak / 1e6:.0f} / {least / 1e6:.0f}, {peak / least:.2f}x")
        print(f"| {model} {kind.upper()} | {size / 1e6:.0f} | {' | '.join(cells)} |", flush=True)
    return results


def accuracy(arguments: argparse.Namespace) -> Table:
    """Prints each file's mean KL divergence from the checkpoint, which Transformers runs in f32."""
    checkpoint = smollm2_checkpoint()
    ids = AutoTokenizer.from_pretrained(checkpoint).encode(
        (ggml_build.source() / "CONTRIBUTING.md").read_text()
    )
    texts = np.array(ids[: 4 * PROMPT], np.int32).reshape(4, PROMPT)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    exact = model(torch.from_numpy(texts)).logits.double().log_softmax(-1)

    def divergences(logits: Logits) -> torch.Tensor:
        found = torch.from_numpy(logits).double().log_softmax(-1)
        return (exact.exp() * (exact - found)).sum(-1).flatten()

    print("\n| file | Halyard | llama.cpp, flash attention on | off | Halyard less the lower |")
    print("|---|--:|--:|--:|--:|")
    results = {}
    for kind in KINDS:
        file = gguf_file("smollm2", kind)
        ours = divergences(Ours(example(arguments.generate), file, arguments.threads).logits(texts))
        theirs = [
            divergences(LlamaCpp(file, arguments.threads, flash).logits(texts, exact.shape[-1]))
            for flash in ("on", "off")
        ]
        results[file.stem] = means = [float(tokens.mean()) for tokens in (ours, *theirs)]
        excess = ours - min(theirs, key=lambda tokens: float(tokens.mean()))
        cells = [f"{mean:.5f}" for mean in means]
        cells.append(f"{excess.mean():+.5f} ± {excess.std() / len(excess) ** 0.5:.5f}")
        print(f"| smollm2 {kind.upper()} | {' | '.join(cells)} |", flush=True)
    return results
