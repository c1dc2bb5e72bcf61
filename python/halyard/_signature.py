"""An operator's entry in a table of signatures, as Python's arguments."""

import json
import keyword
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

UNSET_INT = -(2**63)
# NumPy's and PyTorch's names for the types.
REALS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
INTEGERS = {"i32": "int32", "i64": "int64", "i16": "int16", "i8": "int8"}
INTEGERS |= {"u16": "uint16", "u8": "uint8", "bool": "bool"}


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
    def is_real(self) -> bool:
        return self.is_tensor and any(name in (*REALS, "T") for name in self.entry["types"])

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
        self.entry = entry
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

    def complete(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> list[Any]:
        """A value for each argument."""
        named = kwargs or {}
        return [*args, *(named.get(a.name, a.default) for a in self.arguments[len(args) :])]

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


def axes_of(tensor: Argument, form: int = 0) -> list[str]:
    """["...", "N"]. A shape may have several forms."""
    forms = tensor.entry["shape"].split(" or ")
    axes = forms[min(form, len(forms) - 1)].strip()[1:-1].replace("?", "").split(",")
    return [axis.strip() for axis in axes if axis.strip()]


def size_of(axis: str, sizes: Mapping[str, Any]) -> Any:
    """The compiler has checked that an axis is only arithmetic."""
    text = re.sub(r"[A-Za-z_]\w*", lambda name: f"sizes[{name[0]!r}]", re.sub("/+", "//", axis))
    return eval(text, {"__builtins__": {}, "sizes": sizes})
