"""Finds an operation's function, and hands it the operands by their names in MIL.

A positional parameter gets a `Value`, or a list of them. A keyword-only one must be known at
compile time, and gets a Python number, string or list.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .....hdl.errors import InputError
from ....network import Builder, Unsupported, Value

__all__ = ["NotConstant", "known", "listed", "lower", "operation"]

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

_LOWERINGS: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}
_M1_LACKS = {
    **dict.fromkeys(("affine", "crop_resize", "resample"), "the chip has no sampler"),
    **dict.fromkeys(("non_maximum_suppression", "non_zero"), "its shape depends on the data"),
    "while_loop": "a program has no loops",
}


class NotConstant(Unsupported):
    def __init__(self, value: Value) -> None:
        super().__init__(f"{value.name!r} must be known at compile time")
        self.value = value


def operation(*names: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(names, (function, inspect.signature(function))))
        return function

    return register


def known(value: Value | np.ndarray) -> np.ndarray:
    if isinstance(value, Value) and not value.is_constant:
        raise NotConstant(value)
    return value.data if isinstance(value, Value) else value


def listed(values: Any) -> list[Any]:
    """The file does not tell a list of one operand from the operand."""
    return values if isinstance(values, list) else [values]


def lower(b: Builder, name: str, operands: Mapping[str, Any]) -> Any:
    """The operation's result, or a list of them."""
    if name not in _LOWERINGS:
        reason = _M1_LACKS.get(name, "the operation is not supported")
        raise Unsupported(reason, m1_lacks=name in _M1_LACKS)
    function, signature = _LOWERINGS[name]
    arguments = dict(operands)
    for key, parameter in signature.parameters.items():
        if key in operands and parameter.kind == parameter.KEYWORD_ONLY:
            values = [known(value).tolist() for value in listed(operands[key])]
            arguments[key] = values if isinstance(operands[key], list) else values[0]
    try:
        signature.bind(b, **arguments)
        return function(b, **arguments)
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unsupported(f"its operands are malformed: {error}") from None
