"""What the source says about a signal: the comment beside it, or a sentence that names it."""

import linecache
import re
import sys
from functools import cache
from typing import Any

from amaranth.hdl import Signal
from amaranth.lib import data

__all__ = ["field_meaning", "member_meaning", "signal_meaning"]


def signal_meaning(signal: Signal) -> str:
    return _comment(linecache.getline(*signal.src_loc)) if signal.src_loc else ""


@cache
def member_meaning(owner: type, name: str) -> str:
    """For a port or a signal of a component's class, or a field of a structure's."""
    declaration = re.compile(rf"\s+\"?{re.escape(name)}\"?: ")
    comments = (_comment(line) for line in _body(owner) if declaration.match(line))
    sentences = re.split(r"(?<=\.) ", " ".join((owner.__dict__.get("__doc__") or "").split()))
    mentions = (each.removeprefix("Ports: ") for each in sentences if f"`{name}`" in each)
    return next(comments, "") or next(mentions, "")


def field_meaning(shape: Any, path: list[str]) -> str:
    """For a field at any depth of a structure."""
    for key in path[:-1]:
        layout = data.Layout.cast(shape)
        shape = layout[int(key) if isinstance(layout, data.ArrayLayout) else key].shape
    return member_meaning(shape, path[-1]) if isinstance(shape, type) else ""


@cache
def _body(owner: type) -> list[str]:
    """The lines of a class. `inspect` would parse its whole module to find them."""
    text = "".join(linecache.getlines(getattr(sys.modules.get(owner.__module__), "__file__", "")))
    found = re.search(rf"^( *)class {re.escape(owner.__name__)}\b.*\n((\1 .*\n|\n)*)", text, re.M)
    return found[2].splitlines() if found else []


def _comment(line: str) -> str:
    return line.partition("  # ")[2].strip()
