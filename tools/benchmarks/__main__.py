"""Runs the benchmarks and prints their figures as Markdown."""

import click

from anesim.hdl.errors import InputError

from .decoding import decoding
from .engines import scaling, verilator, verilator2
from .networks import compiler, resnet
from .release import builds, release
from .verdict import verdict

# `verilator` runs in this process and so comes last: a child's peak memory starts at its parent's.
_ALL = (release, builds, scaling, resnet, verdict, compiler, decoding, verilator, verilator2)
BENCHMARKS = {each.__name__: each for each in _ALL}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all. Leave the machine otherwise idle."""
    for name in (name for name in BENCHMARKS if name in names or not names):
        try:
            heading, *rows = BENCHMARKS[name]()
        except InputError as error:
            raise click.ClickException(str(error)) from None
        lines = (f"| {' | '.join(row)} |" for row in (heading, *rows))
        click.echo(f"{next(lines)}\n|---|{'--:|' * (len(heading) - 1)}")
        click.echo("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
