"""The three element formats, and the numbers that they hold."""

import numpy as np
from numpy.typing import NDArray

from ...hdl.registers import Format
from . import fp16

__all__ = ["STORED_AS", "Numbers", "limits", "to_elements", "to_numbers"]

Numbers = NDArray[np.float32]  # exact for every format, and half the size of `fp16.Values`

STORED_AS: dict[int, np.dtype] = {
    Format.INT8: np.dtype(np.int8),
    Format.UINT8: np.dtype(np.uint8),
    Format.FP16: np.dtype("<u2"),
}
_NUMBERS = fp16.decode(np.arange(1 << 16)).astype(np.float32)


def limits(element_format: int) -> tuple[int, int] | None:
    """The range of an integer format."""
    if element_format == Format.FP16:
        return None
    info = np.iinfo(STORED_AS[element_format])
    return info.min, info.max


def to_numbers(elements: NDArray) -> Numbers:
    return elements.astype(np.float32) if elements.itemsize == 1 else _NUMBERS.take(elements)


def to_elements(values: fp16.Values, element_format: int) -> NDArray[np.generic]:
    """The elements for `values`, which the format holds exactly."""
    if element_format == Format.FP16:
        return fp16.to_bits(values)
    return values.astype(STORED_AS[element_format])
