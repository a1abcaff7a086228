"""A hash of an elaborated design, for a tenth of the time that its netlist takes."""

import hashlib
import marshal
from collections.abc import Callable
from typing import Any

from amaranth.hdl import Fragment, MemoryData, Shape, Signal

from .internals import Property, Switch, initial_rows

__all__ = ["fingerprint"]

_PLAIN = {int, str, bool, float, bytes, type(None)}
_REMARKS = {"src_loc", "origins", "generated", "attrs"}  # attributes that change no behaviour

# Any other class counts with all its attributes, so a construct that is unknown here is safe.
_CONTENTS: dict[type, Callable[[Any], Any]] = {
    Signal: lambda s: (s.name, len(s), s.shape().signed, s.init, s.reset_less),
    Switch: lambda s: (s.test, *(case[:2] for case in s.cases)),
    Property: lambda p: (p.kind.value, p.test, p.message or p.src_loc),
    MemoryData: lambda m: (Shape.cast(m.shape).width, m.depth, marshal.dumps(initial_rows(m), 2)),
    Shape: lambda s: (s.width, s.signed),
}


def fingerprint(*roots: Any) -> str:
    """It covers fragments, values and plain data, and not the lines of source that made them."""
    tokens: list[Any] = []
    numbers: dict[int, int] = {}  # of the objects seen so far, which tell signals of one name apart

    def visit(items: Any) -> None:
        tokens.append((len(items),))
        for item in items:
            if (kind := type(item)) in _PLAIN:
                tokens.append(item)
            elif (key := id(item)) in numbers:
                tokens.append([numbers[key]])
            elif isinstance(item, list | tuple):
                visit(item)
            elif isinstance(item, dict):
                visit(list(item.items()))
            else:
                numbers[key] = len(numbers)
                tokens.append((kind.__name__,))
                visit(_CONTENTS.get(kind, _attributes)(item))

    visit(roots)
    return hashlib.sha256(marshal.dumps(tokens, 2)).hexdigest()


def _attributes(item: Any) -> list[Any]:
    if isinstance(item, int | str) or not hasattr(item, "__dict__"):
        return [repr(item)]
    found = vars(item)
    if isinstance(item, Fragment):
        found = found | {"subfragments": [each[:2] for each in item.subfragments]}
    return [value for name, value in found.items() if name not in _REMARKS]
