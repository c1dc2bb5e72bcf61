"""Runs a script in a page of headless Chromium, which is served from a directory."""

import functools
import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PAGE = """<!doctype html><meta charset="utf-8"><body><script type="module">
const main = async () => {%s};
main().then((value) => ({value}), (error) => ({error: error.stack ?? String(error)}))
  .then((outcome) => fetch("/", {method: "POST", body: JSON.stringify(outcome)}));
</script>"""


def evaluate(directory: Path, script: str, isolated: bool = False, seconds: float = 300) -> Any:
    """The script is the body of an async function, whose result comes back as JSON."""
    outcomes: queue.Queue[dict[str, Any]] = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self) -> None:
            if isolated:
                self.send_header("Cross-Origin-Opener-Policy", "same-origin")
                self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def do_GET(self) -> None:
            if self.path != "/script":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write((PAGE % script).encode())
            return None

        def do_POST(self) -> None:
            outcomes.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    handler = functools.partial(Handler, directory=str(directory))
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["chromium", "--headless", "--disable-gpu", "--disable-background-networking"]
        # Its sandbox refuses to run as root.
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        command += [f"--user-data-dir={profile}", f"http://127.0.0.1:{server.server_port}/script"]
        browser = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            outcome = outcomes.get(timeout=seconds)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()
    if "error" in outcome:
        raise RuntimeError(outcome["error"])
    return outcome.get("value")
