"""An operator's entry in a table of signatures, as Python's arguments."""

import json
import keyword
import math
import struct
from dataclasses import dataclass, field
from typing import Any

UNSET_INT = -(2**63)


@dataclass
class Argument:
    name: str
    role: str  # input, inout or output; or real, integer, boolean or choice
    position: int = -1  # among the C function's tensors
    word: int = -1  # in its params
    length: int = 0  # of a list
    choices: list[str] = field(default_factory=list)
    default: Any = None
    entry: dict[str, Any] = field(default_factory=dict)

    @property
    def is_tensor(self) -> bool:
        return self.role in ("input", "inout", "output")

    @property
    def is_required(self) -> bool:
        return self.position >= 0

    @property
    def is_constant(self) -> bool:
        return "constant" in self.entry

    @property
    def notes(self) -> str:
        if not self.is_tensor:
            return "; ".join(filter(None, [", ".join(self.choices), self.entry["doc"]]))
        notes = f"{self.entry['shape']}; {', '.join(self.entry['types'])}"
        if "in_place" in self.entry:
            return f"{notes}; may be {self.entry['in_place']} itself"
        return notes + ("; updated in place" if self.role == "inout" else "")


def python_name(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) or name == "out" else name


def tensor_argument(entry: dict[str, Any]) -> Argument:
    position, word = entry.get("argument", -1), entry.get("offset", -8) // 8
    return Argument(python_name(entry["name"]), entry["role"], position, word, entry=entry)


def param_argument(entries: list[dict[str, Any]]) -> Argument:
    """A list has an entry for each element."""
    first, choices = entries[0], entries[0].get("choices", [])
    default = first["default"]
    if default is not None and "list" in first:
        default = tuple(entry["default"] for entry in entries)
    elif default is not None and first["kind"] in ("boolean", "choice"):
        default = choices[default] if choices else bool(default)
    name = python_name(first.get("list", first["name"]))
    length = len(entries) if "list" in first else 0
    return Argument(name, first["kind"], -1, first["offset"] // 8, length, choices, default, first)


def default_word(entry: dict[str, Any]) -> int:
    default = entry["default"]
    if entry["kind"] == "real":
        bits = struct.pack("d", math.nan if default is None else default)
        return int(struct.unpack("q", bits)[0])
    return UNSET_INT if default is None else int(default)


class Signature:
    """The required tensors come first, then the optional ones, and then the parameters."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.name: str = entry["name"]
        self.summary: str = entry["doc"].replace("\n", "\n\n")
        tensors = [tensor_argument(t) for t in entry["tensors"]]
        read = [t for t in tensors if t.role != "output"]
        self.outputs = [t for t in tensors if t.role == "output"]

        # The C function's params, with their defaults.
        self.words = [entry["params_size"]] + [0] * (entry["params_size"] // 8 - 1)
        params: dict[str, list[dict[str, Any]]] = {}
        self.packed_word = -1
        for param in entry["params"]:
            if param["kind"] == "packed":
                self.packed_word = param["offset"] // 8
            else:
                params.setdefault(param.get("list", param["name"]), []).append(param)
                self.words[param["offset"] // 8] = default_word(param)

        last = [t for t in read if "after_params" in t.entry]
        self.arguments = sorted((t for t in read if t not in last), key=lambda t: not t.is_required)
        self.arguments += [param_argument(entries) for entries in params.values()] + last
        # Of what a call returns, the places among the arguments and then the outputs.
        everything = self.arguments + self.outputs
        self.results = [everything.index(t) for t in tensors if t.role != "input"]

    @property
    def doc(self) -> str:
        lines = [f"{a.name}: {a.notes}" for a in self.arguments if a.notes]
        lines += [f"-> {a.name}: {a.notes}" for a in self.outputs]
        return "\n".join([self.summary, "", *lines])


def parse_table(text: str) -> list[Signature]:
    table = json.loads(text)
    if table["version"] != 1:
        raise ValueError(f"the library's table has version {table['version']}: upgrade halyard")
    return [Signature(entry) for entry in table["operators"]]
