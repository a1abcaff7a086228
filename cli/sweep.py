"""`anesim sweep`."""

import sys
from contextlib import closing
from pathlib import Path

import click

from ..hdl.config import PROFILES, Config
from ..sim.text import counted, percent, quantity
from .display import print_table
from .loading import load_job
from .options import FILE, engine_option, input_options, layout_option, profile_option, shape_option
from .sweeps import Sweep
from .sweeps.grid import Grid
from .sweeps.job import Outcome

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
    base = PROFILES[profile]
    grid = Grid(base, settings)  # so that a mistyped setting fails before a model is compiled
    compiled, inputs = load_job(
        path, input_files, config=base, seed=seed, layout=layout, shapes=shapes
    )
    sweep = Sweep(
        compiled,
        inputs,
        settings,
        output,
        engine=engine,
        config=base,
        shapes=shapes,
        max_cycles=max_cycles,
    )
    total, rows = len(grid.points), sweep.table.rows
    if older := len(sweep.table.older):
        _say(f"keeping {counted(older, 'row')} from another anesim, marked as older")
    if done := total - len(sweep.unfinished):
        _say(f"{done} of {total} points are done already")
    with closing(sweep.run(processes=processes, scheduler=scheduler)) as outcomes:
        for count, (config, row) in enumerate(outcomes, done + 1):
            _say(f"{count}/{total} {_name(grid, config)}: {row['status']}")

    print_table(
        [*grid.keys, "status", "cycles", "energy", "verdict", "error", "outputs_hash"],
        [[*(str(getattr(c, key)) for key in grid.keys), *_cells(rows[c])] for c in grid.points],
        labels=0,
    )
    if failed := sweep.unfinished:
        raise click.ClickException(
            f"{len(failed)} of {total} points failed, the first at "
            f"{_name(grid, failed[0])}: {rows[failed[0]]['error']}"
        )


def _say(text: str) -> None:
    print(f"anesim: {text}", file=sys.stderr)


def _name(grid: Grid, config: Config) -> str:
    return " ".join(f"{key}={getattr(config, key)}" for key in grid.keys)


def _cells(row: Outcome) -> list[str]:
    energy = quantity(row["energy_joules"], "J") if row["energy_joules"] else ""
    error = "" if row["output_error"] is None else percent(row["output_error"])
    cells = row["status"], row["cycles"], energy, row["verdict"], error, row["outputs_hash"]
    return [str(cell or "") for cell in cells]
