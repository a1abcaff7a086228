"""A bare image: descriptors and a kernel with no header, and the layout file that describes it."""

import difflib
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.lib.format import MAGIC_PREFIX

from ...hdl.errors import InputError
from ...hdl.registers import BLOCKS, HEADER, REGISTERS
from ..formats.chain import MAX_TASKS, walk
from ..formats.descriptor import MAX_DESCRIPTOR_BYTES, Descriptor
from ..formats.files import naming, read_file
from ..formats.program import Program
from ..formats.tensor import MAX_MEMORY_BYTES, Tensor
from .reading import Record, Span, parse_json

__all__ = ["Layout", "read_bare"]

MAX_LAYOUT_BYTES = 1 << 20
_KERNEL_ALIGNMENT = 16
_CONFIGURATION_END = 0x20000  # the task manager's registers lie above; no packet aims there
_NUMBERS = (
    *("td_offset", "td_bytes", "td_count", "first_td_bytes"),
    *("kernel_offset", "kernel_bytes", "scratch_bytes", "migrate_from"),
)
_TENSOR_KEYS = ("name", "dir", "bar", "shape", "strides", "dtype", "offset")


class Layout:
    """A layout file: where the parts of an image lie, and which tensor is behind each BAR."""

    def __init__(self, path: str | PathLike[str]) -> None:
        with naming(path):
            record = parse_json(read_file(path, MAX_LAYOUT_BYTES), "the layout")
            _refuse_misspellings(record, (*_NUMBERS, "kernel_file", "tensors"))
            self.numbers = {key: record.get(key, int) for key in _NUMBERS if key in record.members}
            for key, number in self.numbers.items():
                if number < 0 or (key == "migrate_from" and number != 1):
                    raise InputError(f"{key} cannot be {number}")
            record.get("tensors", list)
            self.tensors = [_tensor(item) for item in record.records("tensors")]
            self.kernel: bytes | None = None
            self.kernel_path: Path | None = None
            if (name := record.get("kernel_file", str, None)) is not None:
                if not name.isprintable():
                    raise InputError(f"{name!r} is no file name")
                self.kernel_path = Path(path).parent / name
                with naming(name):
                    self.kernel = read_file(self.kernel_path, MAX_MEMORY_BYTES)
                    if self.kernel.startswith(MAGIC_PREFIX):
                        raise InputError("a kernel is the chip's own stream, not an .npy file")

    def bind(self, program: Program) -> Program:
        """`program` with this layout's tensors, and with its count, scratch and kernel if given."""
        ordered = sorted(self.tensors, key=lambda pair: pair[1].bar)
        return replace(
            program,
            inputs=tuple(tensor for direction, tensor in ordered if direction == "in"),
            outputs=tuple(tensor for direction, tensor in ordered if direction == "out"),
            host=None,
            task_count=self.numbers.get("td_count", program.task_count),
            scratch_bytes=self.numbers.get("scratch_bytes", program.scratch_bytes),
            kernel=program.kernel if self.kernel is None else self.kernel,
        )


def _refuse_misspellings(record: Record, keys: tuple[str, ...]) -> None:
    """Other members are taken for notes, unless they resemble one that counts."""
    for key in record.members.keys() - keys:
        if near := difflib.get_close_matches(key.lower()[:80], keys, n=1, cutoff=0.7):
            raise InputError(f"{record.name} has {key!r}; did you mean {near[0]!r}?")


def _tensor(record: Record) -> tuple[str, Tensor]:
    _refuse_misspellings(record, _TENSOR_KEYS)
    direction, bar = record.get("dir", str), record.get("bar", int)
    if direction not in ("in", "out"):
        raise InputError(f"in {record.name}, 'dir' must be 'in' or 'out', not {direction!r}")
    name, shape = record.get("name", str, f"bar{bar}"), record.sequence("shape", int)
    storage: Any = record.get("dtype", str, "float16"), record.get("offset", int, 0)
    if "strides" in record.members:
        return direction, Tensor(name, bar, shape, record.sequence("strides", int), *storage)
    return direction, Tensor.planar(name, bar, shape, *storage)


def read_bare(data: bytes, layout: Layout | None = None) -> Program:
    """The descriptors and kernel of an image. What the layout leaves out is read off the chain."""
    given = layout.numbers if layout else {}
    file = Span(memoryview(data), "the image")
    start = given.get("td_offset", 0)
    area = bytes(
        file.part(start, given.get("td_bytes", max(len(file) - start, 0)), "the descriptors")
    )
    first_size = given["first_td_bytes"] if "first_td_bytes" in given else _first_size(area)
    count, end = _extent(area, first_size, given.get("td_count"))
    end = given.get("td_bytes", end)
    offset = given.get("kernel_offset", start + end + -end % _KERNEL_ALIGNMENT)
    size = given.get("kernel_bytes", max(len(file) - offset, 0))
    kernel = bytes(file.part(offset, size, "the kernel")) if size else b""
    return Program(descriptors=area[:end], first_size=first_size, task_count=count, kernel=kernel)


def _first_size(area: bytes) -> int:
    """Nothing records the first descriptor's size, so it ends where its packets stop making sense.

    That is at padding or, once the last block is written, at a word that aims past the blocks.
    """
    if len(area) < 4 * HEADER.words:
        raise InputError(f"not a program: {len(area)} bytes are too few for a task descriptor")
    task = Descriptor.decode(area[: min(len(area) & ~3, MAX_DESCRIPTOR_BYTES)])
    end, complete, known = 0, False, set(REGISTERS.values())
    for position, address, words in task.packets():
        word = task.words[position]
        if not word or word % 4 or (address >= _CONFIGURATION_END and complete):
            break
        if not end and address not in known:
            break
        if position + words >= len(task.words):
            if complete:
                break
            raise InputError(f"truncated: the packet at byte {4 * position:#x} runs past the end")
        end, complete = position + 1 + words, complete or address == BLOCKS[-1].address
    if not end:
        raise InputError("not a program: no known container, descriptor or hexdump in UTF-8")
    return 4 * end


def _extent(area: bytes, first_size: int, count: int | None) -> tuple[int, int]:
    """The number of tasks and where they end. Without a link, only a look-alike may follow."""
    found, end = 0, 0
    for offset, task in walk(area, first_size, MAX_TASKS if count is None else count):
        found, end = found + 1, max(end, offset + task.size)
        if count is None and not task["Header.Bars.TBE"]:
            following = area[offset + task.size : offset + 2 * task.size]
            opening = slice(4 * task.header_words, 4 * task.header_words + 4)
            if not any(following[opening]) or following[opening] != task.encode()[opening]:
                break
    return found, end
