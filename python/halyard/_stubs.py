"""Writes the package's type stubs. The build runs this."""

import re
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

import halyard.dsl as dsl
from halyard import _core, _program, _runner
from halyard._operator import built_in
from halyard._signature import Argument, Signature

HEADER = "from collections.abc import Sequence\nfrom typing import Any, Literal, TypeVar\n"
# Expr's `==` and `+=` build expressions, and nanobind leaves some callables untyped.
BINDINGS = '# mypy: disable-error-code="override, misc, type-arg"\n'


def annotated(argument: Argument, tensor: str) -> str:
    scalars = {"real": "float", "integer": "int", "boolean": "bool"}
    kind = scalars.get(
        argument.role, tensor if argument.is_tensor else f"Literal{argument.choices}"
    )
    kind += " | Sequence[int]" if argument.length else ""
    if argument.is_required:
        return f"{argument.name}: {kind}"
    kind += " | None" if argument.default is None else ""
    return f"{argument.name}: {kind} = {argument.default!r}"


def stub(signature: Signature, for_torch: bool) -> str:
    has_tensors = any(a.is_required for a in signature.arguments)
    first, other = ("Tensor", "Tensor") if for_torch else ("_A" if has_tensors else "Any", "Any")
    arguments = [annotated(a, other if i else first) for i, a in enumerate(signature.arguments)]
    count = len(signature.outputs if for_torch else signature.results)
    result = {0: "None", 1: first}.get(count, f"tuple[{', '.join([first] * count)}]")
    if signature.outputs and not for_torch:
        out = first if len(signature.outputs) == 1 else f"Sequence[{first} | None]"
        arguments += ["*", f"out: {out} | None = None"]
    return f"def {signature.name}({', '.join(arguments)}) -> {result}:\n    {signature.doc!r}\n"


def with_numbers(stubs: str) -> str:
    """A number converts to an expression."""

    def widened(parameters: re.Match[str]) -> str:
        return re.sub(r"\bExpr\b(?! \| (int|float))", "Expr | float", parameters[0])

    return re.sub(r"(?<=def )\w+\(.*\) ->", widened, stubs)


def main(package: Path) -> None:
    for module in (dsl, _core, _program, _runner):
        generator = StubGen(module, include_private=True)
        generator.put(module)
        name = module.__name__.removeprefix("halyard.")
        (package / f"{name}.pyi").write_text(BINDINGS + with_numbers(generator.get()))
    signatures = [op._signature for op in built_in().values()]
    for directory, preamble in (
        ("", '_A = TypeVar("_A")\n'),
        ("torch", "from torch import Tensor\n"),
    ):
        stubs = [stub(signature, bool(directory)) for signature in signatures]
        (package / directory / "_built_in.pyi").write_text("\n".join([HEADER, preamble, *stubs]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
