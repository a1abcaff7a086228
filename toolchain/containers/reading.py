"""Bounds-checked access to bytes and type-checked access to JSON, for every reader."""

import json
import struct
from dataclasses import dataclass
from typing import Any

from ...hdl.errors import InputError

__all__ = ["Parts", "Record", "Span", "parse_json"]


@dataclass(frozen=True)
class Span:
    """A named part of a file. Reading past its end is an `InputError`."""

    data: memoryview
    name: str

    def __len__(self) -> int:
        return len(self.data)

    def part(self, offset: int, size: int, name: str) -> "Span":
        if offset < 0 or size < 0 or offset + size > len(self):
            raise InputError(
                f"{self.name} is truncated: it has {len(self)} bytes, "
                f"and {name} would end at {offset + size}"
            )
        return Span(self.data[offset : offset + size], name)

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        layout = "<" + layout
        return struct.unpack(layout, self.part(offset, struct.calcsize(layout), "a field").data)

    def text(self, offset: int, limit: int = 1024) -> str:
        """The string that starts at `offset` and ends at a zero byte."""
        self.part(offset, 1, "a name")
        return (
            bytes(self.data[offset : offset + limit]).partition(b"\0")[0].decode(errors="replace")
        )

    def __bytes__(self) -> bytes:
        return bytes(self.data)


class Parts:
    """The bytes of a `span` from `offset` on, part after part."""

    def __init__(self, span: Span, offset: int) -> None:
        self._span, self._offset = span, offset

    def take(self, size: int, name: str) -> memoryview:
        self._offset += size
        return self._span.part(self._offset - size, size, name).data


_KINDS = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_REQUIRED: Any = object()


class Record:
    """A JSON object whose members are fetched with the type that they must have."""

    def __init__(self, value: Any, name: str) -> None:
        if not isinstance(value, dict):
            raise InputError(f"{name} must be an object")
        self.members: dict[str, Any] = value
        self.name = name

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        if key not in self.members:
            if default is _REQUIRED:
                raise InputError(f"{self.name} lacks {key!r}")
            return default
        return self._checked(self.members[key], kind, repr(key))

    def sequence(self, key: str, kind: type, default: Any = _REQUIRED) -> tuple[Any, ...]:
        items = self.get(key, list, default)
        return tuple(self._checked(item, kind, f"each of {key!r}") for item in items)

    def records(self, key: str) -> list["Record"]:
        items = self.get(key, list, [])
        return [Record(item, f"{key}[{index}]") for index, item in enumerate(items)]

    def _checked(self, value: Any, kind: type, what: str) -> Any:
        if type(value) is not kind:
            raise InputError(f"in {self.name}, {what} must be {_KINDS[kind]}, not {value!r:.40}")
        if isinstance(value, int) and abs(value) >= 1 << 64:
            raise InputError(f"in {self.name}, {what} is too large")
        return value


def parse_json(data: bytes, name: str) -> Record:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON: {error}") from None
    return Record(value, name)
