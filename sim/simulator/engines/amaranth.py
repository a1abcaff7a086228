"""The engine that needs nothing installed: Amaranth's Python simulator."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from typing import Any

from amaranth.hdl import Value

from ....hdl.errors import InputError
from ..design.catalogue import Entry
from ..design.clocking import no_collection
from ..design.internals import memory_data
from ..design.signals import Copies, Slot, arrays, memories, named_signals, select
from .base import Engine, Factory, RtlAssertionError, Stretch
from .kernel import Compiled, Kernel
from .store import LINE_BYTES

__all__ = ["AmaranthEngine"]


class AmaranthEngine(Engine):
    """With `sharing`, the copies in a `Replicated` have one definition, as on the other engines."""

    name = "amaranth"

    @no_collection()
    def __init__(
        self, factory: Factory, watch: Iterable[str] = (), *, sharing: bool = False
    ) -> None:
        self._top = top = Compiled(factory(), sharing=sharing)
        units = top.all_units()
        inside = (lambda array: units[array].fragment) if sharing else None
        selection = select(top.component, top.fragment, watch, reset=top.domain.rst, inside=inside)
        super().__init__(factory, selection.probes, selection.inputs())
        self._slots = selection.slots
        self._kernel = Kernel(top)
        self._readers = [(self._reader(slot), (1 << len(slot.signal)) - 1) for slot in self._slots]
        self._find = cache(partial(_find, top))
        self._cycle = 0

    @property
    def cycle(self) -> int:
        return self._cycle

    def _set_cycle(self, cycle: int) -> None:
        self._cycle = cycle

    def _reader(self, slot: Slot) -> Callable[[], int]:
        if slot.row is None:
            return self._kernel.reader(slot.signal, slot.copies)
        memory, row = slot.row
        return partial(self._kernel.get, Value.cast(memory_data(memory)[row]), slot.copies)

    def _peek(self, slot: int) -> int:
        self._settle()
        read, mask = self._readers[slot]
        return read() & mask

    def _poke(self, slot: int, bits: int) -> None:
        self._kernel.set(self._slots[slot].signal, bits)

    def _deposit(self, entry: Entry, bits: int) -> None:
        self._settle()
        whole, copies = self._find(entry.whole)
        self._kernel.set(whole[entry.probe.lsb :][: entry.width], bits, copies)

    def _force_wire(self, entry: Entry, bits: int | None) -> None:
        probe = entry.probe
        placed = None if bits is None else bits << probe.lsb
        self._kernel.pin(*self._find(entry.whole), probe.mask, placed)

    def _build_hash(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return self._top.digest()

    def _save_state(self) -> bytes:
        self._settle()
        return json.dumps(_each(hex, self._kernel.save())).encode()

    def _load_state(self, state: bytes) -> None:
        try:
            self._kernel.load(_each(partial(int, base=16), json.loads(state)))
        except (TypeError, ValueError):
            raise InputError("the checkpoint is damaged") from None

    def _run(self, stretch: Stretch) -> bool:
        end, until, gate, recording = stretch
        while until is None or not until.holds(self._peek):
            if self._cycle == end or (gate is not None and gate.holds(self._peek)):
                return False
            if recording.audience:
                self._settle()
                readers = ((slot, *self._readers[slot]) for slot in recording.slots)
                changes = {self._cycle: [(slot, read() & mask) for slot, read, mask in readers]}
                recording.record(range(self._cycle, self._cycle + 1), changes.copy)
            line = self._serve_store() if self._has_store else None
            self._checked(self._kernel.tick)
            self._cycle += 1
            if line is not None:
                self.set("store_read_data", int.from_bytes(line, "little"))
        return True

    def _serve_store(self) -> bytes | None:
        if self.get("store_write"):
            line, data, strobe = (self.get(f"store_write_{x}") for x in ("line", "data", "strobe"))
            self.memory.write_masked(line * LINE_BYTES, LINE_BYTES, data, strobe)
        if self.get("store_read"):
            return self.memory.read(self.get("store_read_line") * LINE_BYTES, LINE_BYTES)
        return None

    def _settle(self) -> None:
        self._checked(self._kernel.settle)

    def _checked(self, step: Callable[[], None]) -> None:
        try:
            step()
        except AssertionError as error:
            raise RtlAssertionError(f"cycle {self._cycle}: {error}") from None

    def _release(self) -> None:
        del self._kernel


def _each(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """Python refuses to write very wide integers in decimal, so JSON gets them as text."""
    return [list(map(convert, v)) if isinstance(v, list) else convert(v) for v in values]


def _find(top: Compiled, name: str) -> tuple[Value, Copies]:
    """A signal or a row of a memory, and the way to its copy."""
    unit, copies, name = _locate(top, (), name)
    for slot in named_signals(unit.fragment):
        if slot.name == name:
            return slot.signal, copies
    memory, _, row = name.rpartition(".")
    return Value.cast(dict(memories(unit.fragment))[memory][int(row)]), copies


def _locate(unit: Compiled, copies: Copies, name: str) -> tuple[Compiled, Copies, str]:
    """The definition that a name lies in, the way to its copy, and the name there."""
    for stem, array in arrays(unit.fragment):
        if found := re.fullmatch(rf"{re.escape(stem)}(\d+)\.(.*)", name):
            return _locate(unit.units[array], (*copies, (array, int(found[1]))), found[2])
    return unit, copies, name
