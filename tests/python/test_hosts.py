"""Compiling inside a process that is somebody else's."""

import os
import sys

import pytest

from tests.support.machine import run

START = """
import os, signal, threading, time, halyard, numpy as np
def first_call(n):
    s = halyard.customize("relu")
    s.vectorize("y.col", n)
    s.split("y.row", os.getpid() % 30000 + 2)  # so that it is not in the cache
    assert (s.build()(np.float32([[-1, 2]])) == [0, 2]).all()
"""
HOSTS = {
    "that is never forked": """
import ctypes
forks = []
note = ctypes.CFUNCTYPE(None)(lambda: forks.append(1))
getattr(ctypes.CDLL(None), "__register_atfork")(note, None, None, None)
first_call(4)
assert not forks""",
    "that ignores SIGCHLD": """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
first_call(4)""",
    "with a thread in BLAS": """
def multiply(a=np.ones((300, 300))):
    while compiling: a @ a
compiling = True
threading.Thread(target=multiply).start()
try: first_call(4)
finally: compiling = False""",
    "that forks meanwhile": """
thread = threading.Thread(target=halyard.layernorm, args=[np.ones((2, 8), np.float16)])
thread.start()
time.sleep(0.05)
if (child := os.fork()) == 0:
    first_call(8)
    halyard.layernorm(np.ones((2, 8), np.float16))
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0""",
    "that forks while an operator's function runs": """
def algorithm(op):
    if threading.current_thread() is not threading.main_thread():
        inside.set(), forked.wait()
    x, y, i = op.input("x", "[N]"), op.output("y", "[N]"), op.loop("i")
    y[i] = x[i] + 1
inside, forked, op = threading.Event(), threading.Event(), halyard.operator(algorithm)
threading.Thread(target=op, args=[np.ones(2, "f4")]).start()
inside.wait()
if (child := os.fork()) == 0:
    os._exit(int(op(np.ones(2, "f4"))[0]))
forked.set()
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2""",
}


@pytest.mark.parametrize("host", HOSTS)
def test_a_kernel_is_compiled_in_a_host(host, tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "cache"
    run(
        sys.executable,
        "-c",
        START + HOSTS[host],
        env=os.environ | {"HALYARD_CACHE": str(cache)},
        timeout=300,
    )
