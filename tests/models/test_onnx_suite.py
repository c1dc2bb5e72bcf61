"""The node tests that come with ONNX. A case may be refused, but none may be wrong."""

import re
import warnings
from collections import defaultdict

import halyard
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tests.support.machine import ROOT, slow

# Linking takes longer than most kernels, so cases share a graph.
BATCH = 40


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class Case:
    def __init__(self, case):
        self.name, self.rtol, self.atol = case.name, case.rtol, case.atol
        self.model = onnx.compose.add_prefix(case.model, f"{case.name}/")
        inputs, self.expected = (list(map(as_array, side)) for side in case.data_sets[0])
        self.inputs = dict(zip((p.name for p in self.model.graph.input), inputs, strict=False))
        self.opsets = tuple(sorted((o.domain, o.version) for o in self.model.opset_import))

    def fault_in(self, results):
        for port, expected in zip(self.model.graph.output, self.expected, strict=True):
            ours, wanted = results[port.name], np.asarray(expected)
            if (ours.dtype, ours.shape) != (wanted.dtype, wanted.shape):
                return f"{ours.dtype}{ours.shape}, expected {wanted.dtype}{wanted.shape}"
            # As in ONNX's own runner, which allows bf16 two units in the last place.
            rtol = max(self.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else self.rtol
            is_same = (
                np.array_equal(ours, wanted)
                if wanted.dtype.kind in "iub"
                else np.allclose(ours.astype(float), wanted.astype(float), rtol, self.atol, True)
            )
            if not is_same:
                return f"{port.name} is {ours.ravel()[:8]}, expected {wanted.ravel()[:8]}"
        return None


def run_together(cases, path):
    graph = onnx.GraphProto()
    for case in cases:
        graph.MergeFrom(case.model.graph)
    onnx.save(helper.make_model(graph, opset_imports=cases[0].model.opset_import), path)
    return halyard.compile(path)({k: v for case in cases for k, v in case.inputs.items()})


def try_cases(cases, path, outcomes):
    """Sorts them into those that are right, wrong and refused."""
    while cases:
        try:
            results = run_together(cases, path)
        except ValueError as error:
            lines = {m[1]: m[0] for m in re.finditer(r".*?(test_\w+)/.*", str(error))}
            lines = {cases[0].name: str(error)} if len(cases) == 1 else lines
            assert "internal error" not in str(error) and "killed" not in str(error)
            refused = {case.name: lines[case.name] for case in cases if case.name in lines}
            outcomes["refused"] |= refused
            if not refused:
                try_cases(cases[1::2], path, outcomes)
            cases = [case for case in cases if case.name not in refused] if refused else cases[::2]
            continue
        for case in cases:
            fault = case.fault_in(results)
            outcomes["wrong" if fault else "right"][case.name] = fault
        return


def outcomes_of(cases, path):
    outcomes, alike = {"right": {}, "wrong": {}, "refused": {}}, defaultdict(list)
    for case in map(Case, cases):
        alike[case.opsets].append(case)
    for group in alike.values():
        for start in range(0, len(group), BATCH):
            try_cases(group[start : start + BATCH], path, outcomes)
    return outcomes


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # These expect NumPy's own random numbers.
        return [case for case in collect_testcases(None) if "bernoulli" not in case.name]


@pytest.mark.parametrize(("step", "least"), [(32, 40), pytest.param(1, 1400, marks=slow)])
def test_node_tests(cases, step, least, tmp_path):
    outcomes = outcomes_of(cases[::step], tmp_path / "model.onnx")
    assert outcomes["wrong"] == {}
    assert len(outcomes["right"]) >= least


def test_the_manual_lists_the_operators_that_are_defined(tmp_path):
    kinds = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2])
    nodes = [helper.make_node(kind, ["x"], [kind]) for kind in sorted(kinds)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "all", [x], [x])), tmp_path / "all.onnx")
    with pytest.raises(ValueError, match="these cannot be compiled") as refusal:
        halyard.compile(tmp_path / "all.onnx")
    missing = re.findall(r"(\w+) \(1 node.*this operator is not", str(refusal.value))
    table = re.search(r"\| arithmetic .*?\n\n", (ROOT / "docs" / "onnx.md").read_text(), re.DOTALL)
    assert set(re.findall(r"\b[A-Z]\w+", table.group())) == kinds - set(missing)
