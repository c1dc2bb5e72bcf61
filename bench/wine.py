"""Starts Wine, with a directory of its own."""

import os
import subprocess
from pathlib import Path


def environment(directory: Path) -> dict[str, str]:
    """For `wine`. Its server stays for a minute, since a program that meets it leaving fails."""
    directory.mkdir(parents=True, exist_ok=True)
    settings = os.environ | {"WINEPREFIX": str(directory), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    for command in (["wineserver", "-p60"], ["wine", "cmd", "/c", "exit"]):
        quiet = subprocess.DEVNULL
        subprocess.run(command, env=settings, stdin=quiet, stdout=quiet, stderr=quiet, check=False)
    return settings
