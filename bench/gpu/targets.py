"""The rows that the kit races by default, and the speed that each should reach.

As a program, with the path of `halyard`, this prints them and the manifest's rows as JSON.
"""

import json
import subprocess
import sys
from typing import Any

TOKENS = "x_shape: [8192, 4096]"
TABLES = "cos_shape: [8192, 64], positions_shape: [8192]"
MODULATED = "x_shape: [8192, 3072], scale_shape: [3072], shift_shape: [3072]"


def heads(queries: int, keys: int) -> str:
    cache = [1, keys, 8, 128]
    return f"q_shape: {[1, queries, 32, 128]}, k_shape: {cache}, v_shape: {cache}"


# A goal is Halyard's speed as a multiple of the fastest contender whose name starts with its key.
Goals = dict[str, float]
STREAMING: Goals = {"copy": 0.9, "compile": 1}
ROWS: list[tuple[str, str, Goals]] = [
    ("linear", "x_shape: [4096, 4096], weight_shape: [4096, 4096]", {"cuBLAS": 0.9}),
    ("attention", heads(4096, 4096) + ", causal: top_left", {"SDPA flash": 1}),
    ("attention", heads(1, 8192), {"SDPA": 1}),
    ("linear", "x_shape: [1, 4096], weight_shape: [14336, 4096]", {"copy": 0.85}),
    (
        "linear_quantized",
        "x_shape: [1, 4096], weight_shape: [14336, 2304], format: q4_0, packed: true",
        {"copy": 0.85},
    ),
    ("rmsnorm", TOKENS, STREAMING),
    ("add_rmsnorm", TOKENS, STREAMING),
    ("layernorm", TOKENS + ", weight_shape: [4096], bias_shape: [4096]", STREAMING),
    ("rope", f"x_shape: [8192, 32, 128], {TABLES}", STREAMING),
    ("rope_qk", f"q_shape: [8192, 32, 128], k_shape: [8192, 8, 128], {TABLES}", STREAMING),
    ("modulate_fused", MODULATED, STREAMING),
    ("layernorm_modulate", MODULATED, STREAMING),
]


def judge(goals: Goals, microseconds: dict[str, float], capability: int) -> list[dict[str, Any]]:
    """A ratio is None if either side has no time."""
    verdicts = []
    for peer, usual in goals.items():
        # From Hopper on, cuBLAS has instructions for the tensor cores that Halyard does not use.
        goal = 0.6 if peer == "cuBLAS" and capability // 10 in (9, 10) else usual
        times = [time for name, time in microseconds.items() if name.startswith(peer)]
        own = microseconds.get("halyard")
        ratio = min(times) / own if times and own else None
        verdicts.append({"peer": peer, "goal": goal, "ratio": ratio, "met": (ratio or 0) >= goal})
    return verdicts


def listed(halyard: str, *arguments: str) -> list[dict[str, Any]]:
    command = [halyard, "bench", *arguments, "--list", "--json", "-"]
    return list(json.loads(subprocess.check_output(command))["rows"])


def described(halyard: str, rows: list[tuple[str, str, Goals]]) -> list[dict[str, Any]]:
    return [
        listed(halyard, op, "--workload", f"{{{sizes}, dtypes: [bf16]}}")[0] | {"goals": goals}
        for op, sizes, goals in rows
    ]


if __name__ == "__main__":
    json.dump(described(sys.argv[1], ROWS) + listed(sys.argv[1]), sys.stdout)
