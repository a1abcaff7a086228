"""The engine that needs nothing installed: Amaranth's Python simulator."""

from collections.abc import Iterable
from functools import cached_property

from amaranth.hdl import Fragment, Signal, Value
from amaranth.hdl._mem import MemoryInstance
from amaranth.sim import Simulator

from ...hdl.config import LINE_BYTES
from ..harness.catalogue import Entry
from ..harness.design import elaborate
from ..harness.signals import memories, named_signals, select
from .base import Engine, Factory, RtlAssertionError, Stretch

__all__ = ["AmaranthEngine"]


class AmaranthEngine(Engine):
    name = "amaranth"

    def __init__(self, factory: Factory, watch: Iterable[str] = ()) -> None:
        component = factory()
        fragment, domain = elaborate(component, platform=None)
        selection = select(component, fragment, watch, reset=domain.rst)
        super().__init__(factory, selection.probes, selection.inputs())
        self._fragment = fragment
        self._signals = [slot.signal for slot in selection.slots]
        self._clock = domain.clk
        _spare_read_ports(fragment)
        # The public interface wants to own the caller as a coroutine; the kernel can be stepped.
        self._kernel = Simulator(fragment)._engine
        self._settled = False
        self._cycle = 0

    @property
    def cycle(self) -> int:
        return self._cycle

    def _peek(self, slot: int) -> int:
        self._settle()
        signal = self._signals[slot]
        return self._kernel.get_value(signal) & ((1 << len(signal)) - 1)

    def _poke(self, slot: int, bits: int) -> None:
        self._drive(self._signals[slot], bits)

    @cached_property
    def _named(self) -> dict[str, Signal]:
        return {slot.name: slot.signal for slot in named_signals(self._fragment)}

    def _deposit(self, entry: Entry, row: int | None, bits: int) -> None:
        self._settle()
        if row is None:
            self._drive(self._named[entry.whole][entry.probe.lsb :][: entry.width], bits)
        else:
            self._drive(Value.cast(dict(memories(self._fragment))[entry.whole][row]), bits)

    def _drive(self, signal: Value, bits: int) -> None:
        self._kernel.set_value(signal, bits)
        self._settled = False

    def _run(self, stretch: Stretch) -> bool:
        end, until, bits, gate, recording = stretch
        gate_bits = None if gate is None else self._peek(gate)
        while until is None or self._peek(until.slot) & until.mask != bits:
            if self._cycle == end or (gate is not None and self._peek(gate) != gate_bits):
                return False
            changes = [(slot, self._peek(slot)) for slot in recording.slots]
            recording.record(range(self._cycle, self._cycle + 1), {self._cycle: changes})
            line = self._serve_store() if self._has_store else None
            self._tick()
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

    def _tick(self) -> None:
        self._settle()
        self._drive(self._clock, 1)
        self._settle()
        self._drive(self._clock, 0)
        self._cycle += 1

    def _settle(self) -> None:
        if not self._settled:
            try:
                self._kernel.step_design()
            except AssertionError as error:
                raise RtlAssertionError(f"cycle {self._cycle}: {error}") from None
            self._settled = True

    def _release(self) -> None:
        del self._kernel


def _spare_read_ports(fragment: Fragment) -> None:
    """The simulator resets a memory's read register, but the netlist and the Verilog do not."""
    if isinstance(fragment, MemoryInstance):
        for port in fragment._read_ports:
            for signal in port._data._lhs_signals():
                signal._reset_less = True
    for child, _, _ in fragment.subfragments:
        _spare_read_ports(child)
