"""examples/llama, against the installed package."""

import copy
import json
import shutil
import sys

import halyard.torch
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from examples.llama.chat import directory_of, open_model, stop_ids
from tests.package.projects import ISA, Project
from tests.support.gguf_models import Type, save_gguf
from tests.support.language_models import greedy, tiny_model
from tests.support.machine import has_driver, need, run, slow

LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 8192,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("llama"), "llama")
    cuda = "ON" if shutil.which("nvcc") and has_driver("cuda") else "OFF"
    project.configure(
        prefix,
        LLAMA_FLAGS=ISA,
        LLAMA_DTYPES="f32;bf16",
        LLAMA_FORMATS="q4_0;q8_0",
        LLAMA_ARITHMETIC="float",
        LLAMA_CUDA=cuda,
        CMAKE_BUILD_TYPE="None",
    )
    project.build()
    return project


def continued(project, checkpoint, prompts, steps, *flags):
    text = "".join(" ".join(map(str, prompt)) + "\r\n" for prompt in prompts)
    printed = run(project.binary / "llama", checkpoint, "--steps", steps, *flags, input=text)
    return [list(map(int, line.split())) for line in printed.splitlines()[: len(prompts)]]


def prompts_of(*lengths):
    return [torch.randint(96, (length,)).tolist() for length in lengths]


@pytest.mark.parametrize(("family", "stored", "changes"), [
    ("llama", torch.float32, {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3}),
    ("llama", torch.bfloat16, {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    ("mistral", torch.float16, {"sliding_window": 6}),
    ("qwen2", torch.bfloat16, {"rope_parameters": YARN}),
    ("qwen3", torch.float32, {"head_dim": 16, "rms_norm_eps": 0.1}),
    ("qwen3_moe", torch.bfloat16, EXPERTS | {"mlp_only_layers": [0]}),
])  # fmt: skip
def test_it_gives_the_tokens_of_float64(project, tmp_path, family, stored, changes):
    tiny_model(family, **changes).to(stored).save_pretrained(tmp_path, max_shard_size="20KB")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.float64, experts_implementation="eager"
    )
    prompts = prompts_of(7, 1, 513, 60)
    expected = [greedy(model, prompt, 24) for prompt in prompts]
    assert len({token for tokens in expected for token in tokens}) > 3
    assert continued(project, tmp_path, prompts, 24, "--dtype", "f32") == expected
    assert continued(project, tmp_path, prompts, 24, "--dtype", "f32", "--parallel", 3) == expected


def mixed(name):
    """As Q4_K_M does, it gives v another format than q and k."""
    return (
        Type.Q8_0
        if "attn_v" in name or "embd" in name
        else Type.F16
        if "attn_o" in name
        else Type.Q4_0
    )


def small_model(family, **changes):
    model = tiny_model(family, intermediate_size=64, **changes).double()
    model.set_experts_implementation("eager")
    return model


@pytest.mark.parametrize(("family", "changes", "keys"), [
    ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}, {}),
    ("qwen2", {"rope_parameters": YARN}, {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 8192}),
    ("qwen3", {"head_dim": 16}, {}),
    ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, {}),
])  # fmt: skip
def test_a_gguf_file_gives_the_tokens_of_float64(project, tmp_path, family, changes, keys):
    model, extra = small_model(family, **changes), {}
    if family == "llama":
        divisors = 500.0 ** -(torch.arange(4) / 4) / model.model.rotary_emb.inv_freq
        extra["rope_freqs.weight"] = divisors.float().numpy(), Type.F32
    file = save_gguf(model, tmp_path / "model.GGUF", mixed, keys, extra)
    prompts = prompts_of(7, 1, 513, 60)
    expected = [greedy(model, prompt, 12) for prompt in prompts]
    assert len({token for tokens in expected for token in tokens}) > 3
    assert continued(project, file, prompts, 12, "--cache", "f32", "--parallel", 3) == expected
    if family == "qwen3_moe" and has_driver("cuda") and shutil.which("nvcc"):
        flags = "--cache", "f32", "--parallel", 2, "--context", 32, "--device", "cuda"
        assert continued(project, file, prompts[:2], 3, *flags) == [e[:3] for e in expected[:2]]


