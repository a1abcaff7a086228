"""Prints the holes: `python -m anesim.testbench.coverage build/coverage --source hdl`."""

import sys
from pathlib import Path

import click

from ...hdl.errors import InputError
from ...sim.simulator.coverage.counts import Counts
from .report import Report


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--source",
    "sources",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Report on this file or folder alone, with its branches that no run has built.",
)
@click.option("--toggles", is_flag=True, help="Print the port bits that did not toggle, too.")
@click.option(
    "--floor",
    default=0.0,
    type=click.FloatRange(0, 100),
    help="Exit with status 1 below this percentage of the branches.",
)
def main(folders: tuple[Path, ...], sources: tuple[Path, ...], toggles: bool, floor: float) -> None:
    """Add up the coverage in FOLDERS, print its holes, and write lcov's files into the first."""
    counts = Counts()
    try:
        for folder in dict.fromkeys(each.resolve() for each in folders):
            counts.add(Counts.load(folder))
        report = Report(counts, sources)
        if not any(report.summary()):
            raise InputError("there are no counts, or their source has been edited since")
        report.write(folders[0])
    except InputError as error:
        raise click.UsageError(str(error)) from None
    for line in *report.holes(), *(report.toggle_holes() if toggles else ()), *report.summary():
        click.echo(line)
    if not report.share("branch").percent >= floor:
        sys.exit(f"under the floor of {floor:g}% of the branches")


if __name__ == "__main__":
    main()
