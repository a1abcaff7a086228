"""MIL's operations, by family. Each is a function that builds nodes of the network."""

from . import layers, movement, pointwise, reductions, resizing, slicing, weights  # noqa: F401
from .registry import NotConstant, known, listed, lower

__all__ = ["NotConstant", "known", "listed", "lower"]
