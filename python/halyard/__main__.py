"""Runs the `halyard` program that is in the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "halyard"
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # For `compile --check`, which looks for ONNX Runtime.
    os.environ.setdefault("HALYARD_PYTHON", sys.executable)
    os.execv(program, ["halyard", *sys.argv[1:]])


if __name__ == "__main__":
    main()
