"""One program on a grid of configurations, into a table that can be resumed."""

import os
from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...sim.compiled import Compiled
from ...sim.runners.arrays import Inputs, as_arrays, bind
from ...toolchain.formats.split import AnyProgram
from ...toolchain.frontends import ModelSource, Shapes, is_model, open_model
from ...toolchain.frontends.signature import by_name
from .grid import Grid
from .job import Job, portable
from .table import SweepTable
from .workers import Outcomes, on_cluster, on_processes

__all__ = ["Sweep"]


class Sweep:
    """A model or a program, as `Model` takes it, at every combination of the `settings`.

    Each setting is a text such as "lanes=64,128", and applies on top of `config`. The CSV file at
    `path` gets a row for each point, and the points that it has already are not run again.
    """

    def __init__(
        self,
        program: AnyProgram | Compiled | ModelSource,
        inputs: Inputs,
        settings: Sequence[str],
        path: str | PathLike[str],
        *,
        engine: str = "auto",
        config: Config | None = None,
        shapes: Shapes | None = None,
        max_cycles: int | None = None,
    ) -> None:
        base, arrays = config or Config(), as_arrays(inputs)
        self.grid = Grid(base, settings)
        if isinstance(program, AnyProgram):
            program = Compiled(program)
        elif isinstance(program, str | PathLike) and not is_model(program):
            program = Compiled.load(program)
        elif not isinstance(program, Compiled):
            program = Compiled.of(open_model(program), base, shapes, arrays)
        ports = program.program.plan.inputs
        bind(ports, arrays)  # a bad input is refused once, not at every point
        self._job = Job(
            program=portable(program.network) if program.network else program.program,
            inputs=arrays if isinstance(arrays, dict) else by_name(arrays, [p.name for p in ports]),
            shapes=dict(shapes or {}),
            engine=engine,
            max_cycles=max_cycles,
        )
        self.table = SweepTable(Path(path), self._job.fingerprint(), self._job.sources)

    @property
    def unfinished(self) -> list[Config]:
        """The points that have not run, or have failed."""
        return [config for config in self.grid.points if not self.table.succeeded(config)]

    def run(self, *, processes: int | None = None, scheduler: str | None = None) -> Outcomes:
        """Runs the unfinished points, here or on a Dask cluster, and yields each as it is saved."""
        if scheduler is not None and (processes or not scheduler.strip()):
            raise InputError("--scheduler takes an address, and no --processes")
        if scheduler and self.unfinished:
            outcomes = on_cluster(self._job, self.unfinished, scheduler)
        else:
            outcomes = on_processes(self._job, self.unfinished, processes or os.cpu_count() or 1)
        with closing(outcomes):
            for config, outcome in outcomes:
                self.table.record(config, outcome)
                yield config, self.table.rows[config]
