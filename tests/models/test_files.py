"""Model files that are unsupported, damaged or hostile, and the flags that go with them."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

from tests.models.harness import check, compile_model, parse, prepare, save_case
from tests.support.machine import BUILD, best_isa, halyard, run

LAYER = "(T[2,8] x, T[8,4] w, T[4] wb) => (T[2,4] y) {p = MatMul(x, w) h = Add(p, wb) y = Relu(h)}"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused(model, *flags, status=1):
    """Returns the message."""
    if model is not None:
        with open("model.onnx", "wb") as file:
            file.write(model if isinstance(model, bytes) else model.SerializeToString())
    message = halyard("compile", "model.onnx", "-o", "out", *flags, status=status)
    assert not Path("out").exists()
    return message


def test_the_checker_sees_a_wrong_result(tmp_path):
    path, tolerance = prepare(parse(LAYER), tmp_path)
    check(path, tmp_path, tolerance)
    case = safetensors.numpy.load_file(tmp_path / "case.safetensors")
    save_case(tmp_path, input=[case["input.0"]], float64=[case["float64.0"] * 1.0001])
    assert "the error is 0.0001" in run(
        BUILD / "tests" / "check_model", tmp_path, tolerance, "float64", status=1
    )


def test_every_unsupported_node_is_named_at_once():
    model = parse("""(T[2,2,2] x, int64[1] axes, string[2] s) => (T[] y) <T[2] d> {
        d = Det(x)  odd = Relu<alpha=1.0>(d)  fine = Relu(odd)  e = Det(fine)
        sum = ReduceSum(x, axes)  y = com.microsoft.MoE(e)}""")
    assert refused(model).splitlines()[1:] == [
        "  input (1 node, 's'): the type numbered 8 (strings) is not supported",
        "  Det (2 nodes, first d): this operator is not supported",
        "  Relu (1 node, odd): the attribute 'alpha' is not supported",
        "  ReduceSum (1 node, sum): axes depends on the graph's inputs, and must be constant",
        "  com.microsoft.MoE (1 node, y): this operator is not supported",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(T[2] x) => (T[2] y) {y = Relu(a) a = Relu(y)}",
            "its input 'a' is not defined before it",
        ),
        ("(T[2] x) => (T[2] y) {y = Relu(x) y = Neg(x)}", "'y' is defined twice"),
        ("(T[2] x) => (T[2] y) {z = Relu(x)}", "output 'y': nothing computes it"),
        (
            "(T[2] x) => (T[3] y) {y = Relu(x)}",
            "its axis 0 has 3 elements, and the graph gives it [2]",
        ),
        (
            "(T[2] x) => (float16[2] y) {y = Relu(x)}",
            "it is declared as f16, and the graph gives it f32[2]",
        ),
        ("(T[2] x, T[3] z) => (T[] y) {y = Add(x, z)}", "[2] and [3] do not broadcast together"),
        ("(T[2] x, float16[2] z) => (T[] y) {y = Add(x, z)}", "have different types"),
        ("(T[2,3] x) => (T[] y) {y = MatMul(x, x)}", "[2, 3] cannot be multiplied by [2, 3]"),
        ("(T[2,3] x) => (T[] y) {y = Transpose<perm=[0,0]>(x)}", "[0, 0] is no order of the axes"),
        ("(T[2,3] x) => (T[] y) {y = Softmax<axis=2>(x)}", "there is no axis 2 among 2"),
        (
            "(T[1,3,4,4] x, T[2,2,3,3] w) => (T[] y) {y = Conv(x, w)}",
            "does not suit 3 channels in 1 groups",
        ),
        (
            "(T[1,1,4,4] x, T[1,1,3,3] w) => (T[] y) {y = Conv<strides=[0,1]>(x, w)}",
            "strides cannot be [0, 1]",
        ),
        (
            "(T[2] x) => (T[] y) {i = Constant<value_int=2>() y = Gather(x, i)}",
            "the index 2 is outside an axis of 2",
        ),
        (
            "(T[2] x) => (T[] y) {h, m = Relu(x) y = Add(m, h)}",
            "its input 'm' is output 1 of a Relu",
        ),
        ("(T[2] x) => (T[] y) {y = Add(x)}", "input 1 is missing"),
        ("(T[9999999,9999999] x) => (T[] y) {y = Relu(x)}", "has more than 2^40 elements"),
        (
            '(T[2] x) => (T[] y) {s = Constant<value_floats=[2.0]>() y = Resize<mode="lineal">(x, "", s)}',
            "did you mean 'linear'?",
        ),
    ],
)
def test_an_inconsistent_model_is_refused(text, message):
    assert message in refused(parse(text))


def test_a_damaged_file_is_refused():
    assert "cannot read 'model.onnx'" in refused(None)
    whole = parse(LAYER).SerializeToString()
    for damaged in (b"", whole[: len(whole) // 2], b"<html>Not found</html>"):
        assert "it is not an ONNX model, or it is damaged or cut short" in refused(damaged)
    assert "Git LFS" in refused(b"version https://git-lfs.github.com/spec/v1\n")
    model = parse(LAYER)
    model.graph.initializer[0].raw_data = b"1234"
    assert "initializer 'w': its shape [8, 4] takes 128 bytes, and it has 4" in refused(model)
    model = parse(LAYER)
    model.ClearField("opset_import")
    assert "does not say which version" in refused(model)


def test_external_weights_stay_inside_the_directory(tmp_path):
    model = parse(LAYER)
    path, tolerance = prepare(model, tmp_path)
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    check(path, tmp_path, tolerance)

    # As Hugging Face's cache keeps them.
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / name)
    check(tmp_path / "snapshot" / "model.onnx", tmp_path, tolerance)

    (tmp_path / "link").symlink_to(BUILD / "halyard")
    for key, value, message in [
        ("location", "a/../../data", "which is not inside the model's directory"),
        ("location", str(tmp_path / "data"), "which is not inside the model's directory"),
        ("location", "link", "which is a link out of the model's directory"),
        ("location", "snapshot", "which is not a file"),
        ("location", "lost", "cannot read its data, 'lost'"),
        ("offset", "100", "its data is at bytes 100 to 228 of 'data', which has 144"),
        ("offset", "soon", "its offset is 'soon'"),
        ("length", "4", "its shape takes 128 bytes, and its length is 4"),
    ]:
        changed = onnx.ModelProto.FromString(model.SerializeToString())
        next(e for e in changed.graph.initializer[0].external_data if e.key == key).value = value
        assert message in refused(changed)


def test_flags_fix_symbolic_dimensions(tmp_path):
    model = parse("(T[batch,n] x, T[batch,?] z) => (T[batch,n] y) {y = Sub(x, z)}")
    assert "did you mean 'batch'?" in refused(model, "--bound", "btach=2")
    assert "over its bound of 2" in refused(model, "--dim", "n=3", "--bound", "n=2")
    assert "did you mean 'batch'?" in refused(model, "--dim", "btach=2")
    assert "a size is not negative" in refused(model, "--dim", "batch=-1")
    assert "its axis 0 has 2 elements, and --shape gives it [3, 1]" in refused(
        model, "--dim", "batch=2", "--shape", "z=3,1"
    )
    path, tolerance = prepare(
        model, tmp_path, {"x": np.float32(np.eye(2, 5)), "z": np.float32([[1], [2]])}
    )
    check(path, tmp_path, tolerance, "--dim", "batch=2,n=5", "--shape", "z=[2, 1]")
    check(path, tmp_path, tolerance, "--shape", "x=2x5", "--shape", "z=2,1")


def test_names_stay_text(tmp_path):
    odd = '*/ #error "a"; \\\n#error b ??/\n%s%n"]; evil [label=<&lt; \u202e\x1b[0m \\'
    model = parse(LAYER)
    path, tolerance = prepare(model, tmp_path)
    for node in model.graph.node:
        node.input[:] = [odd + name for name in node.input]
        node.output[:] = [odd + name for name in node.output]
    for named in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        named.name = odd + named.name
    path.write_bytes(model.SerializeToString().replace(b"#error b", b"#error \xff"))
    explained = check(path, tmp_path, tolerance, "--draw", "model.dot")
    assert len(explained.splitlines()) == 2
    assert "\x1b" not in explained
    assert len(safetensors.numpy.load_file("model.safetensors")) == 2

    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\nint main(void) { return puts(model_signature()) < 0; }'
    )
    run("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c", "-L.", "-lmodel", "-Wl,-rpath,.")
    assert (
        json.loads(run("./a.out"))["inputs"][0]["name"]
        == odd.replace("#error b", "#error \ufffd") + "x"
    )
    if not shutil.which("dot"):
        pytest.skip("there is no Graphviz to read the drawing")
    drawn = json.loads(run("dot", "-Tjson0", "model.dot"))["objects"]
    assert len(drawn) == 6, "a group of three nodes, an input and an output"


def test_a_failure_leaves_the_old_files(tmp_path):
    path, _ = prepare(parse(LAYER), tmp_path)
    compile_model(path, "lib")
    before = {file: file.read_bytes() for file in (tmp_path / "lib").iterdir()}
    onnx.save(parse(LAYER.replace("Relu", "Neg")), "other.onnx")
    halyard(
        "compile",
        "other.onnx",
        "-o",
        "lib",
        "--isa",
        best_isa(),
        "--draw",
        "no/such/dir.dot",
        status=1,
    )
    assert {file: file.read_bytes() for file in (tmp_path / "lib").iterdir()} == before
    compile_model(path, "again")
    assert all(
        (tmp_path / "again" / file.name).read_bytes() == data for file, data in before.items()
    )


def test_a_checkpoint_beside_the_model_is_not_replaced(tmp_path):
    path, _ = prepare(parse(LAYER), tmp_path)
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "model.safetensors")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert "was not written by Halyard" in halyard("compile", path, "-o", ".", status=1)
    assert "one of the inputs" in refused(None, "--draw", "model.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_drawing_needs_a_place_before_anything_is_made():
    assert "cannot write in" in refused(parse(LAYER), "--draw", "nowhere/model.dot")
    compile_model("model.onnx", "new/lib", "--draw", "new/model.dot")
    assert Path("new/model.dot").read_text().startswith("digraph")


def test_a_shared_library_that_is_left_behind_is_pointed_out(tmp_path):
    path, _ = prepare(parse(LAYER), tmp_path)
    compile_model(path, "lib")
    flags = ("-o", "lib", "-q", "--isa", best_isa())
    assert halyard("compile", path, *flags) == ""
    onnx.save(parse(LAYER.replace("Relu", "Neg")), path)
    assert "lib/libmodel.so is now out of date" in halyard("compile", path, *flags)
