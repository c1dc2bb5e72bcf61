"""Shows a person who is waiting that a long job is still running."""

import sys
import threading
import time
from collections.abc import Callable


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def show(job: str) -> Callable[[], None]:
    """After a second, keeps a line with the time so far. Returns the function that ends it."""
    if not is_watched():
        return lambda: None
    began, ended, stream = time.monotonic(), threading.Event(), sys.stderr

    def tick() -> None:
        line = ""
        while not ended.wait(1):
            line = f"halyard: {job}, {time.monotonic() - began:.0f} s"
            print("\r" + line, end="", file=stream, flush=True)
        if line:
            print("\r" + " " * len(line), end="\r", file=stream, flush=True)

    def end() -> None:
        ended.set()
        thread.join()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    return end
