"""Finds an operation's function, and hands it the operands by their names in MIL.

A positional parameter gets a `Value`, or a list of them. A keyword-only one must be known at
compile time, and gets a Python number, string or list.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from .....hdl.errors import InputError
from ....network import Unsupported, Value

__all__ = ["ON_CHIP", "NotConstant", "Operations", "known", "listed", "operation", "well_formed"]

Lowering = TypeVar("Lowering", bound=Callable[..., Any])


class NotConstant(Unsupported):
    def __init__(self, value: Value) -> None:
        super().__init__(f"{value.name!r} must be known at compile time")
        self.value = value


def known(value: Value | np.ndarray) -> np.ndarray:
    if isinstance(value, Value) and not value.is_constant:
        raise NotConstant(value)
    return value.data if isinstance(value, Value) else value


def listed(values: Any) -> list[Any]:
    """The file does not tell a list of one operand from the operand."""
    return values if isinstance(values, list) else [values]


@contextmanager
def well_formed() -> Iterator[None]:
    """A file may hold any operands, and those that make no sense refuse their operation."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unsupported(f"its operands are malformed: {error}") from None


class Operations(dict[str, tuple[Callable[..., Any], inspect.Signature]]):
    """A function for each operation. Its first parameter is what it builds with."""

    def operation(self, *names: str) -> Callable[[Lowering], Lowering]:
        def register(function: Lowering) -> Lowering:
            self.update(dict.fromkeys(names, (function, inspect.signature(function))))
            return function

        return register

    def lower(self, builder: Any, name: str, operands: Mapping[str, Any]) -> Any:
        """The operation's result, or a list of them."""
        if name not in self:
            raise Unsupported(f"the operation {name} is not supported")
        function, signature = self[name]
        arguments = dict(operands)
        with well_formed():
            for key, parameter in signature.parameters.items():
                if key in operands and parameter.kind == parameter.KEYWORD_ONLY:
                    values = [known(value).tolist() for value in listed(operands[key])]
                    arguments[key] = values if isinstance(operands[key], list) else values[0]
            signature.bind(builder, **arguments)
            return function(builder, **arguments)


ON_CHIP = Operations()  # its functions take a `Builder`
operation = ON_CHIP.operation
