"""What we add to an `.anec`: names, types, logical shapes, host steps and layer names.

     0  8 bytes  the magic string
     8  u32      the version
    12  u32      CRC-32 of everything from offset 24 on
    16  u64      the length of the JSON
    24  JSON     tensors, names and shapes, host steps, states, and the layers with their places

Then come the bytes that the JSON lists: the host's constant arrays, little-endian, its ONNX graphs,
and the constants of further BARs or the whole jobs.
"""

import json
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from ...hdl.errors import InputError
from ..formats.program import Program
from ..formats.split import SplitProgram
from ..formats.tensor import Tensor
from .plans import decode_plan, encode_plan
from .reading import Parts, Record, Span, parse_json

__all__ = [
    "TRAILER_MAGIC",
    "Trailer",
    "decode_trailer",
    "encode_split_trailer",
    "encode_trailer",
]

TRAILER_MAGIC = b"anesim\r\n"
VERSION = 3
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
    parts: list[bytes] = []
    if program.host:
        description["host"], parts = encode_plan(program.host)
    return _encoded(description, [*parts, *program.constants.values(), tail], least)


def encode_split_trailer(program: SplitProgram, jobs: Sequence[bytes]) -> bytes:
    """Each of the `jobs` is a container of its own."""
    host, parts = encode_plan(program.plan, program.between)
    description = {"metadata": dict(program.metadata), "host": host, "jobs": [*map(len, jobs)]}
    return _encoded(description, [*parts, *jobs])


def _encoded(description: dict[str, Any], parts: Iterable[bytes], least: int = 0) -> bytes:
    text = json.dumps(description, separators=(",", ":")).encode().ljust(least)
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"the description is past the limit of {MAX_JSON_BYTES >> 20} MiB")
    body = b"".join([text, *parts])
    return struct.pack("<" + _HEAD, TRAILER_MAGIC, VERSION, zlib.crc32(body), len(text)) + body


class Trailer(NamedTuple):
    version: int
    record: Record
    parts: Parts

    def of_job(self) -> dict[str, Any]:
        """The attributes of a `Program` that it gives."""
        version, record, parts = self
        host = record.get("host", dict, None)
        return {
            "inputs": tuple(map(_tensor, record.records("inputs"))),
            "outputs": tuple(map(_tensor, record.records("outputs"))),
            "layers": record.sequence("layers", str),
            "metadata": record.get("metadata", dict),
            "host": None if host is None else decode_plan(Record(host, "host"), parts, version)[0],
            "constants": {
                item.get("bar", int): bytes(parts.take(item.get("size", int), "a BAR's constants"))
                for item in record.records("bar_constants")
            },
        }

    def of_split(self) -> tuple[dict[str, Any], list[memoryview]]:
        """The attributes of a `SplitProgram` but its jobs, and the container of each of those."""
        version, record, parts = self
        plan, between = decode_plan(Record(record.get("host", dict), "host"), parts, version)
        jobs = [parts.take(size, "a job") for size in record.sequence("jobs", int)]
        return {"plan": plan, "between": between, "metadata": record.get("metadata", dict)}, jobs


def decode_trailer(trailer: Span) -> Trailer:
    _, version, checksum, text_bytes = trailer.unpack(_HEAD)
    if not 1 <= version <= VERSION:
        raise InputError(f"the trailer has version {version}, and this anesim reads 1 to {VERSION}")
    body = Span(trailer.data[struct.calcsize("<" + _HEAD) :], "the trailer")
    if zlib.crc32(body.data) != checksum:
        raise InputError("the trailer is damaged: its checksum is wrong")
    if text_bytes > MAX_JSON_BYTES:
        raise InputError(f"the description is past the limit of {MAX_JSON_BYTES >> 20} MiB")
    record = parse_json(bytes(body.part(0, text_bytes, "its description")), "the trailer")
    return Trailer(version, record, Parts(body, text_bytes))


def _tensor(record: Record) -> Tensor:
    return Tensor(
        record.get("name", str),
        record.get("bar", int),
        record.sequence("shape", int),
        record.sequence("strides", int),
        record.get("dtype", str),
        record.get("offset", int),
    )