def test_tokens_are_drawn_as_often_as_they_are_likely(project, tmp_path):
    model = small_model("llama")
    file, draws = save_gguf(model, tmp_path / "model.gguf"), 2000
    logits, ids = (model(torch.tensor([[5, 80]])).logits[0, -1].detach() / 0.8).topk(5)
    job = project, file, [[5, 80]] * draws, 1, "--temperature", 0.8, "--top-k", 5, "--context", 8
    drawn = continued(*job)
    shares = torch.tensor(drawn).flatten().bincount(minlength=96)[ids] / draws
    # That is four standard deviations or more.
    assert shares.sum() > 0.9999 and (shares - logits.softmax(0)).abs().max() < 2 / draws**0.5
    assert continued(*job, "--parallel", 7) == drawn != continued(*job, "--seed", 1)


def test_a_gguf_file_stops_at_its_own_token(project, tmp_path):
    model = small_model("llama")
    (tokens,) = continued(project, save_gguf(model, tmp_path / "a.gguf"), [[5, 80]], 9)
    file = save_gguf(
        small_model("llama"), tmp_path / "b.gguf", keys={"tokenizer.ggml.eos_token_id": tokens[4]}
    )
    assert continued(project, file, [[5, 80]], 9) == [tokens[: tokens.index(tokens[4])]]


def whole(data):
    return data


@pytest.mark.parametrize(("options", "spoil", "message"), [
    ({}, lambda data: data[:-40], "is cut short"),
    ({}, lambda data: data[:300], "it is cut short in its header"),
    ({}, lambda data: b"", "is empty"),
    ({}, lambda data: b"version https://git-lfs", "it is not a GGUF file"),
    ({}, lambda data: data[:4] + data[4:8][::-1] + data[8:], "it is big-endian"),
    ({}, lambda data: data[:8] + b"\xff" * 8 + data[16:], "tensors, and the limit is 2^20"),
    ({}, lambda data: data.replace(b"llama", b"gemma"), 'general.architecture is "gemma"'),
    ({}, lambda data: data.replace(b"blk.1.attn_q", b"blk.0.attn_q"), '"blk.0.attn_q.weight" twice'),
    ({"keys": {"block_count": 3}}, whole, "has no blk.2."),
    ({"keys": {"block_count": 1}}, whole, 'the tensor "blk.1.'),
    ({"keys": {"embedding_length": None}}, whole, "llama.embedding_length is missing"),
    ({"keys": {"feed_forward_length": 96}}, whole, "ffn_gate.weight is not of shape [96,32]"),
    ({"keys": {"attention.head_count_kv": 3}}, whole, "attn_k.weight is not of shape"),
    ({"keys": {"attention.sliding_window": 4}}, whole, '"llama.attention.sliding_window" is not supported'),
    ({"keys": {"split.count": 2}}, whole, "part of a split model"),
    ({"extra": {"a": (np.zeros((1, 74), np.uint8), Type.IQ2_XS)}}, whole, '"a" is of type iq2_xs, which is not supported'),
    ({"type_of": lambda name: Type.Q5_1}, whole, "format=q5_1"),
])  # fmt: skip
def test_a_fault_in_a_gguf_file_is_named(project, tmp_path, options, spoil, message):
    file = save_gguf(small_model("llama"), tmp_path / "model.gguf", **options)
    file.write_bytes(spoil(file.read_bytes()))
    assert message in run(project.binary / "llama", file, input="1", status=1)


def test_the_chat_names_a_fault_in_a_gguf_file(project, tmp_path):
    data = save_gguf(small_model("llama"), tmp_path / "whole.gguf").read_bytes()
    (tmp_path / "cut.gguf").write_bytes(data[:300])
    for name, message in {"whole": "its tokenizer", "cut": "cut short", "gone": "no file"}.items():
        with pytest.raises(SystemExit, match=message):
            open_model(project.binary / "llama", tmp_path / f"{name}.gguf")


