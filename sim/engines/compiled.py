"""What the compiled engines share: a cached library that holds a model and runner.c."""

import ctypes
import enum
import json
import platform
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path

import amaranth
import numpy as np
from amaranth.lib import wiring

from ..harness.signals import Probe, Selection
from ..verilog.hierarchy import Hierarchy
from ..waves.vcd import VcdWriter
from .base import Engine, RtlAssertionError
from .cache import cached, source_digest
from .store import STORE_PORTS

__all__ = ["RUNNER", "THIS_MACHINE", "CompiledEngine"]

RUNNER = Path(__file__).with_name("runner.c")
# Only x86 keeps wider vectors behind a flag, and several compilers for Arm refuse this one.
THIS_MACHINE = ("-march=native",) if platform.machine().lower() in ("x86_64", "amd64") else ()

_SIM = Path(__file__).parent.parent
_SHARED_SOURCES = source_digest(
    Path(__file__), RUNNER, RUNNER.with_name("model.h"), _SIM / "harness"
)
_SLICE_CYCLES = 1024  # Python, and with it Ctrl-C, gets a turn this often
_LOG_WORDS = 1 << 18


class _Outcome(enum.IntEnum):
    RAN = 0
    MET = 1
    LOG_FULL = 2
    CHUNK_MISSING = 3
    FAILED = 4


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
        ("until_mask", c_char_p),
        ("until_bits", c_char_p),
        ("traced", c_void_p),
        ("shadow", c_void_p),
        ("log", c_void_p),
        ("settled", c_uint32),
        ("missing_chunk", c_uint32),
        ("until_slot", c_uint32),
        ("traced_count", c_uint32),
        ("shadow_valid", c_uint32),
        ("log_used", c_uint32),
        ("log_limit", c_uint32),
    )


class CompiledEngine(Engine):
    """An engine whose `build` compiles a design to the functions of model.h.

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
    def build(cls, component: wiring.Component, watch: Sequence[str], library: Path) -> Selection:
        """Writes the shared library. Other files in its folder are discarded."""

    def __init__(
        self,
        factory: Callable[[], wiring.Component],
        watch: Iterable[str] = (),
        *,
        key: str | None = None,
    ) -> None:
        folder = self._fetch(factory, sorted(set(watch)), key)
        manifest = json.loads((folder / "signals.json").read_text())
        probes = (
            Probe._make([*head, tuple(map(tuple, labels))]) for *head, labels in manifest["probes"]
        )
        super().__init__({probe.name: probe for probe in probes}, dict(manifest["inputs"]))

        self._bytes = [4 * -(-width // 32) for width in manifest["widths"]]
        self._library = _load(folder / "model.so")
        self._runner = _Runner(model=self._library.model_new())
        self._runner.chunks = ctypes.addressof(self.memory.table)
        self._handle = ctypes.addressof(self._runner)
        self._buffers: dict[str, np.ndarray] = {}
        self._lend("words", np.array(self._bytes) // 4)
        self._scratch = self._lend("scratch", np.zeros(max(self._bytes) // 4)).data.cast("B")
        if self._has_store:
            self._lend("store", [self.probes[name].slot for name in STORE_PORTS])
        for slot, bits in self._inputs.items():
            self._poke(slot, bits)

    @classmethod
    def _fetch(
        cls, factory: Callable[[], wiring.Component], watch: list[str], key: str | None
    ) -> Path:
        def build(folder: Path) -> None:
            library = folder / "scratch" / "model.so"
            library.parent.mkdir()
            selection = cls.build(factory(), watch, library)
            library.rename(folder / library.name)
            shutil.rmtree(library.parent)
            (folder / "signals.json").write_text(_manifest(selection))

        if key is None:
            hierarchy = Hierarchy(factory())
            key = _manifest(hierarchy.expose(watch)) + hierarchy.rtlil("top", checks=True)
        tools = [cls.name, *cls.recipe(), _SHARED_SOURCES, amaranth.__version__]
        return cached([*tools, key, *watch], build)

    def _lend(self, field: str, words: Sequence[int] | np.ndarray) -> np.ndarray:
        """Points a field of the runner at a buffer that lives as long as the engine."""
        buffer = self._buffers[field] = np.array(words, np.uint32)
        setattr(self._runner, field, buffer.ctypes.data)
        return buffer

    @property
    def cycle(self) -> int:
        return self._runner.cycle

    def _peek(self, slot: int) -> int:
        self._library.runner_get(self._handle, slot)
        return int.from_bytes(self._scratch[: self._bytes[slot]], "little")

    def _poke(self, slot: int, bits: int) -> None:
        self._library.runner_set(self._handle, slot, bits.to_bytes(self._bytes[slot], "little"))

    def _run(self, cycles: int, until: Probe | None, bits: int, vcd: VcdWriter | None) -> bool:
        runner = self._runner
        runner.until_mask = None
        if until is not None:
            runner.until_slot = until.slot
            runner.until_mask = until.mask.to_bytes(self._bytes[until.slot], "little")
            runner.until_bits = bits.to_bytes(self._bytes[until.slot], "little")
        if vcd is not None and not runner.log:
            self._prepare_log(vcd.slots)

        end = runner.cycle + cycles
        while True:
            first, runner.log_used = runner.cycle, 0
            stop = min(end, first + _SLICE_CYCLES)
            outcome = self._library.runner_run(self._handle, stop, vcd is not None)
            if vcd is not None:
                self._replay_log(first, vcd)
                vcd = None if vcd.full else vcd
            if outcome == _Outcome.FAILED:
                message = runner.failure.decode(errors="replace").strip()
                raise RtlAssertionError(f"cycle {runner.cycle}: {message}")
            if outcome == _Outcome.CHUNK_MISSING:
                self.memory.allocate(runner.missing_chunk)
            elif outcome == _Outcome.MET or runner.cycle == end:
                return outcome == _Outcome.MET

    def _prepare_log(self, slots: list[int]) -> None:
        words = sum(self._bytes[slot] for slot in slots) // 4
        self._lend("traced", slots)
        self._lend("shadow", np.zeros(words))
        self._lend("log", np.zeros(_LOG_WORDS + 1 + len(slots) + words))
        self._runner.traced_count = len(slots)
        self._runner.log_limit = _LOG_WORDS

    def _replay_log(self, cycle: int, vcd: VcdWriter) -> None:
        log = self._buffers["log"].data
        at, used = 0, self._runner.log_used
        while at < used:
            count, at, changes = log[at], at + 1, []
            for _ in range(count):
                slot, start = log[at], at + 1
                at = start + self._bytes[slot] // 4
                changes.append((slot, int.from_bytes(log[start:at], "little")))
            vcd.write(cycle, changes)
            cycle += 1

    def _release(self) -> None:
        self._library.model_free(self._runner.model)


def _manifest(selection: Selection) -> str:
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
    library.runner_run.argtypes = [c_void_p, c_uint64, c_int]
    return library
