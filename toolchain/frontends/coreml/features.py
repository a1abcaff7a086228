"""An input as the package describes it: an array or an image, with the shapes that it may take."""

from typing import Any

import numpy as np

from ....hdl.errors import InputError
from ...network import Builder, Value
from ..model import Declaration
from ..signature import Size

__all__ = ["Feature"]

Shape = tuple[int, ...]

_BGR = 30


class Feature:
    """`kind` is the protobuf `FeatureType`, if the description has one.

    The program sees an image as [1][channel][row][column], with raw pixel values in its own order
    of colours. An array of [row][column][red, green, blue], as Pillow gives, is taken too.
    """

    def __init__(self, declared: Declaration, kind: Any) -> None:
        if declared.dtype is None or declared.shape is None:
            raise InputError(f"input {declared.name!r} is not a tensor of a known type and rank")
        self.declared, self._shape, self._dtype = declared, declared.shape, declared.dtype
        self._image = kind.imageType if kind and kind.HasField("imageType") else None
        self.default_shape: Shape = ()
        self.default: float | None = None  # the value of every element, if it may be left out
        self._choices: list[Shape] = []
        self._ranges: list[Any] = []  # of the last axes
        if image := self._image:
            planes = tuple(size if isinstance(size, int) else 1 for size in self._shape[:-2])
            self.default_shape = (*planes, image.height, image.width)
            self._choices = [(*planes, s.height, s.width) for s in image.enumeratedSizes.sizes]
            if image.HasField("imageSizeRange"):
                self._ranges = [image.imageSizeRange.heightRange, image.imageSizeRange.widthRange]
        elif kind:
            array = kind.multiArrayType
            self.default_shape = tuple(array.shape)
            self._choices = [tuple(choice.shape) for choice in array.enumeratedShapes.shapes]
            self._ranges = list(array.shapeRange.sizeRanges)
            if kind.isOptional:
                self.default = getattr(array, array.WhichOneof("defaultOptionalValue") or "", 0)
        if None not in self._shape:
            self.default_shape = ()  # there is no choice

    def shape_for(self, sample: np.ndarray | None) -> tuple[Size, ...]:
        """The shape in which the program will take arrays like `sample`."""
        if not self._is_picture(sample):
            return self._shape
        _, channels, *plane = self._shape
        return (*plane, channels) if channels != 1 else tuple(plane)

    def build(self, b: Builder, shape: Shape, sample: np.ndarray | None, *, fixed: bool) -> Value:
        name = self.declared.name
        if sample is None and self.default is not None:
            return b.constant(np.broadcast_to(np.array(self.default, self._dtype), shape), name)
        x = b.input(name, shape, self._dtype)
        if fixed and sample is not None:
            x = b.fix(name, sample.reshape(shape).astype(self._dtype))
        if self._image and self._is_picture(sample):
            with b.source(name, "image"):
                x = b.move_axis(b.reshape(x, (1, *shape[:2], -1)), 3, 1)
                x = b.slice(x, 1, None, None, -1 if self._image.colorSpace == _BGR else 1)
        self._check(x.shape)
        return x

    def _is_picture(self, sample: np.ndarray | None) -> bool:
        if self._image is None or sample is None or len(self._shape) != 4:
            return False
        channels = self._shape[1]
        if channels == 1:
            return sample.ndim == 2
        return sample.ndim == 3 and sample.shape[2] == channels

    def _check(self, shape: Shape) -> None:
        what = f"input {self.declared.name!r} cannot have the shape {list(shape)}"
        if self._choices and shape not in self._choices:
            raise InputError(f"{what}: the model takes {[list(c) for c in self._choices]}")
        for size, limits in zip(reversed(shape), reversed(self._ranges), strict=False):
            low, high = limits.lowerBound, limits.upperBound
            if size < low or 0 <= high < size:
                span = f"from {low} to {high}" if high >= 0 else f"of {low} or more"
                raise InputError(f"{what}: where it has {size}, the model takes sizes {span}")
