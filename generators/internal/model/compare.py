"""For `halyard compile --check`: compares a model's results with those of ONNX Runtime.

The arguments are the ONNX file, a safetensors file of inputs and results, and where to report.
"""

import json
import sys
from pathlib import Path
from typing import Any

KINDS = {"F": "float", "I": "int", "U": "uint"}


def compare(model: str, case: bytes) -> dict[str, Any]:
    try:
        import numpy as np
        import onnxruntime
    except ImportError as error:
        return {"missing": f"{sys.executable} has no {error.name}. Install it, or set HALYARD_PYTHON"}

    size = int.from_bytes(case[:8], "little")
    tensors = {}
    for name, info in json.loads(case[8 : 8 + size]).items():
        kind, (start, end) = info["dtype"], info["data_offsets"]
        if kind == "BF16":
            return {"missing": "ONNX Runtime takes no bf16 from NumPy"}
        dtype = "bool" if kind == "BOOL" else KINDS[kind[0]] + kind[1:]
        data = case[8 + size + start : 8 + size + end]
        tensors[name] = np.frombuffer(data, dtype).reshape(info["shape"])
    inputs = {name[3:]: values for name, values in tensors.items() if name.startswith("in:")}
    names = [name[4:] for name in tensors if name.startswith("out:")]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    errors = {}
    for name, expected in zip(names, session.run(names, inputs), strict=True):
        ours, theirs = tensors["out:" + name].astype(float), expected.astype(float)
        if ours.shape != theirs.shape:
            errors[name] = f"the shape {list(ours.shape)} differs from {list(theirs.shape)}"
            continue
        differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        worst = abs(ours[differs] - theirs[differs]).max(initial=0)
        largest = abs(theirs[np.isfinite(theirs)]).max(initial=1e-30)
        errors[name] = worst / largest if np.isfinite(worst) else "only one of them is finite"
    return {"version": onnxruntime.__version__, "errors": errors}


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(compare(sys.argv[1], Path(sys.argv[2]).read_bytes())))
