"""What a worker gets, and what it makes of one point."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from ... import hdl, sim, toolchain
from ...hdl.config import Config
from ...hdl.counters import declared
from ...sim.compiled import Compiled
from ...sim.model import Model
from ...sim.report import Counters
from ...sim.simulator.engines.cache import source_digest
from ...toolchain.compiler import compile_network
from ...toolchain.formats.split import AnyProgram
from ...toolchain.frontends import Shapes
from ...toolchain.network import Network

__all__ = ["NUMBER_COLUMNS", "OUTCOME_COLUMNS", "Job", "Outcome", "digest", "failure", "portable"]

Outcome = dict[str, Any]  # by column; those that are missing stay empty

_FRACTIONS = ["device_seconds", "utilisation", "energy_joules", "dram_energy_joules"]
_TOTALS = ["cycles", *_FRACTIONS]
_TOTALS += [
    count.name
    for count in fields(Counters)
    if count.name not in (*_TOTALS, "cycles_by_cause", "activity")
]
_COUNTERS = {  # by column, which differs from the key where a setting has that name
    f"counted_{key}" if hasattr(Config, key) else key: key
    for key in (counter.key for counter in declared())
    if key not in _TOTALS
}
OUTCOME_COLUMNS = ["status", "verdict", "output_error", *_TOTALS, *_COUNTERS]
OUTCOME_COLUMNS += ["outputs_hash", "engine", "sim_seconds", "error"]
NUMBER_COLUMNS: dict[str, type] = dict.fromkeys([*_TOTALS, *_COUNTERS], int) | dict.fromkeys(
    [*_FRACTIONS, "output_error", "sim_seconds"], float
)


def failure(reason: object) -> Outcome:
    return {"status": "failed", "error": str(reason) or type(reason).__name__}


def _sources() -> str:
    folders = (Path(package.__path__[0]) for package in (hdl, toolchain, sim))
    return digest([source_digest(*folders).encode()])


@dataclass(frozen=True, kw_only=True)
class Job:
    """Holds no path, because a worker may be on another machine."""

    program: AnyProgram | bytes  # a `portable` network, which each point compiles for itself
    inputs: Mapping[str, np.ndarray]
    shapes: Shapes
    engine: str
    max_cycles: int | None
    sources: str = field(default_factory=_sources)  # as they are where the job was made

    def fingerprint(self) -> str:
        """Changes with all that could change a finished row: anesim's own sources too."""
        program = self.program
        facts = repr((self.sources, self.engine == "reference", sorted(self.shapes.items())))
        parts = [program] if isinstance(program, bytes) else _contents(program)
        return digest([facts.encode(), *parts, *_arrays(self.inputs)])

    def run(self, config: Config) -> Outcome:
        """Never raises an `Exception`: whatever goes wrong, it is this point's failure alone."""
        try:
            if _sources() != self.sources:
                return failure("the worker's anesim is not the one that started the sweep")
            with Model(self._compiled_for(config), self.engine, config) as model:
                run = model.run(self.inputs, max_cycles=self.max_cycles)
        except Exception as error:
            return failure(error)
        report, counts = run.report, run.report.as_counts()
        return {
            "status": "ok",
            **{name: getattr(report, name) for name in _TOTALS},
            **{column: counts.get(key) for column, key in _COUNTERS.items()},
            "verdict": report.verdict.value,
            "output_error": report.error,
            "outputs_hash": digest(_arrays(run.outputs)),
            "engine": report.engine,
            "sim_seconds": round(report.sim_seconds, 3),
        }

    def _compiled_for(self, config: Config) -> Compiled:
        if not isinstance(self.program, bytes):
            return Compiled(self.program)
        _, network = pickle.loads(self.program)
        return Compiled(compile_network(network, config), network)


def portable(network: Network) -> bytes:
    """The nodes go first and in order, or pickle would recurse through the network's depth."""
    return pickle.dumps((network.nodes, network))


def _contents(program: AnyProgram) -> Iterable[bytes]:
    """Images, tensors and host steps. The constants go in whole, since `repr` abridges them."""
    yield from (job.image for job in program.jobs)
    yield repr(program).encode()
    yield from _arrays(program.plan.constants)


def _arrays(arrays: Mapping[str, np.ndarray]) -> Iterable[bytes]:
    for name, array in sorted(arrays.items()):
        yield repr((name, array.dtype.str, array.shape)).encode()
        yield array.tobytes()


def digest(parts: Iterable[bytes]) -> str:
    """Starts with a letter, so that no spreadsheet takes it for a number."""
    hashes = b"".join(hashlib.sha256(part).digest() for part in parts)
    return "h" + hashlib.sha256(hashes).hexdigest()[:15]
