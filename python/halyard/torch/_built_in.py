"""The built-in operators. The build writes their stubs."""

from halyard.torch._register import OPERATORS as _OPERATORS

globals().update(_OPERATORS)
__all__ = list(_OPERATORS)