GONE = object()
SLIDING = {"use_sliding_window": True, "sliding_window": 4, "layer_types": GONE}
SHORT = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
MIXED = ["full_attention", "sliding_attention"]


def edit_config(directory, edits):
    config = json.loads((directory / "config.json").read_text()) | edits
    kept = {key: value for key, value in config.items() if value is not GONE}
    (directory / "config.json").write_text(json.dumps(kept))


def assert_read_as_transformers_does(project, directory):
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float64)
    prompts = prompts_of(30, 5)
    expected = [greedy(model, prompt, 12) for prompt in prompts]
    assert continued(project, directory, prompts, 12, "--dtype", "f32") == expected


@pytest.mark.parametrize(("family", "saved", "edits"), [
    ("llama", {}, {"rope_scaling": SHORT}),
    ("llama", {}, {"rope_scaling": SHORT | {"rope_type": "linear"}, "rope_theta": 50.0}),
    ("llama", {}, {"rope_scaling": SHORT | {"factor": None, "beta_fast": 0}}),
    ("llama", {}, {"rope_scaling": SHORT | {"mscale": 9.0, "mscale_all_dim": 0.5}}),
    ("llama", {}, {"rope_scaling": YARN, "original_max_position_embeddings": 16}),
    ("llama", {}, {"rope_scaling": {"type": "yarn", "factor": 8.0}, "max_position_embeddings": 64}),
    ("llama", {}, {"tie_word_embeddings": True}),
    ("llama", {"attention_bias": True, "mlp_bias": True}, {"attention_bias": GONE}),
    ("qwen3", {}, {"model_type": "llama", "layer_types": GONE}),
    ("mistral", {}, {"sliding_window": 4, "layer_types": MIXED}),
    ("mistral", {"num_attention_heads": 16, "num_key_value_heads": 8}, {"num_key_value_heads": GONE}),
    ("qwen2", {}, SLIDING | {"max_window_layers": 1}),
    ("qwen2", {}, SLIDING | {"use_sliding_window": False, "max_window_layers": 0}),
    ("qwen3", {"head_dim": 128}, SLIDING | {"layer_types": MIXED[::-1], "head_dim": GONE}),
])  # fmt: skip
def test_an_edited_config_is_read_as_transformers_does(project, tmp_path, family, saved, edits):
    tiny_model(family, **saved).save_pretrained(tmp_path)
    edit_config(tmp_path, edits)
    assert_read_as_transformers_does(project, tmp_path)


@pytest.mark.parametrize("named", [{}, {"transformers_weights": "model.ema.safetensors"}])
def test_the_weights_are_those_that_transformers_takes(project, tmp_path, named):
    tiny_model("llama").save_pretrained(tmp_path, max_shard_size="20KB")
    for name in ("model.a", "model", "model.ema", "model.z"):
        weights = {k: torch.randn_like(v) / 2 for k, v in tiny_model("llama").state_dict().items()}
        weights = {k: v.roll(len(name), 0) for k, v in weights.items()}
        weights = {k: v.bfloat16() if "q_proj" in k else v for k, v in weights.items()}
        safetensors.torch.save_file(weights, tmp_path / f"{name}.safetensors", {"format": "pt"})
    edit_config(tmp_path, named)
    assert_read_as_transformers_does(project, tmp_path)


def test_the_chat_stops_where_generate_does(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 2}')
    assert stop_ids(tmp_path) == [2]
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [5, 7]}')
    assert stop_ids(tmp_path) == [5, 7]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    tiny_model("qwen3").bfloat16().save_pretrained(directory)
    return directory


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_in_bf16_each_token_is_nearly_the_likeliest(project, checkpoint, device):
    need(device)
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float64)
    prompt = [5, 80, 17, 3, 42]
    (tokens,) = continued(project, checkpoint, [prompt], 17, "--device", device, "--context", 32)
    logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -17:]
    # bf16 has 8 bits, and a logit has been through a few dozen roundings.
    assert (logits.amax(-1) - logits[range(17), tokens]).max() <= logits.abs().max() / 32


