"""The command itself."""

import os
import sys
from contextlib import closing
from pathlib import Path

import click

from ...hdl.config import PROFILES, Config
from ...hdl.errors import InputError
from ...sim.runners.arrays import bind
from ...sim.text import counted, quantity
from ..display import print_table
from ..loading import load_job
from ..options import (
    FILE,
    engine_option,
    input_options,
    layout_option,
    profile_option,
    shape_option,
)
from .grid import Grid
from .job import Job, Outcome, portable
from .table import Table
from .workers import on_cluster, on_processes

__all__ = ["command"]


@click.command("sweep")
@click.argument("path", metavar="PROGRAM", type=FILE)
@click.option(
    "--set",
    "settings",
    multiple=True,
    required=True,
    metavar="KEY=V1,V2,...",
    help="The values of one setting. The grid has every combination.",
)
@input_options
@click.option(
    "-o",
    "--output",
    type=FILE,
    default="sweep.csv",
    show_default=True,
    metavar="TABLE.csv",
    help="The table. Points that it has already are not run again.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option(
    "-j",
    "--processes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run so many points at once on this machine. The default is one for each CPU.",
)
@engine_option
@profile_option
@shape_option
@layout_option
@click.option(
    "--max-cycles", type=click.IntRange(min=1), metavar="N", help="Fail a point that needs more."
)
def command(
    path: Path,
    settings: tuple[str, ...],
    input_files: tuple[str, ...],
    seed: int | None,
    output: Path,
    scheduler: str | None,
    processes: int | None,
    engine: str,
    profile: str,
    shapes: dict[str, tuple[int, ...]],
    layout: Path | None,
    max_cycles: int | None,
) -> None:
    """Run PROGRAM on a grid of configurations. The status is 1 if a point fails."""
    if scheduler is not None and (processes or not scheduler.strip()):
        raise InputError("--scheduler takes an address, and no --processes")
    base = PROFILES[profile]
    grid = Grid(base, settings)
    (program, network, _), inputs = load_job(
        path, input_files, config=base, seed=seed, layout=layout, shapes=shapes
    )
    bind(program.plan.inputs, inputs)  # a bad input is refused once, not at every point
    job = Job(
        program=portable(network) if network else program,
        inputs=inputs,
        shapes=shapes,
        engine=engine,
        max_cycles=max_cycles,
    )
    table = Table(output, job.fingerprint(), job.sources)
    if table.older:
        kept = counted(len(table.older), "row")
        print(f"anesim: keeping {kept} from another anesim, marked as older", file=sys.stderr)

    points = [config for config in grid.points if not table.succeeded(config)]
    if done := len(grid.points) - len(points):
        print(f"anesim: {done} of {len(grid.points)} points are done already", file=sys.stderr)
    if scheduler and points:
        outcomes = on_cluster(job, points, scheduler)
    else:
        outcomes = on_processes(job, points, processes or os.cpu_count() or 1)
    with closing(outcomes):
        for count, (config, outcome) in enumerate(outcomes, done + 1):
            table.record(config, outcome)
            progress = f"{count}/{len(grid.points)} {_name(grid, config)}: {outcome['status']}"
            print(f"anesim: {progress}", file=sys.stderr)

    _print_summary(grid, table)
    if failed := [config for config in grid.points if not table.succeeded(config)]:
        raise click.ClickException(
            f"{len(failed)} of {len(grid.points)} points failed, the first at "
            f"{_name(grid, failed[0])}: {table.rows[failed[0]]['error']}"
        )


def _name(grid: Grid, config: Config) -> str:
    return " ".join(f"{key}={getattr(config, key)}" for key in grid.keys)


def _print_summary(grid: Grid, table: Table) -> None:
    rows = [
        [*(str(getattr(config, key)) for key in grid.keys), *_cells(table.rows[config])]
        for config in grid.points
    ]
    print_table([*grid.keys, "status", "cycles", "energy", "outputs_hash"], rows, labels=0)


def _cells(row: Outcome) -> list[str]:
    energy = quantity(row["energy_joules"], "J") if row["energy_joules"] else ""
    return [row["status"], str(row["cycles"] or ""), energy, row["outputs_hash"] or ""]
