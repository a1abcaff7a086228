"""Finds a layer's function, and gives it MIL's operations to build with.

The function takes a `Mil`, the layer's protobuf parameters `p`, and then the input blobs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ....network import Value
from ....network.operators import require
from ..operations import listed, well_formed
from ..reading import Reading

__all__ = ["Mil", "choice", "layer", "read_layer"]

Function = TypeVar("Function", bound=Callable[..., Any])

_LAYERS: dict[str, tuple[Callable[..., Any], bool, bool]] = {}


class Mil:
    """`mil.conv(x=..., weight=...)` builds that operation. An operand of None is left out."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self.b = reading, reading.b

    def __call__(self, operation: str, /, **operands: Any) -> Any:
        given = {name: self._operand(x) for name, x in operands.items() if x is not None}
        return self._reading.lower(operation, given)

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return partial(self, operation)

    def _operand(self, x: Any) -> Any:
        if isinstance(x, Value) or (isinstance(x, list) and x and isinstance(x[0], Value)):
            return x
        array = np.asarray(list(x) if isinstance(x, Sequence) and not isinstance(x, str) else x)
        return array if array.dtype.kind == "U" else self.b.constant(array)

    def floats(self, x: Value) -> Value:
        return x if x.dtype.kind == "f" else self.cast(x=x, dtype="fp32")

    def integers(self, x: Value) -> Value:
        return x if x.dtype.kind == "i" else self.cast(x=x, dtype="int32")

    def alike(self, *operands: Value | float) -> list[Value]:
        """Core ML holds every blob as floats. Integers stay integers here for as long as they meet
        only whole numbers, as FP16 would round the number of a token.
        """
        values = [self.b.constant(x) for x in operands]
        floats = [x for x in values if x.dtype.kind == "f"]
        whole = all(x.is_constant and _is_whole(x.data) for x in floats)
        whole &= any(x.dtype.kind in "iu" for x in values)
        return [self.integers(x) if whole else self.floats(x) for x in values]

    def affine(self, x: Value, scale: float, shift: float) -> Value:
        for operation, number, neutral in (("mul", scale, 1), ("add", shift, 0)):
            if number != neutral:
                x = self(operation, **dict(zip("xy", self.alike(x, float(number)), strict=True)))
        return x

    def shape_from(self, p: Any, given: Value) -> Value:
        """A layer may take its shape "like" that of a blob, or else from the blob's contents."""
        return self.shape(x=given) if "Like" in p.DESCRIPTOR.name else self.integers(given)

    def shaped(self, x: Value, shape: Sequence[int]) -> Value:
        return self.b.reshape(x, shape)

    def ranked(self, x: Value, rank: int) -> Value:
        """With axes of size 1 in front."""
        return self.shaped(x, (*[1] * (rank - x.rank), *x.shape))

    def by_image(self, operation: str, x: Value, **operands: Any) -> Value:
        """An operation on images, with all the axes ahead of the channel as its batch."""
        require(x.rank >= 3, f"{list(x.shape)} has no channels, rows and columns")
        y = self(operation, x=self.shaped(x, (-1, *x.shape[-3:])), **operands)
        return self.shaped(y, (*x.shape[:-3], *y.shape[1:]))


def _is_whole(array: np.ndarray) -> bool:
    return bool(((abs(array) < 2.0**31) & (array == np.rint(array))).all())


def choice(p: Any, field: str) -> str:
    """The name of an enumerated setting."""
    return p.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(p, field)].name


def layer(
    *kinds: str, any_type: bool = False, any_shape: bool = False
) -> Callable[[Function], Function]:
    """Unless the function takes `any_type`, its blobs come as floats. If it takes `any_shape`, it
    leaves their shapes to MIL's operations, so that those may depend on the data.
    """

    def register(function: Function) -> Function:
        _LAYERS.update(dict.fromkeys(kinds, (function, any_type, any_shape)))
        return function

    return register


def read_layer(mil: Mil, kind: str, p: Any, inputs: Sequence[Value]) -> list[Value]:
    require(kind != "custom", "its code is in the app, not in the model")
    require(kind in _LAYERS, "the layer is not supported")
    function, any_type, any_shape = _LAYERS[kind]
    settled = not any(x.is_open for x in inputs)
    require(any_shape or settled, "the shape of an input depends on the data")
    with well_formed():
        return listed(function(mil, p, *(inputs if any_type else map(mil.floats, inputs))))
