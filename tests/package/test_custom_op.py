"""examples/custom_op, against the installed package."""

import json

import halyard
import pytest
import safetensors.torch
import torch

from tests.package.projects import ISA, Project
from tests.python.cases import assert_close, rms, rope, widened
from tests.support.machine import ROOT, TARGETS, need, run, samples


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("custom_op"), "custom_op")
    project.configure(prefix, MY_FLAGS=f"{ISA};--shared")
    project.build()
    return project


def problem(dtype, size):
    """The tensors by name, and what q and the caches should become."""
    torch.manual_seed(0)
    q, k, v = torch.randn(5, 8, size).to(dtype).split([4, 2, 2], 1)
    weights, caches = torch.randn(2, size).to(dtype), torch.randn(2, 7, 2, size).to(dtype)
    tables, positions, slots = (
        torch.randn(2, 9, size // 2),
        torch.randperm(9)[:5],
        torch.randperm(7)[:5],
    )
    names = [
        "q",
        "k",
        "v",
        "q_weight",
        "k_weight",
        "cos",
        "sin",
        "k_cache",
        "v_cache",
        "positions",
        "slots",
    ]
    tensors = dict(zip(names, [q, k, v, *weights, *tables, *caches, positions, slots], strict=True))
    q, k, v, weights, tables, caches = widened([q, k, v, weights, tables, caches])
    q, k = (
        rope(rms(x, weight), *tables, positions) for x, weight in zip((q, k), weights, strict=True)
    )
    caches[0, slots], caches[1, slots] = k, v
    return tensors, (q, *caches)


def test_the_tutorial_quotes_it():
    source = "".join(file.read_text() for file in (ROOT / "examples" / "custom_op").glob("*.*"))
    assert [
        text for text in samples("tutorial.md", "c", "cpp", "cmake") if text not in source
    ] == []


def test_it_agrees_with_the_separate_calls(project):
    assert "The results differ by at most 0.0" in run(project.binary / "compare")


def test_python_calls_it(project):
    tensors, expected = problem(torch.bfloat16, 128)
    assert_close(halyard.load(project.binary / "halyard_llm").prepare_qkv(**tensors), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_it_matches_float64(project, target, tmp_path):
    need(target)
    for size in (128, 22):
        tensors, expected = problem(torch.float32, size)
        safetensors.torch.save_file(
            {k: t.contiguous().clone() for k, t in tensors.items()}, tmp_path / "in"
        )
        run(
            project.binary / "llm_generator",
            "run",
            "prepare_qkv",
            "in",
            "-o",
            "out",
            "--target",
            target,
            cwd=tmp_path,
        )
        found = safetensors.torch.load_file(tmp_path / "out")
        assert_close([found[name] for name in ("q", "k_cache", "v_cache")], expected)


def test_it_is_checked_and_tuned(project):
    generator, here = project.binary / "llm_generator", {"cwd": project.source}
    run(generator, "check", "ops_manifest.yaml", **here)
    (project.source / "tuned.jsonl").touch()
    assert " 0 stale" in project.build()
    run(
        generator,
        "tune",
        "--manifest",
        "ops_manifest.yaml",
        "--label",
        "*decode",
        "--trials",
        "2",
        "--records",
        "new.jsonl",
        **here,
    )
    records = [json.loads(line) for line in (project.source / "new.jsonl").read_text().splitlines()]
    assert [r["status"] for r in records[:-1]] == ["ok", "ok"]
