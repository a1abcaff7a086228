"""What the compiled engines share: a cached library that holds a model and runner.c."""

import ctypes
import enum
import json
import os
import platform
import subprocess
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from ctypes import c_char_p, c_uint32, c_uint64, c_void_p
from functools import lru_cache, partial
from pathlib import Path

import amaranth
import numpy as np

from ....hdl.errors import InputError
from ..design.probes import Probe
from ..design.signals import Selection
from .base import Engine, Factory, RtlAssertionError, Stretch
from .cache import source_digest
from .recording import Changes
from .store import STORE_PORTS
from .windows import Match

__all__ = ["RUNNER", "SHARED_RECIPE", "THIS_MACHINE", "CompiledEngine", "manifest", "run_tool"]

RUNNER = Path(__file__).with_name("runner.c")
# Only x86 keeps wider vectors behind a flag, and several compilers for Arm refuse these. gcc 12 may
# park a value in an MMX register, after which all x87 arithmetic in the process gives NaN.
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
THIS_MACHINE = ("-march=native", "-mno-mmx") if _IS_X86 else ()

_SIM = Path(__file__).parent.parent
SHARED_RECIPE = (
    source_digest(Path(__file__), RUNNER, RUNNER.with_name("model.h"), _SIM / "design"),
    amaranth.__version__,  # type: ignore[attr-defined]
)
_SLICE_CYCLES = 2048  # Python, and with it Ctrl-C, gets a turn this often
_LOG_WORDS = 1 << 18


class _Outcome(enum.IntEnum):
    RAN = 0
    MET = 1
    LOG_FULL = 2
    CHUNK_MISSING = 3
    FAILED = 4
    AT_GATE = 5


class _Match(ctypes.Structure):
    """`struct match` in runner.c."""

    _fields_ = (("mask", c_char_p), ("bits", c_char_p), ("slot", c_uint32), ("equal", c_uint32))


_NO_MATCH = _Match()


@lru_cache  # a driver waits for the same few handshakes, thousands of times in a job
def _packed(mask: int, bits: int, size: int, slot: int, equal: bool) -> _Match:
    return _Match(mask.to_bytes(size, "little"), bits.to_bytes(size, "little"), slot, equal)


class _Runner(ctypes.Structure):
    """`struct runner` in runner.c."""

    _fields_ = (
        ("model", c_void_p),
        ("cycle", c_uint64),
        ("failure", c_char_p),
        ("words", c_void_p),
        ("scratch", c_void_p),
        ("store", c_void_p),
        ("chunks", c_void_p),
        ("until", _Match),
        ("gate", _Match),
        ("traced", c_void_p),
        ("shadow", c_void_p),
        ("log", c_void_p),
        ("settled", c_uint32),
        ("missing_chunk", c_uint32),
        ("traced_count", c_uint32),
        ("shadow_valid", c_uint32),
        ("log_used", c_uint32),
        ("log_limit", c_uint32),
    )


