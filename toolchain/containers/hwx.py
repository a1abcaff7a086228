"""`.hwx`, the output of Apple's compiler: 64-bit Mach-O under another magic number."""

from collections.abc import Iterator
from typing import NamedTuple

from ...hdl.errors import InputError
from ..formats.program import KERNEL_BAR, Program
from ..formats.tensor import BAR_COUNT, MAX_MEMORY_BYTES, SCRATCH_BAR, Tensor
from .reading import Span

__all__ = ["MAGIC", "read_hwx"]

MAGIC = (0xBEEFFACE).to_bytes(4, "little")
_ANE_CPU = 0x80
_H13 = 4
_GENERATIONS = {1: "H11", 3: "H12", 5: "H14", 6: "H15", 7: "H16", 9: "H17", 10: "H18"}
_MAX_RECORDS = 4096  # load commands in a file, and sections in a file

_SEGMENT, _THREAD, _OLD_NAME, _NEW_NAME = 0x19, 0x04, 0x06, 0x40  # kinds of load command
_PROGRAM, _TENSOR = 1, 3  # flavours of _THREAD
_INPUT, _OUTPUT = 1, 2
_DTYPES = {2: "int8", 3: "uint8", 5: "float16"}


class _Section(NamedTuple):
    address: int
    size: int
    file_offset: int  # 0 if the file holds no contents


def read_hwx(data: bytes) -> Program:
    file = Span(memoryview(data), "the file")
    sections: list[_Section] = []
    addresses: dict[str, int] = {}
    threads: dict[int, list[Span]] = {_PROGRAM: [], _TENSOR: []}
    for kind, command in _commands(file):
        if kind == _SEGMENT:
            sections += _sections(file, command)
            if len(sections) > _MAX_RECORDS:
                raise InputError(f"more than {_MAX_RECORDS} sections")
        elif kind in (_OLD_NAME, _NEW_NAME):
            # The older record has a 32-bit address, and the name follows it directly.
            name, _, address = command.unpack("III" if kind == _OLD_NAME else "IIQ", 8)
            addresses[command.text(name)] = address
        elif kind == _THREAD:
            threads.get(command.unpack("I", 8)[0], []).append(command)
    if len(threads[_PROGRAM]) != 1:
        raise InputError(f"expected one program record, found {len(threads[_PROGRAM])}")
    bars = threads[_PROGRAM][0].unpack(f"{BAR_COUNT}Q", 0x10)
    first, last_word, count = threads[_PROGRAM][0].unpack("QII", 0x810)
    if first != bars[0]:
        raise InputError("the first task is not at the start of BAR 0")

    behind = {bar: _section_at(sections, at, bar) for bar, at in enumerate(bars) if at or not bar}
    contents = {
        bar: file.part(section.file_offset, section.size, f"the contents of BAR {bar}")
        for bar, section in behind.items()
        if section.file_offset
    }
    if sum(map(len, contents.values())) > MAX_MEMORY_BYTES:  # BARs may share a section
        raise InputError(f"the BARs hold more than the limit of {MAX_MEMORY_BYTES >> 20} MiB")
    bound = [_tensor(record, addresses, bars) for record in threads[_TENSOR]]
    bound.sort(key=lambda pair: pair[1].bar)
    return Program(
        descriptors=bytes(contents.get(0, b"")),
        first_size=4 * (last_word + 1),
        task_count=count,
        kernel=bytes(contents.get(KERNEL_BAR, b"")),
        scratch_bytes=behind[SCRATCH_BAR].size if SCRATCH_BAR in behind else 0,
        inputs=tuple(tensor for direction, tensor in bound if direction == _INPUT),
        outputs=tuple(tensor for direction, tensor in bound if direction == _OUTPUT),
        buffer_bytes={bar: section.size for bar, section in behind.items() if bar > SCRATCH_BAR},
        constants={bar: bytes(data) for bar, data in contents.items() if bar > KERNEL_BAR},
    )


def _commands(file: Span) -> Iterator[tuple[int, Span]]:
    magic, cpu, generation, _, count, size = file.part(0, 32, "its header").unpack("4sIIIII")
    if magic != MAGIC or cpu != _ANE_CPU:
        raise InputError("not a .hwx file: the magic number or CPU type is wrong")
    if generation != _H13:
        name = _GENERATIONS.get(generation, f"unknown subtype {generation}")
        raise InputError(f"compiled for another chip generation ({name}); the M1 is H13")
    if count > _MAX_RECORDS:
        raise InputError(f"{count} load commands is past the limit of {_MAX_RECORDS}")
    commands, offset = file.part(32, size, "the list of load commands"), 0
    for index in range(count):
        kind, size = commands.unpack("II", offset)
        if size < 8:
            raise InputError(f"load command {index} claims a size of {size} bytes")
        yield kind, commands.part(offset, size, f"load command {index}")
        offset += size


def _sections(file: Span, segment: Span) -> list[_Section]:
    address, _, file_offset, file_size, _, _, count = segment.unpack("4QIII", 24)
    file.part(file_offset, file_size, f"segment {segment.text(8, 16)!r}")
    if file_size and not count:
        return [_Section(address, file_size, file_offset)]
    table = segment.part(72, 80 * count, "its section table")
    return [_Section(*table.unpack("QQI", 80 * index + 32)) for index in range(count)]


def _section_at(sections: list[_Section], address: int, bar: int) -> _Section:
    """What is left of a section from `address` on."""
    for section in sorted(sections, key=lambda section: section.size == 0):
        skipped = address - section.address
        if 0 <= skipped < max(section.size, 1):
            file_offset = section.file_offset and section.file_offset + skipped
            return _Section(address, section.size - skipped, file_offset)
    raise InputError(f"BAR {bar} points at {address:#x}, which is in no section")


def _tensor(record: Span, addresses: dict[str, int], bars: tuple[int, ...]) -> tuple[int, Tensor]:
    (direction,) = record.unpack("I", 0x14)
    name_offset, dtype, *shape = record.unpack("6I", 0x20)
    name, alias = record.text(name_offset), record.text(record.unpack("I", 0x7C)[0])
    address = addresses.get(name, addresses.get(alias))
    if not address or address not in bars:
        raise InputError(f"tensor {name!r} is bound to no BAR")
    if direction not in (_INPUT, _OUTPUT):
        raise InputError(f"tensor {name!r} is neither an input nor an output")
    if dtype not in _DTYPES:
        raise InputError(f"tensor {name!r} has element type {dtype}, not fp16, int8 or uint8")
    strides = record.unpack("4Q", 0x50)
    return direction, Tensor(name, bars.index(address), tuple(shape), strides, _DTYPES[dtype])
