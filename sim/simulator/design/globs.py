"""Patterns for the names of signals. A `*` crosses dots, and a match includes what lies below."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase, translate
from heapq import nlargest

from ....hdl.errors import InputError

__all__ = ["Glob", "globs_of", "match", "no_match", "rows_named"]

_SUGGESTIONS = 3
_CANDIDATES = 60  # that difflib ranks: it takes seconds over all of the chip's names


class Glob:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = re.compile(f"{translate(text)}|{translate(text + '.*')}").match
        self.start = re.split(r"[*?[]", text)[0]  # up to its first wildcard

    def may_match_below(self, prefix: str) -> bool:
        return prefix.startswith(self.start) or self.start.startswith(prefix)


def globs_of(texts: Iterable[str]) -> list[Glob]:
    return [Glob(text) for text in ([texts] if isinstance(texts, str) else texts)]


def match(names: Iterable[str], globs: Iterable[str]) -> list[str]:
    """The names that match a glob. One that matches nothing is an error."""
    names = list(names)
    found: set[str] = set()
    for glob in globs_of(globs):
        if not (matches := list(filter(glob.matches, names))):
            raise no_match(glob.text, names)
        found.update(matches)
    return [name for name in names if name in found]


def rows_named(globs: Iterable[Glob], memory: str, depth: int) -> list[int]:
    """The rows of a memory that globs ask for, or ask for a field of.

    Memories are large, so only a glob that spells out a memory's own name takes in its rows.
    """
    own = re.escape(memory.rpartition(".")[2])
    rows: set[int] = set()
    for glob in globs:
        named = re.match(rf"((?:.*[.*])?{own}\*?)(?:\.([\d*?\[][^.]*)(?:\..*)?)?$", glob.text)
        if named and fnmatchcase(memory, named[1]):
            rows.update(row for row in range(depth) if fnmatchcase(str(row), named[2] or "*"))
    return sorted(rows)


def no_match(glob: str, names: Iterable[str]) -> InputError:
    """Suggests signals and modules whose names are like the glob, or end like it."""
    typed = glob.strip("*.")
    scopes = set()
    for name in names:
        while name and name not in scopes:
            scopes.add(name)
            name = name.rpartition(".")[0]
    endings: dict[str, str] = {}
    for name in sorted(scopes, key=lambda name: (len(name), name)):
        endings.setdefault(name, name)
        endings.setdefault(".".join(name.split(".")[-1 - typed.count(".") :]), name)
    pairs = [typed[at : at + 2] for at in range(len(typed) - 1)]

    def likeness(text: str) -> float:
        return sum(map(text.__contains__, pairs)) - abs(len(text) - len(typed)) / 2

    near = get_close_matches(typed, nlargest(_CANDIDATES, endings, key=likeness), _SUGGESTIONS)
    hints = " or ".join(map(repr, dict.fromkeys(endings[text] for text in near)))
    return InputError(f"no signal matches {glob!r}" + f"; did you mean {hints}?" * bool(hints))
