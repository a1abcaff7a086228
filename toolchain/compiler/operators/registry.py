"""The table of operators."""

from collections.abc import Callable, Container
from typing import NamedTuple, TypeVar

from ..activations import ACTIVATIONS
from ..schedule import Value

__all__ = ["OPERATORS", "Operator", "operator"]

# Takes the schedule, the node, and a value for each input (None if it is absent).
Lowering = Callable[..., Value | list[Value]]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)


class Operator(NamedTuple):
    lower: Lowering | None  # None if folding or fusion always replaces the node
    constant: Container[int] = ()  # the inputs that must be known at compile time
    on_host: bool = False  # it only moves elements, so the host may do it to an input of any type


OPERATORS = {
    **dict.fromkeys(ACTIVATIONS, Operator(None, constant=(1, 2))),
    "BatchNormalization": Operator(None, constant=(1, 2, 3, 4)),
    "ConstantOfShape": Operator(None, constant=(0,)),
    "Conv": Operator(None, constant=(1, 2)),
    "Neg": Operator(None),
    "Not": Operator(None),
    "Pad": Operator(None, constant=(1, 2, 3)),
}


def operator(
    *names: str, constant: Container[int] = (), on_host: bool = False
) -> Callable[[AnyLowering], AnyLowering]:
    def register(lower: AnyLowering) -> AnyLowering:
        OPERATORS.update(dict.fromkeys(names, Operator(lower, constant, on_host)))
        return lower

    return register
