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
    line = linecache.getline(*signal.src_loc) if signal.src_loc else ""
    return line.partition("  # ")[2].strip()


@cache
def member_meaning(owner: type, name: str) -> str:
    """For a port or a signal of a component's class, or a field of a structure's."""
    comments, sentences = _said(owner)
    return comments.get(name) or next((each for each in sentences if f"`{name}`" in each), "")


def field_meaning(shape: Any, path: list[str]) -> str:
    """For a field at any depth of a structure."""
    for key in path[:-1]:
        layout = data.Layout.cast(shape)
        shape = layout[int(key) if isinstance(layout, data.ArrayLayout) else key].shape
    return member_meaning(shape, path[-1]) if isinstance(shape, type) else ""


@cache
def _said(owner: type) -> tuple[dict[str, str], list[str]]:
    """A class's comments on the members that it declares, and its docstring's sentences."""
    comments = dict(re.findall(r'^ +"?(\w+)"?: .*  # (.*)', _body(owner), re.MULTILINE))
    text = " ".join((owner.__dict__.get("__doc__") or "").replace("Ports: ", "").split())
    return comments, re.split(r"(?<=\.) ", text)


def _body(owner: type) -> str:
    """The source of a class. `inspect` would parse its whole module to find it."""
    text = "".join(linecache.getlines(getattr(sys.modules.get(owner.__module__), "__file__", "")))
    found = re.search(rf"^( *)class {re.escape(owner.__name__)}\b.*\n((\1 .*\n|\n)*)", text, re.M)
    return found[2] if found else ""
