"""MIL's types and constants, from the protobuf and from the weight file."""

import math
import struct
from typing import Any, Literal

import numpy as np

from ....hdl.errors import InputError
from ..model import Declaration

__all__ = ["bits_of", "declaration", "decode", "unpack"]


def _narrow(kind: str, bits: int) -> np.dtype:
    """A byte for each element, which remembers how many bits the file spends on it."""
    return np.dtype(kind, metadata={"bits": bits})


_DTYPES = {
    1: np.dtype(bool),
    2: np.dtype(str),
    **{code: np.dtype(f"<f{size}") for code, size in ((10, 2), (11, 4), (12, 8))},
    **{21 + index: np.dtype(f"<i{1 << index}") for index in range(4)},
    **{31 + index: np.dtype(f"<u{1 << index}") for index in range(4)},
    25: _narrow("i1", 4),
    **{code: _narrow("u1", bits) for code, bits in ((35, 4), (36, 2), (37, 1), (38, 6), (39, 3))},
}
_RECORD = struct.Struct("<IIQQ")  # a mark, a type, and the size and offset of the data
_RECORD_MARK = 0xDEADBEEF


def bits_of(array: np.ndarray) -> int:
    return array.dtype.metadata["bits"] if array.dtype.metadata else 8 * array.itemsize


def declaration(name: str, kind: Any) -> Declaration:
    """From a protobuf `ValueType`. Anything but a tensor has neither type nor shape."""
    if not kind.HasField("tensorType"):
        return Declaration(name, None, None)
    tensor = kind.tensorType
    shape = tuple(d.constant.size if d.HasField("constant") else None for d in tensor.dimensions)
    return Declaration(name, _DTYPES.get(tensor.dataType), shape if tensor.rank >= 0 else None)


def decode(value: Any, weight_file: bytes | None) -> np.ndarray:
    """The array of a protobuf `Value`, which holds it or else points into the `weight_file`."""
    _, dtype, declared = declaration("", value.type)
    shape = [size for size in declared or () if isinstance(size, int)]
    if dtype is None or declared is None or len(shape) < len(declared):
        raise InputError("a constant is no tensor of a known type and size")
    count, tensor = math.prod(shape), value.immediateValue.tensor
    field = tensor.WhichOneof("value") or "bytes"
    try:
        if weight_file is None and field != "bytes":
            return np.array(list(getattr(tensor, field).values), dtype).reshape(shape)
        offset = value.blobFileValue.offset
        data = tensor.bytes.values if weight_file is None else _blob(weight_file, offset)
        if not dtype.metadata:
            return np.frombuffer(data, dtype).reshape(shape)
        codes = unpack(np.frombuffer(data, np.uint8), bits := dtype.metadata["bits"], count)
    except (OverflowError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"a constant's data do not fit its shape of {shape}") from None
    if dtype.kind == "i":
        codes = (codes << (8 - bits)).view(np.int8) >> (8 - bits)
    return codes.view(dtype).reshape(shape)


def unpack(
    packed: np.ndarray, bits: int, count: int, order: Literal["little", "big"] = "little"
) -> np.ndarray:
    """`count` numbers from a stream of bytes. In the order "little", the low bits come first."""
    if packed.size != -(-count * bits // 8):
        raise ValueError(f"{packed.size} bytes do not hold {count} numbers of {bits} bits")
    stream = np.unpackbits(packed.ravel(), count=count * bits, bitorder=order)
    numbers = np.zeros(count, np.uint8)
    for bit in range(bits):
        numbers |= stream[bit::bits] << (bit if order == "little" else bits - 1 - bit)
    return numbers


def _blob(file: bytes, offset: int) -> memoryview:
    if offset + _RECORD.size > len(file):
        raise InputError(f"it is truncated: a constant should start at byte {offset}")
    mark, _, size, start = _RECORD.unpack_from(file, offset)
    if mark != _RECORD_MARK:
        raise InputError(f"it is damaged, or of another model: no constant starts at {offset}")
    if start + size > len(file):
        raise InputError(f"it is truncated: a constant should end at byte {start + size}")
    return memoryview(file)[start : start + size]
