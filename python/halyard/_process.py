"""Runs the `halyard` program that is in the package."""

import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from halyard import _progress

PROGRAM = Path(__file__).parent / "bin" / "halyard"


def run_program(arguments: Sequence[str], job: str) -> str:
    """Returns what it prints. Its errors and warnings become Python's."""
    # For `--ops`, which must find the modules that this process does.
    environment = {"HALYARD_PYTHON": sys.executable, "PYTHONPATH": os.pathsep.join(sys.path)}
    end = _progress.show(job)
    try:
        done = subprocess.run(
            [PROGRAM, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    finally:
        end()
    if done.returncode != 0:
        raise ValueError(done.stderr.strip().removeprefix("halyard: ") or f"{PROGRAM} was killed")
    if "warning: " in done.stderr:
        warnings.warn(done.stderr.partition("warning: ")[2].strip(), stacklevel=3)
    return done.stdout
