"""Synthesizes the chip and prints its figures as Markdown."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from anesim.cli.options import config_options
from anesim.hdl.chip import Chip
from anesim.hdl.config import Config
from anesim.hdl.core.core import Core
from anesim.hdl.errors import InputError
from anesim.sim.verilog import export

from .ecp5 import DEVICE, place_and_route
from .generic import synthesize
from .netlist import Block, SynthesisError, require_depth

FOLDER = Path("build", "synth")
DEEPEST = 45  # the deepest path allowed, in LUTs
SMALLEST_LISTED = 1000  # LUTs, flip-flops or memory bits


def _rows(block: Block, level: int = 0) -> Iterator[str]:
    # An array of copies, with no logic of its own, is listed as the copies.
    if [child.size.luts * child.copies for child in block.children] == [block.size.luts]:
        (child,) = block.children
        block = child._replace(name=child.name if child.copies > 1 else block.name)
    name = f"{'· ' * level}{block.name}{f' × {block.copies}' if block.copies > 1 else ''}"
    yield f"| {name} | {' | '.join(f'{figure:,}' for figure in (*block.size, block.path.depth))} |"
    for child in block.children:
        if max(child.size) >= SMALLEST_LISTED:
            yield from _rows(child, level + 1)


def _check_chip(config: Config) -> None:
    chip = synthesize(export(Chip(config)), "anesim_chip", FOLDER / "chip")
    click.echo("| Block | LUTs | Flip-flops | Memory bits | Depth |\n|---|--:|--:|--:|--:|")
    click.echo("\n".join(_rows(chip._replace(name="chip"))))
    click.echo(f"\nThe deepest path is {chip.path}.\n")
    require_depth(chip, DEEPEST)


def _place_core(config: Config) -> None:
    placement = place_and_route(Core(replace(config, lanes=8)), FOLDER / "ecp5")
    click.echo(f"One 8-lane core reaches {placement.megahertz:.1f} MHz on an {DEVICE}.\n")
    click.echo("| Cell | Used | Available |\n|---|--:|--:|")
    for kind, (used, available) in placement.used.items():
        click.echo(f"| {kind} | {used:,} | {available:,} |")


FLOWS = {"generic": _check_chip, "ecp5": _place_core}


@click.command()
@click.argument("flows", nargs=-1, type=click.Choice(list(FLOWS)))
@config_options
def main(flows: tuple[str, ...], config: Config) -> None:
    """Run the named flows, or both, and print their figures as Markdown.

    generic maps the whole chip to LUTs. It fails on a latch, a combinational loop, an SRAM made
    of logic or a path over 45 LUTs deep. ecp5 places and routes one core, with 8 lanes.
    """
    for flow in flows or FLOWS:
        FLOWS[flow](config)


if __name__ == "__main__":
    try:
        main()
    except (InputError, SynthesisError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
