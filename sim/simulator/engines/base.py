"""What every RTL engine offers to the driver and to benches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from difflib import get_close_matches
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar, NamedTuple, Self

from amaranth.lib import wiring

from ....hdl.errors import InputError
from ..design.catalogue import Catalogue, Entry
from ..design.globs import match
from ..design.signals import Probe
from ..waves.vcd import MAX_VCD_BYTES, VcdWriter
from .recording import Listener, Recording
from .store import STORE_PORTS, ByteStore

__all__ = ["Engine", "Factory", "RtlAssertionError", "Stretch", "While"]

Factory = Callable[[], wiring.Component]


class While(NamedTuple):
    """A window for a trace: the first stretch of cycles in which a signal is among some values."""

    name: str
    values: range


class Stretch(NamedTuple):
    """Cycles that are all run in the same way."""

    stop: int  # the cycle after them
    until: Probe | None  # they end early when its bits equal `bits`
    bits: int
    gate: int | None  # a slot; they end early when it changes
    recording: Recording


class RtlAssertionError(AssertionError):
    """An `Assert` statement in the design did not hold."""


class Engine(ABC):
    """One simulation of one design with one clock, from power-up.

    Time stands still between calls, with all logic settled. `cycle` counts the rising edges so
    far, and a cycle's values are those just before the edge that ends it. Signals go by dotted
    names: ports (`irq`, `s_axil.awvalid`), their fields (`step.weight`), and the inner signals
    that the engine was told to watch (`chip.control.state`).

    If the design has the `store_*` ports of `System`, the engine serves them from `memory`.
    """

    name: ClassVar[str]

    def __init__(
        self, factory: Factory, probes: Mapping[str, Probe], inputs: dict[int, int]
    ) -> None:
        self._factory = factory
        self.probes = probes
        self._inputs = inputs  # the bits of each input's slot
        self.memory = ByteStore()
        self.vcd: VcdWriter | None = None
        self._gate: While | None = None
        self._calls: dict[int, list[Callable[[], None]]] = {}
        self._listeners: list[Listener] = []
        self._has_store = all(
            name in probes and probes[name].width == width for name, width in STORE_PORTS.items()
        )
        self._closed = False
        self.closing = ExitStack()  # its callbacks run in `close`, while signals can still be set

    @property
    @abstractmethod
    def cycle(self) -> int:
        """The number of rising edges since power-up."""

    @cached_property
    def catalogue(self) -> Catalogue:
        """Every signal and memory of the design, visible or not."""
        return Catalogue.of(self._factory())

    def probe(self, name: str) -> Probe:
        """The description of a visible signal."""
        self._require_open()
        if name not in self.probes:
            near = get_close_matches(name, self.probes, n=1, cutoff=0.8)
            hint = f"did you mean {near[0]!r}?" if near else "inner signals must be watched"
            raise InputError(f"no visible signal is named {name!r}; {hint}")
        return self.probes[name]

    def get(self, name: str) -> int:
        """The present value of a signal, negative if its shape is signed and its top bit set."""
        probe = self.probe(name)
        return probe.extract(self._peek(probe.slot))

    def set(self, name: str, value: int) -> None:
        """Drives an input, or one field of it, until it is set again."""
        probe = self.probe(name)
        if not probe.writable:
            raise InputError(f"{name} is not an input of the design")
        old = self._inputs[probe.slot]
        new = old & ~probe.mask | probe.encode(value) << probe.lsb
        if new != old:
            self._inputs[probe.slot] = new
            self._poke(probe.slot, new)

    def deposit(self, name: str, value: int, *, row: int | None = None) -> None:
        """Overwrites a register, one field of it, or a `row` of a memory, watched or not.

        The design carries on from the new value, as it would after an upset.
        """
        self._require_open()
        entry = self.catalogue.state(name, row)
        self._deposit(entry, row, entry.probe.encode(value))

    def step(self, cycles: int = 1) -> None:
        """Runs for a number of cycles."""
        self._advance(cycles, None, 0)

    def run_until(self, name: str, value: int = 1, *, budget: int) -> bool:
        """Runs until a signal has a value, for at most `budget` cycles; tells whether it has.

        No time passes if it has the value already.
        """
        probe = self.probe(name)
        return self._advance(budget, probe, probe.encode(value) << probe.lsb)

    def reset(self) -> None:
        """Holds the design in reset for one cycle. Memories and `cycle` carry on."""
        name = next(iter(self.probes))
        self.set(name, 1)
        self.step()
        self.set(name, 0)

    def trace(
        self,
        path: str | PathLike[str],
        globs: Iterable[str] = ("*",),
        *,
        window: range | While | None = None,
        max_bytes: int = MAX_VCD_BYTES,
    ) -> None:
        """Writes the visible signals that match `globs` to a VCD file, from now until `close`.

        Only cycles in `window` are written. At `max_bytes` the file ends, with a warning. A path
        that ends in `.fst` gets GTKWave's format.
        """
        if self.vcd is not None:
            raise InputError(f"the engine is already writing {self.vcd.path}")
        probes = [self.probes[name] for name in match(self.probes, globs)]
        if isinstance(window, While):
            self.probe(window.name)
            self._gate, window = window, VcdWriter.NOT_YET
        self.vcd = VcdWriter(path, probes, window=window, max_bytes=max_bytes)

    def listen(self, names: Iterable[str], changed: Callable[..., None]) -> None:
        """Calls `changed(cycle, *values)` for the present cycle and each with a change of a value.

        A compiled engine makes the calls in batches, so `changed` must not use the engine. Cycles
        without a change cost no time in Python.
        """
        self._listeners.append(Listener([self.probe(name) for name in names], changed))

    def call_at(self, cycle: int, function: Callable[[], None]) -> None:
        """Calls `function` when a run reaches `cycle`. It may read signals, and call this again."""
        self._calls.setdefault(cycle, []).append(function)

    def close(self) -> None:
        """Finishes the VCD file and frees the simulation."""
        if self._closed:
            return
        self.closing.close()
        self._closed = True
        try:
            if self.vcd is not None:
                self._follow_gate(self.vcd)
                self.vcd.close(self.cycle, self._peek)
        finally:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("the engine is closed")

    def _advance(self, cycles: int, until: Probe | None, bits: int) -> bool:
        """Cuts a run where tracing starts or stops, so that untraced cycles cost nothing extra."""
        self._require_open()
        if cycles < 0:
            raise InputError(f"cannot run for {cycles} cycles")
        end = self.cycle + cycles
        while True:
            while self._calls and (due := min(self._calls)) <= self.cycle:
                for function in self._calls.pop(due):
                    function()
            gate = self._follow_gate(self.vcd) if self.vcd else None
            stop, traced = self.vcd.stretch(self.cycle, end) if self.vcd else (end, False)
            recording = Recording(self.vcd if traced else None, self._listeners)
            if self._run(Stretch(min([stop, *self._calls]), until, bits, gate, recording)):
                return True
            if self.cycle == end:
                return False

    def _follow_gate(self, vcd: VcdWriter) -> int | None:
        """Opens or shuts a `While` window, and returns the slot that may do so next."""
        if self._gate is None:
            return None
        probe = self.probes[self._gate.name]
        if probe.extract(self._peek(probe.slot)) in self._gate.values:
            vcd.open_window(self.cycle)
        elif vcd.shut_window(self.cycle):
            self._gate = None
        return probe.slot if self._gate else None

    def _deposit(self, entry: Entry, row: int | None, bits: int) -> None:
        raise InputError(
            f"the {self.name} engine cannot deposit into {entry.name}; use native or amaranth"
        )

    @abstractmethod
    def _peek(self, slot: int) -> int:
        """The bits of a whole signal."""

    @abstractmethod
    def _poke(self, slot: int, bits: int) -> None:
        """Sets all the bits of an input."""

    @abstractmethod
    def _run(self, stretch: Stretch) -> bool:
        """Runs a stretch, and tells whether it ended because of its `until`."""

    @abstractmethod
    def _release(self) -> None:
        """Frees the simulation."""
