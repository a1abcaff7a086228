"""How each operator becomes tasks. Importing a module registers its operators."""

from . import convolution, matmul, movement, pointwise, reduction
from .registry import lower_operator

__all__ = ["convolution", "lower_operator", "matmul", "movement", "pointwise", "reduction"]
