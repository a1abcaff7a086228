"""The table from an operator's class to the function that lowers it."""

from functools import singledispatch

from ...network.operators import Operator
from ..moves import Moves, Tensor
from ..views import View

__all__ = ["lower_operator"]


@singledispatch
def lower_operator(operator: Operator, moves: Moves, *operands: Tensor) -> View:
    """Adds the operator's tasks, and returns its result."""
    raise NotImplementedError(f"the passes have left a {type(operator).__name__}")
