"""Each runtime as it is called from Python.

As a program, it prints the seconds from its import to its first result, and the peak memory in KB.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[dict[str, Any]], object]


def halyard(path: Path, threads: int) -> Call:
    from halyard import Model

    return Model(path.parent / "library", threads=threads)


def onnx_runtime(path: Path, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_vino(path: Path, threads: int) -> Call:
    import openvino

    # By default it would compute in bf16, and quantize the activations of weights in 4 bits.
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)


RUNTIMES = {"halyard": halyard, "onnxruntime": onnx_runtime, "openvino": open_vino}

if __name__ == "__main__":
    runtime, model, case, count = sys.argv[1:]
    given, start = dict(np.load(case)), time.perf_counter()
    RUNTIMES[runtime](Path(model), int(count))(given)
    seconds = time.perf_counter() - start
    print(seconds, Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
