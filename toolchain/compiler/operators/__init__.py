"""How each operator becomes steps. Importing the modules fills the table."""

from . import convolution, matmul, movement, pointwise, reduction  # noqa: F401
from .registry import OPERATORS

__all__ = ["OPERATORS"]
