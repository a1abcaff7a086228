"""The engine that needs nothing installed: Amaranth's Python simulator."""

import re
from collections.abc import Callable, Iterable

from amaranth.hdl import Value

from ....hdl.config import LINE_BYTES
from ..design.catalogue import Entry
from ..design.clocking import no_collection
from ..design.signals import Copies, arrays, memories, named_signals, select
from .base import Engine, Factory, RtlAssertionError, Stretch
from .kernel import Compiled, Kernel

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
        self._cycle = 0

    @property
    def cycle(self) -> int:
        return self._cycle

    def _peek(self, slot: int) -> int:
        self._settle()
        _, signal, copies, *_ = self._slots[slot]
        return self._kernel.get(signal, copies) & ((1 << len(signal)) - 1)

    def _poke(self, slot: int, bits: int) -> None:
        self._kernel.set(self._slots[slot].signal, bits)

    def _deposit(self, entry: Entry, row: int | None, bits: int) -> None:
        self._settle()
        unit, copies, name = _locate(self._top, (), entry.whole)
        if row is None:
            signal = next(slot.signal for slot in named_signals(unit.fragment) if slot.name == name)
            target = signal[entry.probe.lsb :][: entry.width]
        else:
            target = Value.cast(dict(memories(unit.fragment))[name][row])
        self._kernel.set(target, bits, copies)

    def _run(self, stretch: Stretch) -> bool:
        end, until, bits, gate, recording = stretch
        gate_bits = None if gate is None else self._peek(gate)
        while until is None or self._peek(until.slot) & until.mask != bits:
            if self._cycle == end or (gate is not None and self._peek(gate) != gate_bits):
                return False
            changes = [(slot, self._peek(slot)) for slot in recording.slots]
            recording.record(range(self._cycle, self._cycle + 1), {self._cycle: changes})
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


def _locate(unit: Compiled, copies: Copies, name: str) -> tuple[Compiled, Copies, str]:
    """The definition that a name lies in, the way to its copy, and the name there."""
    for stem, array in arrays(unit.fragment):
        if found := re.fullmatch(rf"{re.escape(stem)}(\d+)\.(.*)", name):
            return _locate(unit.units[array], (*copies, (array, int(found[1]))), found[2])
    return unit, copies, name
