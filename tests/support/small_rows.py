"""Prints the kit's rows at sizes that a simulated GPU can take, given the path of `halyard`.

It also checks, on the CPU, that each peer's call computes its row.
"""

import json
import re
import sys

from torch.nn.attention import SDPBackend

from bench.gpu import contenders, targets
from bench.gpu.cases import case_of
from bench.gpu.measure import peers_of
from bench.timing import TOLERANCE, relative_error

SMALLER = {"8192": "40", "4096": "128", "14336": "48", "2304": "72", "3072": "96"}
rows = targets.described(
    sys.argv[1],
    [
        (op, re.sub(r"\d{4,}", lambda size: SMALLER[size[0]], sizes), goals)
        for op, sizes, goals in targets.ROWS
    ],
)
for case in filter(peers_of, map(case_of, rows)):
    peer = {
        "attention": lambda case: contenders.attention(SDPBackend.MATH, case),
        "linear": contenders.cublas,
    }.get(case.op, contenders.eager)
    expected = case.compute(case.exact(case.dtype))
    found = peer(case)(case.data(case.dtype))()
    assert max(map(relative_error, found, expected)) < TOLERANCE, case.label
json.dump(rows, sys.stdout)
