"""How each operator becomes tasks. Importing a module registers its operators."""

from . import convolution, integers, matmul, movement, pointwise, reduction
from .registry import lower_operator

__all__ = [
    "convolution",
    "integers",
    "lower_operator",
    "matmul",
    "movement",
    "pointwise",
    "reduction",
]
