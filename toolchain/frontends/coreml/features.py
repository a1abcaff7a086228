"""An input as the package describes it: an array or an image, with the shapes that it may take."""

from typing import Any

import numpy as np

from ....hdl.errors import InputError
from ...network import Builder, Value
from ..model import Declaration
from ..signature import Size

__all__ = ["BGR", "RGB", "Feature", "described"]

Shape = tuple[int, ...]

RGB, BGR = 20, 30  # the other colour spaces are grey
_ARRAY_TYPES = {
    65552: "float16",
    65568: "float32",
    65600: "float64",
    131080: "int8",
    131104: "int32",
}
_SCALAR_TYPES = {"doubleType": "float64", "int64Type": "int64"}


def described(feature: Any) -> Declaration:
    """From a protobuf `FeatureDescription`. A size that may vary is None."""
    kind = feature.type.WhichOneof("Type")
    if kind in _SCALAR_TYPES:
        return Declaration(feature.name, np.dtype(_SCALAR_TYPES[kind]), (1,))
    if kind not in ("imageType", "multiArrayType"):
        return Declaration(feature.name, None, None)
    form = getattr(feature.type, kind)
    shape, choices, ranges = _shapes(feature.type)
    for bound in ("lowerBound", "upperBound") if ranges else ():
        choices.append((*shape[: -len(ranges)], *(getattr(each, bound) for each in ranges)))
    axes = zip(*filter(None, (shape, *choices)), strict=False)
    sizes = tuple(axis[0] if len(set(axis)) == 1 else None for axis in axes)
    dtype = "float32" if kind == "imageType" else _ARRAY_TYPES.get(form.dataType, "float64")
    return Declaration(feature.name, np.dtype(dtype), sizes or None)


def _shapes(kind: Any) -> tuple[Shape, list[Shape], list[Any]]:
    """The default shape, the others that are listed, and any ranges of the last axes."""
    if not kind.HasField("imageType"):
        array = kind.multiArrayType
        choices = [tuple(choice.shape) for choice in array.enumeratedShapes.shapes]
        return tuple(array.shape), choices, list(array.shapeRange.sizeRanges)
    image, span = kind.imageType, kind.imageType.imageSizeRange
    planes = 1, 3 if image.colorSpace in (RGB, BGR) else 1
    shape, *choices = ((*planes, s.height, s.width) for s in (image, *image.enumeratedSizes.sizes))
    ranged = image.HasField("imageSizeRange")
    return shape, [*choices], [span.heightRange, span.widthRange] if ranged else []


class Feature:
    """`kind` is the protobuf `FeatureType`, if the description has one.

    The program sees an image as [1][channel][row][column], with raw pixel values in its own order
    of colours. An array of [row][column][red, green, blue], as Pillow gives, is taken too.
    An array may have up to `batch_axes` more axes in front than are declared.
    """

    def __init__(self, declared: Declaration, kind: Any, batch_axes: int = 0) -> None:
        if declared.dtype is None or declared.shape is None:
            raise InputError(f"input {declared.name!r} is not a tensor of a known type and rank")
        self.declared, self._shape, self._dtype = declared, declared.shape, declared.dtype
        self._image = kind.imageType if kind and kind.HasField("imageType") else None
        self.is_image = self._image is not None
        self._batch_axes = batch_axes
        self.default_shape, self._choices, self._ranges = _shapes(kind) if kind else ((), [], [])
        if self._image:  # a program may take a batch of them
            planes = tuple(size if isinstance(size, int) else 1 for size in self._shape[:-2])
            shapes = (self.default_shape, *self._choices)
            self.default_shape, *self._choices = ((*planes, *shape[-2:]) for shape in shapes)
        self.default: float | None = None  # the value of every element, if it may be left out
        if kind and kind.isOptional and not self._image:
            array = kind.multiArrayType
            self.default = getattr(array, array.WhichOneof("defaultOptionalValue") or "", 0)
        self.is_number = bool(kind) and kind.WhichOneof("Type") in _SCALAR_TYPES
        if None not in self._shape:
            self.default_shape = ()  # there is no choice

    def shape_for(self, sample: np.ndarray | None) -> tuple[Size, ...]:
        """The shape in which the program will take arrays like `sample`."""
        if not self._is_picture(sample):
            extra = 0 if sample is None or self._image else sample.ndim - len(self._shape)
            return (*[None] * (extra if extra <= self._batch_axes else 0), *self._shape)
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
                x = b.slice(x, 1, None, None, -1 if self._image.colorSpace == BGR else 1)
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
        if self._choices and not any(shape[-len(each) :] == each for each in self._choices):
            raise InputError(f"{what}: the model takes {[list(c) for c in self._choices]}")
        for size, limits in zip(reversed(shape), reversed(self._ranges), strict=False):
            low, high = limits.lowerBound, limits.upperBound
            if size < low or 0 <= high < size:
                span = f"from {low} to {high}" if high >= 0 else f"of {low} or more"
                raise InputError(f"{what}: where it has {size}, the model takes sizes {span}")
