"""`.ane` and `.anec`, the container of the Linux driver's library: a header, then an image.

A program of several jobs, or of none, has a header of no tasks, which a driver refuses. Its image
is a trailer that holds a container for each job.
"""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike

from ...hdl.config import PAGE_BYTES
from ...hdl.errors import InputError
from ..analysis.review import Review
from ..formats.files import replacing
from ..formats.program import Program
from ..formats.split import AnyProgram, SplitProgram
from ..formats.tensor import BAR_COUNT, SCRATCH_BAR
from .early_chain import SHIFT, early_chain
from .migration import from_version_1
from .ports import FIRST_TENSOR_BAR, Entry, find_ports
from .reading import Span
from .trailer import TRAILER_MAGIC, decode_trailer, encode_split_trailer, encode_trailer

__all__ = ["encode_anec", "is_ours", "read_anec", "write_anec"]

# Image size, first descriptor's size, descriptor count, descriptor bytes, kernel bytes, inputs,
# outputs. Then each BAR's size in pages, then each BAR's N, C, H, W, plane stride and row stride.
_SIZES = "QIIQQII"
_PAGES, _PAGES_OFFSET = f"{BAR_COUNT}I", 0x28
_GEOMETRY, _GEOMETRY_OFFSET = "6Q", 0xA8
_IMAGE_OFFSETS = (0x1000, 0x800)  # the converter writes the first, and the library reads the second
_KERNEL_ALIGNMENT = 16


Bind = Callable[[Program], Program]


def is_ours(data: bytes) -> bool:
    """Whether `write_anec` wrote it, as far as a whole file tells."""
    size = int.from_bytes(data[:8], "little")
    return len(data) - size == _IMAGE_OFFSETS[0] and TRAILER_MAGIC in data


def read_anec(data: bytes, bind: Bind | None = None) -> AnyProgram:
    """`bind` applies a layout. It comes ahead of any migration, which its kernel needs too."""
    header, image = _header_and_image(memoryview(data))
    if image.data[: len(TRAILER_MAGIC)] != TRAILER_MAGIC:
        return _read_job(header, image, bind or (lambda program: program))
    if bind:
        raise InputError("a layout describes one job, and this program has several or none")
    described, files = decode_trailer(image).of_split()
    jobs = (_read_job(*_header_and_image(file), lambda program: program) for file in files)
    return SplitProgram(jobs=tuple(jobs), **described)


def _header_and_image(data: memoryview) -> tuple[Span, Span]:
    """The header's span reaches up to the image."""
    file = Span(data, "the file")
    size, *_ = file.part(0, min(_IMAGE_OFFSETS), "the header").unpack(_SIZES)
    if len(file) - size not in _IMAGE_OFFSETS:
        raise InputError(
            f"truncated, or not an .ane file: the header gives an image of {size} bytes, "
            f"and the file has {len(file)}"
        )
    image = file.part(len(file) - size, size, "the image")
    if not any(image.data[: min(_IMAGE_OFFSETS)]):  # as after losing exactly 0x800 bytes
        raise InputError("truncated, or not an .ane file: the image opens with no descriptor")
    return file.part(0, len(file) - size, "the header"), image


def _read_job(header: Span, image: Span, bind: Bind) -> Program:
    _, first_size, count, task_bytes, kernel_bytes, inputs, outputs = header.unpack(_SIZES)
    kernel_offset = task_bytes + -task_bytes % _KERNEL_ALIGNMENT if kernel_bytes else task_bytes
    pages = header.unpack(_PAGES, _PAGES_OFFSET)
    standard = {
        "descriptors": bytes(image.part(0, task_bytes, "the descriptors")),
        "first_size": first_size,
        "task_count": count,
        "kernel": bytes(image.part(kernel_offset, kernel_bytes, "the kernel")),
        "scratch_bytes": PAGE_BYTES * pages[SCRATCH_BAR],
        "buffer_bytes": {
            bar: PAGE_BYTES * pages[bar] for bar in range(FIRST_TENSOR_BAR, BAR_COUNT) if pages[bar]
        },
    }
    rest = image.data[kernel_offset + kernel_bytes :]
    if rest[SHIFT:][: len(TRAILER_MAGIC)] == TRAILER_MAGIC and len(header) == SHIFT:
        raise InputError(f"truncated: the last {SHIFT} bytes are missing")
    if rest[: len(TRAILER_MAGIC)] == TRAILER_MAGIC:
        trailer = decode_trailer(Span(rest, "the trailer"))
        program = bind(Program(**standard, **trailer.of_job()))
        return from_version_1(program) if trailer.version == 1 else program
    program = Program(**standard)
    entries = [_entry(header, bar, PAGE_BYTES * pages[bar]) for bar in range(BAR_COUNT)]
    ports = find_ports(entries, inputs, outputs, Review(program).tasks)
    return bind(replace(program, **ports._asdict()))


def _geometry_offset(bar: int) -> int:
    return _GEOMETRY_OFFSET + bar * struct.calcsize(_GEOMETRY)


def _entry(header: Span, bar: int, size: int) -> Entry:
    *shape, plane, row = header.unpack(_GEOMETRY, _geometry_offset(bar))
    return Entry(size, tuple(shape), plane, row)


def encode_anec(program: AnyProgram) -> bytes:
    if isinstance(program, Program):
        return _encode_job(program)
    image = encode_split_trailer(program, [_encode_job(job) for job in program.jobs])
    header = bytearray(_IMAGE_OFFSETS[0])
    struct.pack_into("<Q", header, 0, len(image))
    struct.pack_into("<I", header, _PAGES_OFFSET, -(-len(image) // PAGE_BYTES))
    return bytes(header) + image


def _encode_job(program: Program) -> bytes:
    """The standard container, with our trailer behind the kernel.

    The trailer counts as part of the image, so that readers which know nothing of it still find
    the image, whether at a fixed offset or from the end of the file.
    """
    image = program.image
    trailer = partial(encode_trailer, program, least=SHIFT)  # so that no reader misses the kernel
    first, others = early_chain(program, len(image) + len(trailer()))
    image += trailer(tail=others)
    header = bytearray(bytes(_IMAGE_OFFSETS[1]) + first.ljust(SHIFT, b"\0"))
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


def write_anec(program: AnyProgram, path: str | PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(encode_anec(program))
