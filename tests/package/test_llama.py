"""examples/llama, against the installed package."""

import copy
import json
import shutil
import sys

import halyard.torch
import pytest
import torch
import transformers

from examples.llama.chat import directory_of
from tests.package.projects import ISA, Project
from tests.support.language_models import greedy, tiny_model
from tests.support.machine import need, run, slow

LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 8192,
}


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("llama"), "llama")
    cuda = "ON" if shutil.which("nvcc") else "OFF"
    project.configure(
        prefix, LLAMA_FLAGS=ISA, LLAMA_DTYPES="f32;bf16", LLAMA_CUDA=cuda, CMAKE_BUILD_TYPE="None"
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
])  # fmt: skip
def test_it_gives_the_tokens_of_float64(project, tmp_path, family, stored, changes):
    tiny_model(family, **changes).to(stored).save_pretrained(tmp_path, max_shard_size="20KB")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float64)
    prompts = prompts_of(7, 1, 513, 60)
    expected = [greedy(model, prompt, 24) for prompt in prompts]
    assert len({token for tokens in expected for token in tokens}) > 3
    assert continued(project, tmp_path, prompts, 24, "--dtype", "f32") == expected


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
    ({"num_hidden_layers": 3}, 0, [], "1", "has no model.layers.2"),
    ({"rope_parameters": {"rope_type": "dynamic"}}, 0, [], "1", '"dynamic" is not supported'),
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
