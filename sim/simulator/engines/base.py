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
from ..design.probes import Probe
from ..waves.vcd import MAX_VCD_BYTES, VcdWriter
from .recording import History, Listener, Recording
from .snapshot import Snapshot
from .store import STORE_PORTS, ByteStore
from .tracer import Tracer
from .windows import Match, Trigger, While

__all__ = ["Engine", "Factory", "RtlAssertionError", "Stretch"]

Factory = Callable[[], wiring.Component]

_STATE = ("register", "memory")  # the kinds of `Entry` that last from cycle to cycle
_UNRECORDED = Recording(None, [], [])


class Stretch(NamedTuple):
    """Cycles that are all run in the same way."""

    stop: int  # the cycle after them
    until: Match | None  # ends the run
    gate: Match | None  # ends the stretch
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
        self._tracer = Tracer(self.probe, self._peek)
        self._forced: dict[str, tuple[Entry, int]] = {}
        self._held: list[tuple[Entry, int]] = []  # the registers and rows among them
        self._calls: dict[int, list[Callable[[], None]]] = {}
        self._has_store = all(
            name in probes and probes[name].width == width for name, width in STORE_PORTS.items()
        )
        self._closed = False
        self.closing = ExitStack()  # its callbacks run in `close`, while signals can still be set

    @property
    @abstractmethod
    def cycle(self) -> int:
        """The number of rising edges since power-up."""

    @property
    def vcd(self) -> VcdWriter | None:
        return self._tracer.vcd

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
            self._drive(probe.slot)

    def deposit(self, name: str, value: int, *, row: int | None = None) -> None:
        """Overwrites a register, one field of it, or a `row` of a memory, watched or not.

        The design carries on from the new value, as it would after an upset.
        """
        self._require_open()
        entry = self.catalogue.state(name, row)
        self._deposit(entry, entry.probe.encode(value))
        self._hold()

    def force(self, name: str, value: int) -> None:
        """Holds a signal or a row of a memory at a value, whatever drives it, until `release`.

        Only `amaranth` can force a wire, since the compilers merge wires into their readers.
        """
        self._require_open()
        entry = self.catalogue.entry(name)
        self._override(entry, entry.probe.encode(value))

    def release(self, name: str) -> None:
        """Ends a `force`. A register keeps the value until the design next writes it."""
        self._require_open()
        if name not in self._forced:
            raise InputError(f"{name} is not forced")
        self._override(self._forced[name][0], None)

    def snapshot(self) -> Snapshot:
        """The design's state, its inputs and `memory`, as they are now."""
        return Snapshot(self.build, self.cycle, self._save_state(), self.memory.dump())

    def check_build(self, snapshot: Snapshot) -> None:
        if snapshot.build != self.build:
            other = snapshot.build.partition(" ")[0]
            what = "build of the design" if other == self.name else f"engine, {other!r}"
            raise InputError(f"the checkpoint is from another {what}")

    def restore(self, snapshot: Snapshot) -> None:
        """Goes to a snapshot of this engine, or of another on the same design with any `watch`."""
        self.check_build(snapshot)
        if self.vcd is not None:
            self.vcd.check_jump(snapshot.cycle)
        self._load_state(snapshot.state)
        self._set_cycle(snapshot.cycle)
        self.memory.load(snapshot.memory)
        self._inputs = {slot: self._peek(slot) for slot in self._inputs}

    def step(self, cycles: int = 1) -> None:
        """Runs for a number of cycles."""
        self._advance(cycles, None)

    def run_until(self, name: str, value: int = 1, *, budget: int, equal: bool = True) -> bool:
        """Runs until a signal has a value, for at most `budget` cycles; tells whether it has.

        No time passes if it has the value already. Without `equal`, any other value ends the run.
        """
        return self._advance(budget, Match.of(self.probe(name), value, equal=equal))

    def exchange(self, name: str, steps: Callable[[], int]) -> int:
        """Takes steps that their `name` describes, and that change nothing outside the engine.

        On its way to a checkpoint, a resumed run can then skip them as one.
        """
        return steps()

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
        window: range | While | Trigger | None = None,
        max_bytes: int = MAX_VCD_BYTES,
    ) -> None:
        """Writes the visible signals that match `globs` to a VCD file, from now until `close`.

        Only cycles in `window` are written. At `max_bytes` the file ends, with a warning. A path
        that ends in `.fst` gets GTKWave's format.
        """
        if self.vcd is not None:
            raise InputError(f"the engine is already writing {self.vcd.path}")
        self._tracer.open(path, match(self.probes, globs), window, max_bytes)

    def remember(self, cycles: int) -> History:
        """Keeps the latest cycles of all visible signals, for much less than a trace costs."""
        self._tracer.histories.append(history := History(self.probes.values(), cycles))
        return history

    def catch_up(self) -> None:
        """Adds the present cycle to the histories, which otherwise get it when it ends."""
        if not self._closed:
            self._tracer.catch_up(self.cycle)

    def listen(self, names: Iterable[str], changed: Callable[..., None]) -> None:
        """Calls `changed(cycle, *values)` for the present cycle and each with a change of a value.

        A compiled engine makes the calls in batches, so `changed` must not use the engine. Cycles
        without a change cost no time in Python.
        """
        self._tracer.listeners.append(Listener([self.probe(name) for name in names], changed))

    def call_at(self, cycle: int, function: Callable[[], None]) -> None:
        """Calls `function` when a run reaches `cycle`. It may read signals, and call this again."""
        self._calls.setdefault(cycle, []).append(function)

    def close(self) -> None:
        """Finishes the VCD file and frees the simulation."""
        if self._closed:
            return
        with ExitStack() as steps:  # in reverse, and each even if one before it fails
            steps.callback(self._release)
            steps.callback(setattr, self, "_closed", True)
            steps.callback(self._tracer.finish, self.cycle)
            self.closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("the engine is closed")

    def _advance(self, cycles: int, until: Match | None) -> bool:
        """Cuts a run where tracing starts or stops, so that untraced cycles cost nothing extra."""
        self._require_open()
        if cycles < 0:
            raise InputError(f"cannot run for {cycles} cycles")
        end = self.cycle + cycles
        if not (self._calls or self._held or self._tracer.is_following):
            return self._run(Stretch(end, until, None, _UNRECORDED))
        while True:
            while self._calls and (due := min(self._calls)) <= self.cycle:
                for function in self._calls.pop(due):
                    function()
            if until and (self._held or self._tracer.gate) and until.holds(self._peek):
                return True
            stop, gate, recording = self._tracer.plan(self.cycle, min([end, *self._calls]))
            if self._held:  # the design's own writes are undone after each edge
                self._run(Stretch(min(stop, self.cycle + 1), None, gate, recording))
                self._hold()
            elif self._run(Stretch(stop, until, gate, recording)):
                return True
            if self.cycle == end:
                return bool(until and self._held and until.holds(self._peek))

    def _override(self, entry: Entry, bits: int | None) -> None:
        """Forces a signal or, with None, releases it."""
        port = self.probes.get(entry.name)
        is_input = port is not None and port.writable
        if entry.kind in _STATE and bits is not None:
            self._deposit(self.catalogue.state(entry.name, None), bits)
        elif entry.kind not in _STATE and not is_input:
            self._force_wire(entry, bits)
        self._forced.pop(entry.name, None)
        if bits is not None:
            self._forced[entry.name] = entry, bits
        self._held = [each for each in self._forced.values() if each[0].kind in _STATE]
        if port and is_input:
            self._drive(port.slot)

    def _hold(self) -> None:
        for entry, bits in self._held:
            self._deposit(entry, bits)

    def _drive(self, slot: int) -> None:
        bits = self._inputs[slot]
        for name, (_, forced) in self._forced.items():
            if (probe := self.probes.get(name)) and probe.slot == slot:
                bits = bits & ~probe.mask | forced << probe.lsb
        self._poke(slot, bits)

    @property
    def build(self) -> str:
        """What a snapshot must have in common with the engine that restores it."""
        self._require_open()
        if self._forced:
            raise InputError(f"a checkpoint holds no force, so release {next(iter(self._forced))}")
        return f"{self.name} {self._build_hash()}"

    def _refusal(self, what: str) -> InputError:
        return InputError(f"the {self.name} engine cannot {what}; use native or amaranth")

    def _deposit(self, entry: Entry, bits: int) -> None:
        raise self._refusal(f"deposit into {entry.name}")

    def _force_wire(self, entry: Entry, bits: int | None) -> None:
        raise InputError(f"{entry.name} is a wire, which only the amaranth engine can force")

    def _build_hash(self) -> str:
        raise self._refusal("save or restore its state")

    def _save_state(self) -> bytes:
        raise NotImplementedError

    def _load_state(self, state: bytes) -> None:
        raise NotImplementedError

    @abstractmethod
    def _set_cycle(self, cycle: int) -> None: ...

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
