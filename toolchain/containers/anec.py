"""`.ane` and `.anec`, the container of the Linux driver's library: a header, then an image."""

import struct
from os import PathLike

from ...hdl.config import PAGE_BYTES
from ...hdl.errors import InputError
from ..formats.files import replacing
from ..formats.program import Program
from ..formats.tensor import BAR_COUNT, SCRATCH_BAR, Tensor
from .reading import Span
from .trailer import TRAILER_MAGIC, decode_trailer, encode_trailer

__all__ = ["encode_anec", "read_anec", "write_anec"]

# Image size, first descriptor's size, descriptor count, descriptor bytes, kernel bytes, inputs,
# outputs. Then each BAR's size in pages, then each BAR's N, C, H, W, plane stride and row stride.
_SIZES = "QIIQQII"
_PAGES, _PAGES_OFFSET = f"{BAR_COUNT}I", 0x28
_GEOMETRY, _GEOMETRY_OFFSET = "6Q", 0xA8
_IMAGE_OFFSETS = (0x1000, 0x800)  # the converter writes the first, and the library reads the second
_KERNEL_ALIGNMENT = 16
_FIRST_TENSOR_BAR = 4


def read_anec(data: bytes) -> Program:
    file = Span(memoryview(data), "the file")
    header = file.part(0, min(_IMAGE_OFFSETS), "the header")
    size, first_size, count, task_bytes, kernel_bytes, inputs, outputs = header.unpack(_SIZES)
    if len(file) - size not in _IMAGE_OFFSETS:
        raise InputError(
            f"truncated, or not an .ane file: the header gives an image of {size} bytes, "
            f"and the file has {len(file)}"
        )
    image = file.part(len(file) - size, size, "the image")
    if not any(image.data[: min(_IMAGE_OFFSETS)]):  # as after losing exactly 0x800 bytes
        raise InputError("truncated, or not an .ane file: the image opens with no descriptor")
    kernel_offset = task_bytes + -task_bytes % _KERNEL_ALIGNMENT if kernel_bytes else task_bytes
    pages = header.unpack(_PAGES, _PAGES_OFFSET)
    standard = {
        "descriptors": bytes(image.part(0, task_bytes, "the descriptors")),
        "first_size": first_size,
        "task_count": count,
        "kernel": bytes(image.part(kernel_offset, kernel_bytes, "the kernel")),
        "scratch_bytes": PAGE_BYTES * pages[SCRATCH_BAR],
        "buffer_bytes": {
            bar: PAGE_BYTES * pages[bar]
            for bar in range(_FIRST_TENSOR_BAR, BAR_COUNT)
            if pages[bar]
        },
    }
    rest = image.data[kernel_offset + kernel_bytes :]
    if rest[: len(TRAILER_MAGIC)] == TRAILER_MAGIC:
        return Program(**standard, **decode_trailer(Span(rest, "the trailer")))
    if _FIRST_TENSOR_BAR + outputs + inputs > BAR_COUNT:
        raise InputError(f"{inputs} inputs and {outputs} outputs do not fit in {BAR_COUNT} BARs")
    first_input = _FIRST_TENSOR_BAR + outputs
    return Program(
        **standard,
        inputs=tuple(_tensor(header, f"input{i}", first_input + i) for i in range(inputs)),
        outputs=tuple(_tensor(header, f"output{i}", _FIRST_TENSOR_BAR + i) for i in range(outputs)),
    )


def _geometry_offset(bar: int) -> int:
    return _GEOMETRY_OFFSET + bar * struct.calcsize(_GEOMETRY)


def _tensor(header: Span, name: str, bar: int) -> Tensor:
    *shape, plane, row = header.unpack(_GEOMETRY, _geometry_offset(bar))
    return Tensor(name, bar, tuple(shape), (shape[1] * plane, plane, row, 2))


def encode_anec(program: Program) -> bytes:
    """The standard container, with our trailer behind the kernel.

    The trailer counts as part of the image, so that readers which know nothing of it still find
    the image, whether at a fixed offset or from the end of the file.
    """
    image = program.image + encode_trailer(program)
    header = bytearray(_IMAGE_OFFSETS[0])
    sizes = len(image), program.first_size, program.task_count, program.kernel_offset
    counts = len(program.kernel), len(program.inputs), len(program.outputs)
    struct.pack_into("<" + _SIZES, header, 0, *sizes, *counts)
    buffers = {0: len(image), **program.buffer_sizes()}
    pages = (-(-buffers.get(bar, 0) // PAGE_BYTES) for bar in range(BAR_COUNT))
    struct.pack_into("<" + _PAGES, header, _PAGES_OFFSET, *pages)
    for tensor in (*program.inputs, *program.outputs):
        geometry = *tensor.shape, *tensor.strides[1:3]
        struct.pack_into("<" + _GEOMETRY, header, _geometry_offset(tensor.bar), *geometry)
    return bytes(header) + image


def write_anec(program: Program, path: str | PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(encode_anec(program))
