"""What a design declares about a signal: its `Doc`, or else a docstring that speaks of it."""

import re
from functools import cache
from typing import Any

from amaranth.lib import data

from ....hdl.doc import undocumented
from .probes import meanings
from .signals import Slot

__all__ = ["describe"]

_HANDSHAKE = {"valid": "the stream offers its payload", "ready": "the stream's sink can take it"}


def describe(slot: Slot) -> dict[str, str]:
    """The meaning of a signal, under the empty name, and of each of its fields."""
    said = meanings(slot.signal)
    path = slot.local.split(".")
    if not said[""] and len(path) > 1:
        said[""] = _HANDSHAKE.get(path[-1], "")
    if not said[""] and slot.owner:
        members = (".".join(path[:length]) for length in range(len(path), 0, -1))
        said[""] = next(filter(None, (_sentence(slot.owner, each) for each in members)), "")
    if slot.shape is not None:
        said |= {name: _of_type(slot.shape, name) for name, text in said.items() if not text}
    return said


def _of_type(shape: Any, field: str) -> str:
    """The first sentence about a field's class, or the one in which its structure names it."""
    parent, key = None, ""
    for key in field.split(".")[1:]:
        parent, layout = undocumented(shape), data.Layout.cast(shape)
        shape = layout[int(key) if isinstance(layout, data.ArrayLayout) else key].shape
    if isinstance(parent, type) and (sentence := _sentence(parent, key)):
        return sentence
    shape = undocumented(shape)
    return _sentences(shape)[0] if isinstance(shape, type) else ""


def _sentence(owner: type, name: str) -> str:
    return next((each for each in _sentences(owner) if f"`{name}`" in each), "")


@cache
def _sentences(owner: type) -> list[str]:
    text = " ".join((owner.__dict__.get("__doc__") or "").replace("Ports: ", "").split())
    return re.split(r"(?<=\.) ", text)
