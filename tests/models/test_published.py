"""Models as people publish them. Each may be twice as far from float64 as ONNX Runtime is."""

import halyard
import numpy as np
import onnx
import onnxruntime
import pytest

from bench.models.published import PUBLISHED, file_of
from tests.models.reference import QUICK, evaluator
from tests.support.machine import TARGETS, need, slow

SMALL = ("minilm", "minilm-int8")


def error_of(results, exact):
    """The root mean square, since the largest error of each is a matter of luck."""
    assert [result.shape for result in results] == [values.shape for values in exact]
    shares = [
        np.linalg.norm((result - values).ravel()) / np.linalg.norm(values.ravel())
        for result, values in zip(results, exact, strict=True)
        if values.any()
    ]
    return max(shares)


def errors_of(name, sizes, target="cpu"):
    published, path = PUBLISHED[name], file_of(name)
    exact = evaluator(onnx.load(file_of(published.original or name)), QUICK)
    model, session = halyard.compile(path, target=target), onnxruntime.InferenceSession(path)
    for inputs in (published.inputs(*each) for each in sizes):
        expected = exact(inputs)
        ours, theirs = list(model(inputs).values()), session.run(None, inputs)
        yield error_of(ours, expected), error_of(theirs, expected)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in SMALL else slow) for name in PUBLISHED]
)
def test_is_as_right_as_onnx_runtime(name):
    errors = list(errors_of(name, PUBLISHED[name].sizes))
    print(name, ", ".join(f"{ours:.2g} against {theirs:.2g}" for ours, theirs in errors))
    assert all(ours <= 2 * theirs for ours, theirs in errors), errors


@slow
@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("name", ["minilm", "minilm-int8", "minilm-4bit"])
def test_on_a_gpu(name, target):
    need(target)
    errors = list(errors_of(name, [(1, 5), (2, 9)], target))
    assert all(ours <= 2 * theirs for ours, theirs in errors), errors
