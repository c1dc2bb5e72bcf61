"""Compares an operator with a function in NumPy or PyTorch."""

import inspect
import random
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from halyard._operator import Operator
from halyard._signature import REALS

Array = Any
# How far one rounding may move a value; and what else is allowed, as a share of the largest.
ROUNDING = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
TOLERANCE = {"float64": 1e-12, "float32": 2e-5, "float16": 2**-12, "bfloat16": 2**-9}


def in_float64(
    reference: Callable[..., Any], args: list[Array], named: dict[str, Any]
) -> list[Array]:
    """A function that cannot take NumPy's arrays gets PyTorch's."""
    import numpy as np

    def call(convert: Callable[[Array], Any]) -> list[Array]:
        def wide(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            return convert(value.astype(float if value.dtype.name in ROUNDING else value.dtype))

        found = reference(*map(wide, args), **{name: wide(value) for name, value in named.items()})
        return [np.asarray(one) for one in (found if isinstance(found, tuple | list) else [found])]

    try:
        return call(np.asarray)
    except (TypeError, AttributeError):
        if "torch" not in sys.modules:
            raise
        with sys.modules["torch"].no_grad():
            return call(sys.modules["torch"].from_numpy)


def difference(name: str, found: Array, expected: Array, tolerance: float | None) -> str | None:
    import numpy as np

    if found.shape != expected.shape:
        return f"{name} has the shape {list(found.shape)}, expected {list(expected.shape)}"
    dtype, got = found.dtype.name, found.astype(float)
    # What is too large for the type is to be infinite.
    rounded = expected.astype(found.dtype).astype(float)
    wanted = np.where(np.isinf(rounded), rounded, expected.astype(float))
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    share = TOLERANCE.get(dtype, 0) if tolerance is None else tolerance
    close = np.abs(got - wanted) <= ROUNDING.get(dtype, 0) * np.abs(wanted) + share * largest
    # Whether an infinite input gives NaN or infinity depends on how a formula is arranged.
    agree = np.where(np.isfinite(wanted), close, ~np.isfinite(got) & (got != -wanted))
    if agree.all():
        return None
    at = tuple(np.argwhere(~agree)[0].tolist())
    count = f"{np.count_nonzero(~agree)} of {agree.size} differ"
    return f"{name}{list(at) or ''} is {got[at]:.9g}, expected {wanted[at]:.9g} ({count})"


def check(
    op: Callable[..., object],
    reference: Callable[..., Any],
    /,
    *,
    params: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    dtypes: Sequence[str] | None = None,
    values: Mapping[str, Callable[[Array], Array]] | None = None,
    finite: bool = False,
    tolerance: float | None = None,
    cases: int = 100,
    seed: int = 0,
) -> None:
    """Raises AssertionError with the smallest case that it finds in which the two differ.

    The reference gets the required inputs in float64, and by name the `params` and those optional
    inputs that it has. `sizes` fixes dimensions, `values` maps an input's random values to valid
    ones, and `finite` leaves out NaN and infinity. There are so many `cases` for each type.
    """
    import ml_dtypes  # noqa: F401
    import numpy as np

    from halyard._cases import FINITE, VALUES, Case, Cases

    if not isinstance(op, Operator):
        raise TypeError(f"{op!r} is not an operator such as halyard.rmsnorm")
    signature, params = op._signature, dict(params or {})
    space = Cases(signature, params, sizes or {})
    if unknown := (values or {}).keys() - {a.name for a in space.inputs}:
        raise ValueError(f"{signature.name} has no input {min(unknown)!r}")
    accepted = inspect.signature(reference).parameters if inspect.isfunction(reference) else {}
    optional = [a.name for a in space.inputs if not a.is_required and a.name in accepted]
    of_t = [a for a in space.inputs if a.entry.get("type_variable") == "T"]
    names = [(signature.arguments + signature.outputs)[i].name for i in signature.results]
    refusals: list[str] = []

    def fault_of(case: Case) -> str | None:
        """It is empty if there is none, and None if the operator refuses the case."""
        arrays = space.arrays(case, seed, values or {})
        before = {name: array.copy() for name, array in arrays.items()}
        try:
            found = op(**arrays, **params)
        except ValueError as error:
            refusals.append(str(error))
            return None
        required = [array for name, array in before.items() if name not in case.optional]
        try:
            named = {name: before[name] for name in case.optional} | params
            expected = in_float64(reference, required, named)
        except Exception:
            # Few formulas are written for an axis that has no elements.
            if any(array.size == 0 for array in required):
                return None
            raise
        if len(expected) != len(names):
            return f"the reference gives {len(expected)} results, expected {', '.join(names)}"
        results = zip(names, found if isinstance(found, tuple) else [found], expected, strict=True)
        fault = next(filter(None, (difference(*each, tolerance) for each in results)), "")
        shown = [
            f"{n} = {np.array2string(a, separator=', ', threshold=40)}" for n, a in before.items()
        ]
        return fault and "\n".join([fault, *shown])

    rng = random.Random(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        for dtype in dtypes or (of_t[0].entry["types"] if of_t else ["f32"]):
            if dtype not in REALS:
                raise ValueError(f"{dtype!r} is none of the types {', '.join(REALS)}")
            compared = 0
            for _ in range(50 * cases):
                case = space.draw(rng, dtype, optional, list(FINITE if finite else VALUES))
                fault = None if space.is_too_large(case) else fault_of(case)
                if fault:
                    while step := next(
                        ((c, f) for c in space.simpler(case) if (f := fault_of(c))), None
                    ):
                        case, fault = step
                    raise AssertionError(f"{signature.name} differs for {case}:\n{fault}")
                compared += fault is not None
                if compared == cases:
                    break
            if compared * 10 < cases:
                cause = refusals[-1] if refusals else "they are too large"
                raise ValueError(f"nearly all cases were refused, so fix some `sizes`: {cause}")