class CompiledEngine(Engine):
    """An engine that compiles a design to the functions of model.h.

    `key` must change whenever the design does. Without one, the design is elaborated and hashed.
    """

    @classmethod
    @abstractmethod
    def available(cls) -> bool:
        """Whether this machine has the tools."""

    @classmethod
    @abstractmethod
    def recipe(cls) -> list[str]:
        """Everything but the design that shapes a build: tool versions, flags, sources."""

    @classmethod
    @abstractmethod
    def fetch(cls, factory: Factory, watch: list[str], key: str | None) -> Path:
        """The cache's folder with the library `model.so` and its `manifest` in `signals.json`."""

    @classmethod
    def cache_key(cls, *design: str) -> list[str]:
        return [cls.name, *cls.recipe(), *SHARED_RECIPE, *design]

    def __init__(
        self, factory: Factory, watch: Iterable[str] = (), *, key: str | None = None
    ) -> None:
        globs = sorted(set(watch))
        self._folder = self.fetch(factory, globs, key)
        self._library = _load(self._folder / "model.so")
        self._runner = _Runner(model=self._library.model_new(), log_limit=_LOG_WORDS)
        listed = json.loads((self._folder / "signals.json").read_text())
        probes = {probe.name: probe for probe in map(Probe.from_json, listed["probes"])}
        widths = listed["widths"]
        self._add_slots(globs, probes, widths)
        super().__init__(factory, probes, dict(listed["inputs"]))

        self._bytes = [4 * -(-width // 32) for width in widths]
        self._audience: list[object] = []
        self._runner.chunks = ctypes.addressof(self.memory.table)
        self._handle = ctypes.addressof(self._runner)
        self._buffers: dict[str, np.ndarray] = {}
        self._lend("words", np.array(self._bytes) // 4)
        self._scratch = self._lend("scratch", np.zeros(max(self._bytes) // 4)).data.cast("B")
        if self._has_store:
            self._lend("store", [self.probes[name].slot for name in STORE_PORTS])
        for slot, bits in self._inputs.items():
            self._poke(slot, bits)

    def _add_slots(self, watch: list[str], probes: dict[str, Probe], widths: list[int]) -> None:
        """Makes visible the watched signals that were not built into the library."""

    def _lend(self, field: str, words: Sequence[int] | np.ndarray) -> np.ndarray:
        """Points a field of the runner at a buffer that lives as long as the engine."""
        buffer = self._buffers[field] = np.array(words, np.uint32)
        setattr(self._runner, field, buffer.ctypes.data)
        return buffer

    @property
    def cycle(self) -> int:
        return self._runner.cycle

    def _set_cycle(self, cycle: int) -> None:
        self._runner.cycle = cycle

    def _peek(self, slot: int) -> int:
        self._library.runner_get(self._handle, slot)
        return int.from_bytes(self._scratch[: self._bytes[slot]], "little")

    def _poke(self, slot: int, bits: int) -> None:
        self._library.runner_set(self._handle, slot, bits.to_bytes(self._bytes[slot], "little"))

    def _run(self, stretch: Stretch) -> bool:
        runner, (end, until, gate, recording) = self._runner, stretch
        runner.until, runner.gate = self._match(until), self._match(gate)
        if recording.audience != self._audience:
            self._audience = recording.audience
            self._prepare_log(recording.slots)

        while True:
            first, runner.log_used = runner.cycle, 0
            if recording.histories:
                runner.shadow_valid = 0
            outcome = self._library.runner_run(self._handle, min(end, first + _SLICE_CYCLES))
            if recording.audience:
                # The cycle in which an assertion fails is logged too.
                cycles = range(first, runner.cycle + (outcome == _Outcome.FAILED))
                log = self._buffers["log"][: runner.log_used].copy()
                recording.record(cycles, partial(_decode, log.data, first, self._bytes))
            if outcome == _Outcome.FAILED:
                message = runner.failure.decode(errors="replace").strip()
                raise RtlAssertionError(f"cycle {runner.cycle}: {message}")
            if outcome == _Outcome.CHUNK_MISSING:
                self.memory.allocate(runner.missing_chunk)
            elif outcome in (_Outcome.MET, _Outcome.AT_GATE) or runner.cycle == end:
                return outcome == _Outcome.MET
            elif recording.vcd and recording.vcd.full:
                return False

    def _match(self, match: Match | None) -> _Match:
        if match is None:
            return _NO_MATCH
        probe, bits, equal = match
        return _packed(probe.mask, bits, self._bytes[probe.slot], probe.slot, equal)

    def _prepare_log(self, slots: list[int]) -> None:
        words = sum(self._bytes[slot] for slot in slots) // 4
        self._lend("traced", slots)
        self._lend("shadow", np.zeros(words))
        self._lend("log", np.zeros(_LOG_WORDS + 2 * len(slots) + words))
        self._runner.traced_count, self._runner.shadow_valid = len(slots), 0

    def _release(self) -> None:
        self._library.model_free(self._runner.model)


def _decode(log: memoryview, first: int, sizes: list[int]) -> dict[int, Changes]:
    """The changes in a log of runner.c that starts at cycle `first`."""
    changes: dict[int, Changes] = {}
    at, used = 0, len(log)
    while at < used:
        cycle, slot, start = first + log[at], log[at + 1], at + 2
        at = start + sizes[slot] // 4
        changes.setdefault(cycle, []).append((slot, int.from_bytes(log[start:at], "little")))
    return changes


def manifest(selection: Selection) -> str:
    """What an engine must know of a design in order to run it without elaborating it."""
    return json.dumps(
        {
            "widths": [len(slot.signal) for slot in selection.slots],
            "inputs": list(selection.inputs().items()),
            "probes": list(selection.probes.values()),
        }
    )


def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.model_new.restype = c_void_p
    library.model_free.argtypes = [c_void_p]
    library.runner_get.argtypes = [c_void_p, c_uint32]
    library.runner_set.argtypes = [c_void_p, c_uint32, c_char_p]
    library.runner_run.argtypes = [c_void_p, c_uint64]
    return library


def run_tool(title: str, *command: str | Path, folder: Path | None = None) -> str:
    """What a step of a build prints. If it fails, the error quotes its first complaint."""
    environment = os.environ | {"MAKEFLAGS": ""}  # those of a make that started us are not ours
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
        reason = next((line for line in lines if "error" in line.lower()), lines[0])
        raise InputError(f"{title} failed: {reason}")
    return result.stdout
