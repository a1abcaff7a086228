"""Writes chosen signals to a VCD file, cycle by cycle."""

import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote

from vcd import VCDWriter

from ....hdl.errors import InputError
from ..design.probes import Probe
from .files import WaveFile

__all__ = ["MAX_VCD_BYTES", "NAMES_NOTE", "ROOT", "TICKS_PER_CYCLE", "VcdWriter"]

MAX_VCD_BYTES = 256 << 20
ROOT = "top"  # the outermost scope
TICKS_PER_CYCLE = 10  # of 100 ps, so that a viewer's nanoseconds are cycles
NAMES_NOTE = "anesim_names"  # starts a comment: a signal, one of its values, and its name

_FOREVER = range(1 << 63)


class VcdWriter:
    """A VCD file with `clk`, a `cycle` counter and the given probes.

    Every signal is written as an integer. A `Float16` also appears as the number `<name>_real`,
    and an enumeration or a state machine as the text `<name>_name`. The file ends with the cycle
    in which it reaches `max_bytes`. If its name ends in `.fst`, it is converted to that format.
    It takes the place of an older file only when it is closed.
    """

    NOT_YET = _FOREVER[-1:]  # a window that waits for `open_window`

    def __init__(
        self,
        path: str | PathLike[str],
        probes: Iterable[Probe],
        *,
        window: range | None = None,
        max_bytes: int = MAX_VCD_BYTES,
    ) -> None:
        self.path = Path(path)
        self._window = _FOREVER if window is None else window
        if not self._window or self._window.start < 0 or self._window.step != 1:
            raise InputError(f"a window must be a rising range of cycles, not {window}")
        self._file = WaveFile(self.path)
        self._max_bytes = max_bytes
        self._probes: dict[int, list[Probe]] = defaultdict(list)
        # Engines list scopes in orders of their own, and must write the same file.
        for probe in sorted(probes, key=lambda probe: probe.name.rpartition(".")[0]):
            if probe.kind != "aggregate" and probe.width:
                self._probes[probe.slot].append(probe)
        self.slots = list(self._probes)
        self._writer: Any = None  # made at the first traced cycle, where the file's time starts
        self._bits: dict[int, int] = {}
        self._next_cycle = 0
        self._in_cycle = False  # stays set if `write` is interrupted
        self.full = False

    @property
    def abandoned(self) -> bool:
        return self._file.abandoned

    def check_jump(self, cycle: int) -> None:
        """Refuses a jump in time that would break the file, or leave it empty."""
        if self._writer is not None:
            raise InputError(f"time cannot jump while the engine is writing {self.path}")
        if self._window.stop <= cycle:
            raise InputError(
                f"the window of {self.path} ends before the checkpoint's cycle {cycle}"
            )

    def takes_next(self, cycle: int) -> bool:
        """Whether writing a cycle would leave neither a gap nor a repeat."""
        return self._writer is None or cycle == self._next_cycle

    def stretch(self, cycle: int, end: int) -> tuple[int, bool]:
        """How far towards `end` the cycles are all traced or all not, and which of the two."""
        if cycle < self._window.start:
            return min(end, self._window.start), False
        if cycle < self._window.stop:
            return min(end, self._window.stop), True
        return end, False

    def open_window(self, cycle: int) -> None:
        if self._window == self.NOT_YET:
            self._window = _FOREVER[cycle:]

    def shut_window(self, cycle: int) -> bool:
        """Tells whether it had been opened."""
        if opened := self._window != self.NOT_YET:
            self._window = range(self._window.start, min(self._window.stop, cycle))
        return opened

    def write(self, cycle: int, values: Iterable[tuple[int, int]]) -> None:
        """Records one cycle. `values` holds the bits of at least the slots that changed."""
        if cycle not in self._window or self._in_cycle:
            return
        self._in_cycle = True
        if self._writer is None:
            self._start(cycle)
        change, time = self._writer.change, cycle * TICKS_PER_CYCLE
        change(self._clock, time, 1)
        change(self._cycle, time, cycle)
        for slot, bits in values:
            changed = bits ^ self._bits.get(slot, ~bits)
            self._bits[slot] = bits
            for mask, lsb, variable, show in self._variables[slot] if changed else ():
                if changed & mask:
                    change(variable, time, show((bits & mask) >> lsb))
        change(self._clock, time + TICKS_PER_CYCLE // 2, 0)
        self._file.commit()
        self._next_cycle, self._in_cycle = cycle + 1, False

        if self._file.size >= self._max_bytes:
            self._window, self.full = range(self._window.start, cycle + 1), True
            limit = f"the limit of {self._max_bytes} bytes"
            warnings.warn(f"{self.path} ends at cycle {cycle}, at {limit}", stacklevel=2)

    def close(self) -> None:
        """Ends the file after its last whole cycle."""
        with self._file as file:
            if self.abandoned:
                return
            if empty := not file.size:
                self._start(0)
                warnings.warn(f"the run ended before the window of {self.path}", stacklevel=2)
            if empty or not self._in_cycle:
                self._writer.close(self._next_cycle * TICKS_PER_CYCLE or None)
                file.commit()

    def _start(self, cycle: int) -> None:
        file: Any = self._file
        writer = VCDWriter(file, "100 ps", date="", init_timestamp=cycle * TICKS_PER_CYCLE)

        def register(name: str, kind: str, size: int | None = None) -> Any:
            *scope, leaf = "_".join(name.split()).split(".")
            while True:
                try:
                    return writer.register_var((ROOT, *scope), leaf, kind, size)
                except KeyError:  # the design has a signal of this name too
                    leaf += "_"

        self._clock = register("clk", "wire", 1)
        self._cycle = register("cycle", "integer", 64)
        self._variables: dict[int, list[tuple[int, int, Any, Callable]]] = defaultdict(list)
        for slot, probes in self._probes.items():
            for probe in probes:
                kind = "integer" if probe.signed else "wire"
                views: list[tuple[Any, Callable]] = [(register(probe.name, kind, probe.width), int)]
                if probe.kind == "float16":
                    views.append((register(f"{probe.name}_real", "real"), _number))
                if probe.labels:
                    file.write(_names_note(probe))
                    views.append((register(f"{probe.name}_name", "string"), _labeller(probe)))
                self._variables[slot] += [(probe.mask, probe.lsb, *view) for view in views]
        self._writer = writer


class _Exact(float):
    """pyvcd asks for 16 digits, which is one too few for some subnormals."""

    def __format__(self, specification: str) -> str:
        return repr(self)


def _number(bits: int) -> float:
    return _Exact(*struct.unpack("<e", bits.to_bytes(2, "little")))


def _names_note(probe: Probe) -> str:
    """The changes show only the states that occur, and a reader must know them from misprints."""
    words = ([probe.name, str(value), text] for value, text in probe.labels)
    notes = (" ".join(quote("_".join(word.split())) for word in each) for each in words)
    return "".join(f"$comment {NAMES_NOTE} {note} $end\n" for note in notes)


def _labeller(probe: Probe) -> Callable[[int], str]:
    labels = {probe.encode(value): "_".join(text.split()) for value, text in probe.labels}
    return lambda bits: labels.get(bits, str(bits))
