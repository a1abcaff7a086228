"""What we add to an `.anec`: names, types, logical shapes, host steps and layer names.

A magic string, a version, a checksum and a length; then JSON; then the host's constant arrays;
then the constants of further BARs.
"""

import json
import math
import struct
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from ..formats.host import Cursor, HostPlan, HostStep, Port, State
from ..formats.program import Program
from ..formats.tensor import Tensor
from .reading import Record, Span, parse_json

__all__ = ["TRAILER_MAGIC", "decode_trailer", "encode_trailer"]

TRAILER_MAGIC = b"anesim\r\n"
VERSION = 2
MAX_JSON_BYTES = 64 << 20
_HEAD = "8sIIQ"  # magic, version, CRC-32 of all that follows the head, bytes of JSON


def encode_trailer(program: Program, *, least: int = 0, tail: bytes = b"") -> bytes:
    """Spaces bring the JSON to `least` bytes. `tail` is checksummed, and otherwise ignored."""
    description: dict[str, Any] = {
        "inputs": [asdict(tensor) for tensor in program.inputs],
        "outputs": [asdict(tensor) for tensor in program.outputs],
        "layers": program.layers,
        "metadata": dict(program.metadata),
        "bar_constants": [{"bar": b, "size": len(data)} for b, data in program.constants.items()],
    }
    constants = program.host.constants if program.host else {}
    if program.host:
        description["host"] = {
            **{
                part: [asdict(item) for item in getattr(program.host, part)]
                for part in ("inputs", "outputs", "before", "after", "states", "cursors")
            },
            "constants": [asdict(Port(n, a.shape, a.dtype.name)) for n, a in constants.items()],
        }
    text = json.dumps(description, separators=(",", ":")).encode().ljust(least)
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"the description is past the limit of {MAX_JSON_BYTES >> 20} MiB")
    arrays = (a.astype(a.dtype.newbyteorder("<")).tobytes() for a in constants.values())
    body = b"".join([text, *arrays, *program.constants.values(), tail])
    return struct.pack("<" + _HEAD, TRAILER_MAGIC, VERSION, zlib.crc32(body), len(text)) + body


def decode_trailer(trailer: Span) -> tuple[int, dict[str, Any]]:
    """The trailer's version, and the attributes of a `Program` that it gives."""
    _, version, checksum, text_bytes = trailer.unpack(_HEAD)
    if not 1 <= version <= VERSION:
        raise InputError(f"the trailer has version {version}, and this anesim reads 1 to {VERSION}")
    body = Span(trailer.data[struct.calcsize("<" + _HEAD) :], "the trailer")
    if zlib.crc32(body.data) != checksum:
        raise InputError("the trailer is damaged: its checksum is wrong")
    if text_bytes > MAX_JSON_BYTES:
        raise InputError(f"the description is past the limit of {MAX_JSON_BYTES >> 20} MiB")
    record = parse_json(bytes(body.part(0, text_bytes, "its description")), "the trailer")
    host = record.get("host", dict, None)
    arrays = _Arrays(body, text_bytes)
    return version, {
        "inputs": tuple(map(_tensor, record.records("inputs"))),
        "outputs": tuple(map(_tensor, record.records("outputs"))),
        "layers": record.sequence("layers", str),
        "metadata": record.get("metadata", dict),
        "host": None if host is None else _host_plan(Record(host, "host"), arrays),
        "constants": {
            item.get("bar", int): bytes(arrays.take(item.get("size", int), "a BAR's constants"))
            for item in record.records("bar_constants")
        },
    }


class _Arrays:
    """The bytes behind the JSON, in order."""

    def __init__(self, body: Span, offset: int) -> None:
        self._body, self._offset = body, offset

    def take(self, size: int, name: str) -> memoryview:
        self._offset += size
        return self._body.part(self._offset - size, size, name).data


def _tensor(record: Record) -> Tensor:
    return Tensor(
        record.get("name", str),
        record.get("bar", int),
        record.sequence("shape", int),
        record.sequence("strides", int),
        record.get("dtype", str),
        record.get("offset", int),
    )


def _port(record: Record) -> Port:
    return Port(record.get("name", str), record.sequence("shape", int), record.get("dtype", str))


def _step(record: Record) -> HostStep:
    return HostStep(
        record.get("operation", str),
        record.sequence("inputs", str),
        record.get("output", str),
        record.get("options", dict),
    )


def _state(record: Record) -> State:
    return State(
        record.get("name", str),
        record.sequence("shape", int),
        record.get("bar", int),
        record.get("offset", int),
        record.sequence("strides", int),
    )


def _cursor(record: Record) -> Cursor:
    return Cursor(
        record.get("bar", int),
        record.get("state_bar", int),
        record.get("array", str),
        record.get("stride", int),
        record.get("limit", int),
    )


def _host_plan(record: Record, arrays: _Arrays) -> HostPlan:
    constants = {}
    for port in map(_port, record.records("constants")):
        dtype = np.dtype(port.dtype).newbyteorder("<")
        contents = arrays.take(math.prod(port.shape) * dtype.itemsize, repr(port.name))
        constants[port.name] = np.frombuffer(contents, dtype).reshape(port.shape)
    return HostPlan(
        tuple(map(_port, record.records("inputs"))),
        tuple(map(_port, record.records("outputs"))),
        tuple(map(_step, record.records("before"))),
        tuple(map(_step, record.records("after"))),
        constants,
        tuple(map(_state, record.records("states"))),
        tuple(map(_cursor, record.records("cursors"))),
    )
