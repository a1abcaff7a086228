"""MIL's operations, by family. Each is a function that builds nodes of the network."""

from . import layers, lists, movement, pointwise, reductions, resizing, slicing, weights  # noqa: F401
from .registry import ON_CHIP, NotConstant, known, listed, well_formed

__all__ = ["ON_CHIP", "NotConstant", "known", "listed", "well_formed"]
