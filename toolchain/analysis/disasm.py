"""The disassembler: every word of a program by name, and what is unknown marked as such."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from ...hdl.registers import FIELDS, HEADER, REGISTERS, Evidence, Field
from ..formats.descriptor import Descriptor
from ..formats.host import Steps
from ..formats.program import Program
from ..formats.split import AnyProgram, host_steps

__all__ = ["disassemble", "format_value", "listing"]

_NAMES = {address: name for name, address in REGISTERS.items()}
_FIELDS_AT: dict[int, list[Field]] = defaultdict(list)
for _field in FIELDS.values():
    _FIELDS_AT[_field.address].append(_field)
_UNDERSTOOD = {
    address: sum(f.mask for f in _FIELDS_AT[address] if f.evidence is not Evidence.UNKNOWN)
    for address in _NAMES
}


def format_value(field: Field, value: int) -> str:
    if field.values is not None:
        names = {member.value: member.name for member in field.values}
        return f"{value}({names.get(value, 'unknown')})"
    if field.floating:
        number = np.frombuffer(struct.pack("<I", value), f"<f{field.width // 8}")[0]
        return f"{value:#x}({number!s})"
    return f"{value:#x}" if value > 9 and (field.aligned or field.width > 17) else str(value)


def _word(offset: int, address: int, value: int, *, header: bool = False) -> dict[str, Any]:
    name = _NAMES.get(address) if header == (address in HEADER.addresses.values()) else None
    fields = _FIELDS_AT[address] if name else []
    return {
        "offset": offset,
        "address": None if header else address,
        "register": name,
        "value": value,
        "fields": {field.name: field.extract(value) for field in fields},
        "unknown_bits": value & ~_UNDERSTOOD[address] if name else value,
    }


def _task(offset: int, task: Descriptor) -> dict[str, Any]:
    words = task.words
    return {
        "offset": offset,
        "bytes": task.size,
        "header": [
            _word(4 * index, HEADER.address + 4 * index, words[index], header=True)
            for index in range(task.header_words)
        ],
        "packets": [
            {
                "offset": 4 * position,
                "value": words[position],
                "address": address,
                "words": count,
                "writes": [
                    _word(4 * (position + 1 + index), address + 4 * index, value)
                    for index, value in enumerate(words[position + 1 : position + 1 + count])
                ],
            }
            for position, address, count in task.packets()
        ],
    }


def _summary(program: Program) -> dict[str, Any]:
    return {
        "task_count": program.task_count,
        "kernel_bytes": len(program.kernel),
        "scratch_bytes": program.scratch_bytes,
        "inputs": [asdict(tensor) for tensor in program.inputs],
        "outputs": [asdict(tensor) for tensor in program.outputs],
        "host_steps": [str(step) for step in host_steps(program)],
    }


def _tasks(program: Program, first: int) -> Iterator[dict[str, Any]]:
    for index, (offset, task) in enumerate(program.walk()):
        layer = program.layers[index] if program.layers else None
        yield {"index": first + index, "layer": layer, **_task(offset, task)}


def disassemble(program: AnyProgram) -> dict[str, Any]:
    """The program as JSON values. Offsets of words count from the start of their descriptor.

    Several jobs, or none, come as `segments`, between the host's.
    """
    if isinstance(program, Program):
        return {**_summary(program), "tasks": list(_tasks(program, 0))}
    segments = [
        {"on": "host", "host_steps": [*map(str, part)]}
        if isinstance(part, tuple)
        else {"on": "chip", **_summary(part), "tasks": list(_tasks(part, first))}
        for first, part in _numbered(program)
    ]
    return {"task_count": program.task_count, "segments": segments}


def listing(program: AnyProgram) -> Iterator[str]:
    """The program as lines of text, one for each word."""
    if isinstance(program, Program):
        yield from _job_listing(program, 0)
        return
    yield f"jobs: {len(program.jobs)}"
    for first, part in _numbered(program):
        yield from [""] * bool(part)
        if isinstance(part, tuple):
            yield from (f"host step {str(step)!r}" for step in part)
        else:
            yield from _job_listing(part, first)


def _numbered(program: AnyProgram) -> Iterator[tuple[int, Steps | Program]]:
    """Each segment, with the number of tasks ahead of it."""
    first = 0
    for segment in program.segments:
        yield first, segment
        first += 0 if isinstance(segment, tuple) else segment.task_count


def _job_listing(program: Program, first: int) -> Iterator[str]:
    summary = _summary(program)
    yield f"tasks: {program.task_count}"
    yield f"kernel: {len(program.kernel)} bytes; scratch: {program.scratch_bytes} bytes"
    for direction, tensors in (("input", program.inputs), ("output", program.outputs)):
        for t in tensors:
            place = f"BAR {t.bar}" + (f" + {t.offset:#x}" if t.offset else "")
            yield f"{direction} {t.name}: {t.dtype} {t.shape}, strides {t.strides}, at {place}"
    for step in summary["host_steps"]:
        yield f"host step {step!r}"
    for task in _tasks(program, first):
        layer = f", layer {task['layer']!r}" if task["layer"] else ""
        yield ""
        yield f"task {task['index']} at {task['offset']:#x}, {task['bytes']} bytes{layer}"
        yield from map(_line, task["header"])
        for packet in task["packets"]:
            short = packet["words"] - len(packet["writes"])
            yield (
                f"  {packet['offset']:03x}  {packet['value']:08x}  "
                f"packet: {packet['words']} words to {packet['address']:#07x}"
                + (f"; unknown bits {packet['value'] % 4:#x}" if packet["value"] % 4 else "")
                + (f"; overruns the descriptor by {short} words" if short else "")
            )
            yield from map(_line, packet["writes"])


def _line(word: dict[str, Any]) -> str:
    start, name = f"  {word['offset']:03x}  {word['value']:08x}    ", word["register"]
    if name is None:
        return f"{start}unknown register {word['address']:#07x}"
    parts = [
        f"{field.name}={format_value(field, field.extract(word['value']))}"
        for field in _FIELDS_AT[REGISTERS[name]]
        if field.evidence is not Evidence.UNKNOWN
    ]
    if word["unknown_bits"]:
        parts.append(f"unknown bits {word['unknown_bits']:#x}")
    return f"{start}{name:<34} {' '.join(parts)}".rstrip()
