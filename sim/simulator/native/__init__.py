"""A compiler from Amaranth netlists to C. docs/native.md walks through it."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from amaranth.lib import wiring

from ..design.catalogue import Catalogue
from ..design.clocking import no_collection
from ..design.signals import Selection, select
from .emit import Code
from .parts import Elaborated, Remembered, Workshop

__all__ = ["Translation", "translate"]

_HERE = Path(__file__).parent
# In characters. Each file of C costs a run of the compiler, and each can have a core of its own.
_SMALLEST_FILE = 12_000
_USUAL_FILE = 300_000


@no_collection()
def translate(
    component: wiring.Component,
    *,
    remembered: Remembered = lambda key, make: make(),
    compile_soon: Callable[[str], object] = lambda source: None,
) -> "Translation":
    """`compile_soon` gets each of the result's `files` that is new, as early as it is known."""
    return Translation(component, remembered, compile_soon)


class Translation:
    def __init__(
        self, component: wiring.Component, remembered: Remembered, ready: Callable[[str], object]
    ) -> None:
        def coded(unit: Elaborated, code: Code) -> None:
            for source in sorted(_files(unit, code), key=len, reverse=True):
                ready(source)

        self._component = component
        self._top = Elaborated(component, Workshop(remembered, coded))
        self._units = self._top.family()

    @property
    def source(self) -> str:
        """All the C in one file, for the functions of sim/simulator/engines/model.h."""
        return self._joined(self._units)

    @property
    def files(self) -> list[str]:
        """The C of the larger units' blocks."""
        return [source for unit in self._units for source in _files(unit, unit.part.code)]

    @property
    def glue(self) -> str:
        """The C that `files` leave out."""
        return self._joined([unit for unit in self._units if _is_small(unit, unit.part.code)])

    @property
    def ports(self) -> Selection:
        return select(self._component, self._top.fragment, (), reset=self._top.clock.rst)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of_top(self._component, self._top.fragment, self._top.inside)

    @property
    def description(self) -> str:
        """JSON for an `Observer`: each unit's name, the starts of its areas, and its logic."""
        faces, body, entries = {"top": 0}, self._top.part.face_words, []
        for unit in self._units:
            areas = json.dumps({"face": faces[unit.name], "body": body})
            entries.append(f'["{unit.name}",{areas},{unit.part.description}]')
            faces |= {name: body + start for name, start in unit.part.faces.items()}
            body += unit.part.body_words
        return f"[{','.join(entries)}]"

    def _joined(self, with_blocks: list[Elaborated]) -> str:
        names = [unit.name for unit in self._units]
        codes = [unit.part.code for unit in self._units]
        checked = (name for name, code in zip(names, codes, strict=True) if code.checks)
        failures = "".join(f"offsetof(struct design, {name}.failure), " for name in checked)
        lines = [
            *_prelude(),
            *(code.face for code in codes),
            *(code.body for code in codes),
            "struct design {",
            "    struct top_face face;",
            *(f"    struct {name}_body {name};" for name in names),
            "};",
            f"static const size_t failures[] = {{{failures}0}};",
            *(block for unit in with_blocks for block in unit.part.code.blocks),
            *(code.macros for code in codes),
            *(code.glue for code in reversed(codes)),
            (_HERE / "interface.c").read_text(),
        ]
        return "\n".join(lines)


def _prelude() -> list[str]:
    return [(_HERE / name).read_text() for name in ("prelude.h", "vectors.h")]


def _is_small(unit: Elaborated, code: Code) -> bool:
    return sum(map(len, code.blocks)) < (_SMALLEST_FILE if unit.parent else _USUAL_FILE)


def _files(unit: Elaborated, code: Code) -> Iterator[str]:
    faces, size = [code.face, *(child.part.code.face for child in unit.children.values())], 0
    files: dict[int, list[str]] = {}
    for block in () if _is_small(unit, code) else code.blocks:
        files.setdefault(size // _USUAL_FILE, []).append(block)
        size += len(block)
    return ("\n".join([*_prelude(), *faces, code.body, *blocks]) for blocks in files.values())
