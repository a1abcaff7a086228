"""Translates each unit on its own, so that a build can keep those that an edit has not changed."""

import json
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from amaranth.hdl import Fragment, Module
from amaranth.lib import wiring

from ....hdl.replicate import Replicated
from ..design.clocking import elaborate
from ..design.fingerprint import fingerprint
from ..design.internals import mark_used
from ..design.signals import arrays, memories, named_signals, ports
from .describe import describe
from .emit import Code, UnitSource
from .lower import lower
from .netlist import Definition, stand_in
from .storage import identifier
from .unit import Face

__all__ = ["Elaborated", "Part", "Remembered", "Workshop"]

Remembered = Callable[[str, Callable[[], str]], str]  # a key's text, made only if it is new


class Part(NamedTuple):
    """A translated unit, as plain data."""

    face: Face
    code: Code
    face_words: int
    body_words: int
    faces: dict[str, int]  # where those of its children start in its body
    description: str  # JSON, for an `Observer`

    @classmethod
    def restored(cls, face: list[Any], code: list[Any], *rest: Any) -> Self:
        return cls(Face(*face), Code(*code), *rest)


class Workshop(NamedTuple):
    remembered: Remembered
    coded: Callable[["Elaborated", Code], None]


class Elaborated:
    """A unit and its translation. It is the unit's platform, and so learns of the units inside.

    The key of a translation covers all that goes into it: the fragment, the names of its signals,
    the number of copies, and the faces of the children.
    """

    def __init__(
        self,
        component: wiring.Component,
        workshop: Workshop,
        array: Replicated | None = None,
        parent: "Elaborated | None" = None,
    ) -> None:
        self._component, self._workshop = component, workshop
        self._array, self.parent = array, parent
        self.name, self._parents = "top", 1
        if parent and array:
            self.name = f"{parent.name}_{len(parent.children)}{identifier(array.name)}"
            self._parents = parent._parents * (parent._array.count if parent._array else 1)
        self.children: dict[Replicated, Elaborated] = {}
        self.fragment, self.clock = elaborate(component, platform=self)

        self.through, part = json.loads(workshop.remembered(self._key(), self._translated))
        if not self.through:  # which is an output that an input reaches in the same cycle
            self.part = Part.restored(*part)

    def replicate(self, array: Replicated) -> Module:
        child = Elaborated(array.factory(), self._workshop, array, self)
        if child.through:
            warnings.warn(
                f"output {child.through} of {type(array.unit).__name__} depends on an input in the "
                "same cycle, so the native engine compiles each copy on its own, which is slow",
                stacklevel=1,
            )
            return array.elaborate(platform=None)
        mark_used(array.unit)
        self.children[array] = child
        return stand_in(array, len(self.children) - 1)

    def family(self) -> list["Elaborated"]:
        """This unit and all those inside it, each before its children."""
        return [self, *(unit for child in self.children.values() for unit in child.family())]

    def inside(self, array: Replicated) -> Fragment:
        """The shared definition of a `Replicated` at any depth; empty if it has none."""
        found = (unit.children.get(array) for unit in self.family())
        return next((unit.fragment for unit in found if unit), Fragment())

    def _key(self) -> str:
        array, fragment, numbers = self._array, self.fragment, list(self.children)
        return fingerprint(
            (self.name, self.parent and self.parent.name, self._parents),
            array and (array.count, sorted(array.shared)),
            [(each.count, child.part.face) for each, child in self.children.items()],
            (fragment, self.clock, list(ports(self._component))),
            [(slot.name, slot.signal) for slot in named_signals(fragment)],
            list(memories(fragment)),
            [(stem, each in numbers and numbers.index(each)) for stem, each in arrays(fragment)],
        )

    def _translated(self) -> str:
        definition = Definition(self._component, self.fragment, self.clock)
        if self._array and (output := definition.combinational_output()):
            return json.dumps([output, None])
        faces = [(array, child.part.face) for array, child in self.children.items()]
        unit = lower(definition, faces, self._array, self.name, self._parents)
        source = UnitSource(unit, self.parent.name if self.parent else None)
        layout, code = source.layout, source.code()
        self._workshop.coded(self, code)
        description = json.dumps(describe(unit, layout), separators=(",", ":"))
        sizes = layout.face_words, layout.body_words, layout.faces
        return json.dumps([None, Part(source.face(), code, *sizes, description)])
