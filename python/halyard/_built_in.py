"""The built-in operators. The build writes their stubs."""

from halyard._operator import built_in as _built_in

globals().update(_built_in())
__all__ = list(_built_in())
