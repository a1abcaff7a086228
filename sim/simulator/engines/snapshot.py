"""All the state of a simulation, and the file that keeps it.

The file is a zip archive, whose checksums find damage. It holds JSON and raw bytes, and no code.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Self

from ....hdl.errors import InputError
from ....toolchain.formats.files import naming, replacing
from .store import CHUNK_BYTES, CHUNKS

__all__ = ["Snapshot"]

_FORMAT = "anesim checkpoint 1"
_MAX_PART_BYTES = 1 << 30
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_NONSENSE = (LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Snapshot:
    """What `Engine.snapshot` gives. Any engine on the same `build` can restore it."""

    build: str  # the engine's name, and a hash of the design as that engine built it
    cycle: int
    state: bytes = field(repr=False)  # registers, memories and inputs, in the engine's own form
    memory: Mapping[int, bytes] = field(repr=False)  # the chunks of the byte store
    host: bytes = field(default=b"", repr=False)  # the state of whatever drives the engine

    def save(self, path: str | PathLike[str]) -> None:
        header = [_FORMAT, self.build, self.cycle, list(self.memory)]
        parts = {"header.json": json.dumps(header).encode(), "state": self.state, "host": self.host}
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in parts.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 1)
            for index, data in self.memory.items():  # mostly weights, which do not compress
                archive.writestr(zipfile.ZipInfo(f"memory/{index}"), data.rstrip(b"\0"))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        with naming(path), open(path, "rb") as file:
            try:
                return cls._read(zipfile.ZipFile(file))
            except (*_DAMAGE, *_NONSENSE, OSError):
                raise InputError("it is damaged, or is no checkpoint") from None

    @classmethod
    def _read(cls, archive: zipfile.ZipFile) -> Self:
        def part(name: str, limit: int = _MAX_PART_BYTES) -> bytes:
            info = archive.getinfo(name)
            if info.file_size > limit or info.compress_type > zipfile.ZIP_DEFLATED:
                raise ValueError(name)
            return archive.read(info)

        kind, build, cycle, chunks = json.loads(part("header.json", CHUNK_BYTES))
        if kind != _FORMAT or not 0 <= cycle < 1 << 62 or not {*chunks} <= {*range(CHUNKS)}:
            raise ValueError(kind)
        memory = {int(index): part(f"memory/{index}", CHUNK_BYTES) for index in chunks}
        return cls(str(build), int(cycle), part("state"), memory, part("host"))
