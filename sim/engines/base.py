"""What every RTL engine offers to the driver and to benches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from difflib import get_close_matches
from os import PathLike
from typing import Any, ClassVar, Self

from ...hdl.errors import InputError
from ..harness.signals import RESET, Probe, match
from ..waves.vcd import MAX_VCD_BYTES, VcdWriter
from .store import STORE_PORTS, ByteStore

__all__ = ["Engine", "RtlAssertionError"]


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

    def __init__(self, probes: Mapping[str, Probe], inputs: dict[int, int]) -> None:
        self.probes = probes
        self._inputs = inputs  # the bits of each input's slot
        self.memory = ByteStore()
        self.vcd: VcdWriter | None = None
        self._has_store = all(
            name in probes and probes[name].width == width for name, width in STORE_PORTS.items()
        )
        self._closed = False
        self.closing = ExitStack()  # its callbacks run in `close`, while signals can still be set

    @property
    @abstractmethod
    def cycle(self) -> int:
        """The number of rising edges since power-up."""

    def probe(self, name: str) -> Probe:
        """The description of a visible signal."""
        if self._closed:
            raise InputError("the engine is closed")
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
        self.set(RESET, 1)
        self.step()
        self.set(RESET, 0)

    def trace(
        self,
        path: str | PathLike[str],
        globs: Iterable[str] = ("*",),
        *,
        window: range | None = None,
        max_bytes: int = MAX_VCD_BYTES,
    ) -> None:
        """Writes the visible signals that match `globs` to a VCD file, from now until `close`.

        Only cycles in `window` are written. At `max_bytes` the file ends, with a warning.
        """
        if self.vcd is not None:
            raise InputError(f"the engine is already writing {self.vcd.path}")
        probes = [self.probes[name] for name in match(self.probes, globs)]
        self.vcd = VcdWriter(path, probes, window=window, max_bytes=max_bytes)

    def close(self) -> None:
        """Finishes the VCD file and frees the simulation."""
        if self._closed:
            return
        self.closing.close()
        self._closed = True
        try:
            if self.vcd is not None:
                self.vcd.close(self.cycle, self._peek)
        finally:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _advance(self, cycles: int, until: Probe | None, bits: int) -> bool:
        """Cuts a run where tracing starts or stops, so that untraced cycles cost nothing extra."""
        if self._closed:
            raise InputError("the engine is closed")
        if cycles < 0:
            raise InputError(f"cannot run for {cycles} cycles")
        end = self.cycle + cycles
        while True:
            stop, traced = self.vcd.stretch(self.cycle, end) if self.vcd else (end, False)
            if self._run(stop - self.cycle, until, bits, self.vcd if traced else None):
                return True
            if self.cycle == end:
                return False

    @abstractmethod
    def _peek(self, slot: int) -> int:
        """The bits of a whole signal."""

    @abstractmethod
    def _poke(self, slot: int, bits: int) -> None:
        """Sets all the bits of an input."""

    @abstractmethod
    def _run(self, cycles: int, until: Probe | None, bits: int, vcd: VcdWriter | None) -> bool:
        """Runs for at most `cycles`; true if it stopped because `until`'s bits equal `bits`."""

    @abstractmethod
    def _release(self) -> None:
        """Frees the simulation."""
