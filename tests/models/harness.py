"""Compiles a model, and has check_model run it against float64."""

import re

import halyard as package
import ml_dtypes
import numpy as np
import onnx
import safetensors.numpy
from onnx import numpy_helper

from tests.models.reference import REALS, convert, in_float64
from tests.support.machine import BUILD, best_isa, halyard, need, run

# Shares of the largest value. Each result in between is rounded to 16 bits too.
TOLERANCES = {"float32": 1e-5, "float16": 4e-3}
TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i32": np.int32,
    "i64": np.int64,
}


def parse(text, opset=21, half=False):
    """ONNX's own syntax, with T for f32 or f16. Inputs named w... become random weights."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> test '
    model = onnx.parser.parse_model(header + re.sub(r"\bT\b", "float", text))
    if "com.microsoft" not in text:
        model.opset_import.pop()
    if half:
        with np.errstate(over="ignore"):
            convert(model, lambda a: a.astype(np.float16) if a.dtype == np.float32 else a)
        for port in (*model.graph.input, *model.graph.output):
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    weights = [port for port in model.graph.input if port.name.startswith("w")]
    for name, values in random_values(weights, 1).items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    kept = [port for port in model.graph.input if not port.name.startswith("w")]
    model.graph.ClearField("input")
    model.graph.input.extend(kept)
    return model


def random_inputs(model):
    return random_values(model.graph.input, 0)


def random_values(ports, seed, symbols=None):
    """Those named ...positive are, and whole numbers are from -3 to 3."""
    random = np.random.default_rng(seed)
    inputs = {}
    for port in ports:
        kind = port.type.tensor_type
        shape = [
            symbols[dim.dim_param] if dim.dim_param else dim.dim_value for dim in kind.shape.dim
        ]
        values = (
            random.normal(size=shape) if kind.elem_type in REALS else random.integers(-3, 4, shape)
        )
        values = abs(values) + 0.5 if port.name.endswith("positive") else values
        inputs[port.name] = np.asarray(values).astype(
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
    return inputs


def save_case(directory, **tensors):
    named = {
        f"{kind}.{i}": np.array(t, order="C")
        for kind, ts in tensors.items()
        for i, t in enumerate(ts)
    }
    safetensors.numpy.save_file(named, directory / "case.safetensors")


def compile_model(path, directory, *flags, target="cpu"):
    """Returns what it explains."""
    flags += ("--isa", best_isa()) if target == "cpu" else ()
    return halyard(
        "compile", path, "-o", directory, "--target", target, "--shared", "--explain", "-q", *flags
    )


def check(path, directory, tolerance, *flags, target="cpu", references=("float64",)):
    explained = compile_model(path, directory, *flags, target=target)
    run(BUILD / "tests" / "check_model", directory, tolerance, *references)
    return explained


def prepare(model, directory, inputs=None):
    """Writes the model and its case. Returns the path, and the tolerance."""
    inputs = inputs or random_inputs(model)
    onnx.save(model, directory / "model.onnx")
    save_case(directory, input=inputs.values(), float64=in_float64(model, inputs))
    tolerance = max(TOLERANCES.get(v.dtype.name, 1e-5) for v in [*inputs.values(), np.float32()])
    return directory / "model.onnx", tolerance


def check_graph(model, directory, *flags, target="cpu", inputs=None):
    need(target)
    path, tolerance = prepare(model, directory, inputs)
    return check(path, directory, tolerance, *flags, target=target)


def results_of(model, inputs, directory, *flags):
    """Compiles it for the CPU. Returns the outputs for each set of inputs, and what it explains."""
    directory.mkdir(exist_ok=True)
    onnx.save(model, directory / "model.onnx")
    explained = compile_model(directory / "model.onnx", directory, *flags)
    loaded = package.Model(directory)
    return [list(loaded(each).values()) for each in inputs], explained


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def compiled(model, scratch, **options):
    onnx.save(model, scratch / "model.onnx")
    return package.compile(scratch / "model.onnx", **options)


def assert_close(results, expected, tolerance):
    for (name, ours), wanted in zip(results.items(), expected, strict=True):
        assert ours.shape == wanted.shape, name
        error = abs(ours.astype(float) - wanted).max(initial=0)
        assert error <= tolerance * abs(wanted.astype(float)).max(initial=0), name


def assert_right(model, loaded, inputs, tolerance=TOLERANCES["float32"]):
    """Returns the results."""
    expected, results = in_float64(model, inputs), loaded(inputs)
    assert_close(results, expected, tolerance)
    return results


def groups_in(explained):
    lines = explained.splitlines()
    return [line.split(":")[0] for line in lines if line.startswith(("halyard.", "cudnn."))]
