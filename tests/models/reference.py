"""A model's results in float64, by ONNX's reference evaluator.

PyTorch stands in where that is too slow for a whole model, or computes in f32.
"""

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.nn import functional

REALS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def nodes_in(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g)


def convert(model, change):
    """Changes each of its constants."""
    attributes = [a for node in nodes_in(model.graph) for a in node.attribute]
    tensors = [t for graph in (model.graph, *(a.g for a in attributes)) for t in graph.initializer]
    for tensor in [*tensors, *(a.t for a in attributes if a.HasField("t"))]:
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))


def widened(values):
    is_whole = values.dtype.kind in "iub" or "int" in values.dtype.name
    return values if is_whole else values.astype(np.float64)


def tensor(values):
    return None if values is None else torch.from_numpy(np.array(values))


def padded(x, pads, value):
    sides = np.reshape(pads or [0, 0], (2, -1))
    return functional.pad(tensor(x), sides.T[::-1].ravel().tolist(), value=value)


class Erf(OpRun):
    def _run(self, x):
        return (torch.erf(tensor(x)).numpy(),)


class Gelu(OpRun):
    def _run(self, x, approximate):
        return (functional.gelu(tensor(x), approximate=approximate).numpy(),)


class MatMul(OpRun):
    def _run(self, a, b):
        return ((tensor(a) @ tensor(b)).numpy(),)


class Conv(OpRun):
    def _run(self, x, w, b=None, *, auto_pad, dilations, group, kernel_shape, pads, strides):
        assert auto_pad == "NOTSET"
        convolve = getattr(functional, f"conv{x.ndim - 2}d")
        arguments = (tensor(w), tensor(b), strides or 1, 0, dilations or 1, group)
        return (convolve(padded(x, pads, 0), *arguments).numpy(),)


class ConvTranspose(OpRun):
    def _run(self, x, w, b=None, *, dilations, group, pads, strides, output_padding, **others):
        assert others["auto_pad"] == "NOTSET" and not others["output_shape"]
        convolve = getattr(functional, f"conv_transpose{x.ndim - 2}d")
        arguments = (tensor(b), strides or 1, 0, output_padding or 0, group, dilations or 1)
        whole = convolve(tensor(x), tensor(w), *arguments)
        return (padded(whole.numpy(), [-side for side in pads or []], 0).numpy(),)


class MaxPool(OpRun):
    def _run(self, x, *, kernel_shape, pads, strides, dilations, **others):
        assert others["auto_pad"] == "NOTSET" and not others["ceil_mode"]
        x = padded(x, pads, -np.inf)
        return (functional.max_pool2d(x, kernel_shape, strides or 1, 0, dilations or 1).numpy(),)


class Resize(OpRun):
    def _run(self, x, roi=None, scales=None, sizes=None, *, mode, nearest_mode, **others):
        grid = others["coordinate_transformation_mode"]
        if mode == "nearest":
            assert (grid, nearest_mode) == ("asymmetric", "floor")
        else:
            assert grid.endswith("half_pixel") and others["cubic_coeff_a"] == -0.75
        size = (x.shape * scales if sizes is None else sizes)[2:].astype(int).tolist()
        modes = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
        return (functional.interpolate(tensor(x), size, mode=modes[mode]).numpy(),)


EXACT = [Erf, Gelu]
QUICK = [*EXACT, MatMul, Conv, ConvTranspose, MaxPool, Resize]


def evaluator(model, operators=EXACT):
    """Returns a function of the inputs, in which every real is a double."""
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    convert(wide, widened)
    # Its LayerNormalization computes in the input's type.
    nodes = [node for node in nodes_in(wide.graph) if node.op_type != "LayerNormalization"]
    for attribute in (a for node in nodes for a in node.attribute):
        if attribute.name in ("to", "dtype", "stash_type") and attribute.i in REALS:
            attribute.i = onnx.TensorProto.DOUBLE
    reference = ReferenceEvaluator(wide, new_ops=operators)

    def evaluate(inputs):
        with np.errstate(all="ignore"):
            results = reference.run(None, {k: widened(v) for k, v in inputs.items()})
        return [widened(np.asarray(result)) for result in results]

    return evaluate


def in_float64(model, inputs):
    return evaluator(model)(inputs)