def test_a_cuda_graph_replayed_16_times_matches_the_cpu(project, checkpoint):
    need("cuda")
    job = project, checkpoint, [[5, 80, 17, 3, 42]], 17, "--dtype", "f32", "--context", 32
    (tokens,) = continued(*job, "--device", "cuda")
    assert len(tokens) == 17 and [tokens] == continued(*job)


def test_it_stops_at_a_token_and_at_the_end_of_the_context(project, checkpoint):
    (tokens,) = continued(project, checkpoint, [[5, 80]], 9)
    assert continued(project, checkpoint, [[5, 80]], 9, "--context", 4) == [tokens[:3]]
    stopped = tokens[: tokens.index(tokens[4])]
    assert continued(project, checkpoint, [[5, 80]], 9, "--stop", f"200 {tokens[4]}") == [stopped]


@pytest.mark.parametrize(("changes", "cut", "words", "text", "message"), [
    ({}, 0, [], "1 96", "not in the vocabulary"),
    ({}, 0, [], "1 two", "not whole numbers"),
    ({}, 0, ["--context", "2"], "1 2 3", "longer than --context"),
    ({}, 0, ["--steps", "0"], "1", "--steps is out of range"),
    ({}, 0, ["--dtype", "int4"], "1", "usage"),
    ({}, 2, [], "1", "is cut short"),
    ({"model_type": "gemma"}, 0, [], "1", "model_type is 'gemma'"),
    ({"hidden_size": None}, 0, [], "1", "hidden_size is missing"),
    ({"intermediate_size": 41}, 0, [], "1", "gate_proj.weight is not of shape [41,32]"),
    ({"num_hidden_layers": 3, "layer_types": None}, 0, [], "1", "has no model.layers.2"),
    ({"rope_parameters": {"rope_type": "dynamic"}}, 0, [], "1", '"dynamic" is not supported'),
    ({"rope_scaling": {"rope_type": "yarn", "truncate": False}}, 0, [], "1", "truncate is not"),
    ({"rope_scaling": {"mrope_section": [1, 2]}}, 0, [], "1", "mrope_section = [1,2] is not"),
    ({"partial_rotary_factor": 0.5}, 0, [], "1", "partial_rotary_factor is not"),
    ({"quantization_config": {"quant_method": "fp8"}}, 0, [], "1", "quantization_config is not"),
    ({"layer_types": ["linear_attention"] * 2}, 0, [], "1", 'layer_types has "linear_attention"'),
    ({"attention_bias": True}, 0, [], "1", "has no model.layers.0.self_attn.q_proj.bias"),
    ({"rms_norm_eps": "small"}, 0, [], "1", 'rms_norm_eps cannot be "small"'),
])  # fmt: skip
def test_a_fault_is_named(project, checkpoint, tmp_path, changes, cut, words, text, message):
    config = json.loads((checkpoint / "config.json").read_text()) | changes
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    (tmp_path / "model.safetensors").write_bytes(
        (checkpoint / "model.safetensors").read_bytes()[: -cut or None]
    )
    assert message in run(project.binary / "llama", tmp_path, *words, input=text, status=1)


QUESTIONS = [
    "What is the capital of France?",
    "Write a poem about the sea.",
    "Explain gravity to a child.",
]
QUESTIONS += [
    "Write a Python function that reverses a string.",
    "List five animals, and say where each lives.",
]


@slow
def test_smollm2_gives_the_tokens_of_transformers(project):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    directory, tokenizer = directory_of(name), transformers.AutoTokenizer.from_pretrained(name)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    expected = [greedy(model, prompt, 64) for prompt in prompts]
    assert continued(project, directory, prompts, 64, "--dtype", "f32") == expected
    patched = halyard.torch.patch(copy.deepcopy(model))
    assert [greedy(patched, prompt, 64) for prompt in prompts] == expected
    assert "Paris" in run(
        sys.executable,
        project.source / "chat.py",
        project.binary / "llama",
        name,
        QUESTIONS[0],
    )
