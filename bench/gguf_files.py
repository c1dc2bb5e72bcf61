"""The GGUF files that the language models are timed on. llama.cpp's own tools quantize them."""

import sys
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

from bench import ggml_build
from bench.ggml_build import WORK, run

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def made(name: str, make: Callable[[Path], None]) -> Path:
    file = WORK / f"{name}.gguf"
    if not file.exists():
        print(f"Making {file.name}", file=sys.stderr)
        make(unfinished := file.with_suffix(".unfinished"))
        unfinished.rename(file)
    return file


def smollm2_checkpoint() -> Path:
    for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(SMOLLM2, name)
    return Path(hf_hub_download(SMOLLM2, "config.json")).parent


def convert_smollm2(file: Path, dtype: str) -> None:
    script = ggml_build.source() / "convert_hf_to_gguf.py"
    run(sys.executable, script, smollm2_checkpoint(), "--outtype", dtype, "--outfile", file)


def write_wide(file: Path, dtype: str) -> None:
    """Random weights in the shapes of Llama 3.2 1B, with no tokenizer."""
    vocabulary, layers, hidden, inner, heads, kv_heads = 128256, 16, 2048, 8192, 32, 8
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_vocab_size(vocabulary)
    writer.add_block_count(layers)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_context_length(131072)
    writer.add_rope_freq_base(500000.0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    rng, stored = np.random.default_rng(0), gguf.GGMLQuantizationType[dtype.upper()]

    def matrix(name: str, rows: int, depth: int) -> None:
        values = rng.standard_normal((rows, depth), np.float32) * np.float32(0.02)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, stored), raw_dtype=stored)

    matrix("token_embd", vocabulary, hidden)
    writer.add_tensor("output_norm.weight", np.ones(hidden, np.float32))
    kv = hidden // heads * kv_heads
    for i in range(layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{i}.{name}.weight", np.ones(hidden, np.float32))
        for name, rows in {"q": hidden, "k": kv, "v": kv, "output": hidden}.items():
            matrix(f"blk.{i}.attn_{name}", rows, hidden)
        matrix(f"blk.{i}.ffn_gate", inner, hidden)
        matrix(f"blk.{i}.ffn_up", inner, hidden)
        matrix(f"blk.{i}.ffn_down", hidden, inner)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


MODELS = {"smollm2": convert_smollm2, "wide": write_wide}


def gguf_file(model: str, kind: str) -> Path:
    """`kind` is f16, bf16, or one of llama-quantize's, such as q4_k_m."""
    if kind in ("f16", "bf16"):
        return made(f"{model}-{kind}", lambda file: MODELS[model](file, kind))
    quantize = ggml_build.program("llama-quantize")
    return made(f"{model}-{kind}", lambda file: run(quantize, gguf_file(model, "f16"), file, kind))
