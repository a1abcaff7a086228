"""Synthesizes the chip and prints its figures as Markdown."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from anesim.cli.options import FILE, config_options
from anesim.hdl.chip import Chip
from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.sim.verilog import export
from anesim.sim.verilog.blocks import blocks

from .ecp5 import DEVICE, LUTS, NETLIST, Placement, map_to_cells, place_and_route, plan_floor
from .generic import synthesize
from .netlist import Block, SynthesisError, require_depth
from .programs import Programs
from .simulate import simulate

FOLDER = Path("build", "synth")
DEEPEST = 45  # the deepest path allowed, in LUTs
DEEPEST_SHORT = 24  # and with `short_paths`
FULLEST = 0.85  # of the part's LUTs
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


@dataclass(frozen=True)
class _Flows:
    config: Config
    programs: Programs
    jobs: tuple[Path, ...]

    def generic(self) -> None:
        verilog = export(Chip(self.config))
        chip = synthesize(verilog, "anesim_chip", FOLDER / "generic", self.programs)
        click.echo("| Block | LUTs | Flip-flops | Memory bits | Depth |\n|---|--:|--:|--:|--:|")
        click.echo("\n".join(_rows(chip._replace(name="chip"))))
        click.echo(f"\nThe deepest path is {chip.path}.\n")
        require_depth(chip, DEEPEST_SHORT if self.config.short_paths else DEEPEST)

    def lane(self) -> None:
        map_to_cells(blocks(self.config)["mac_lane"](), FOLDER / "lane", self.programs)
        self._place("One lane", FOLDER / "lane", megahertz=100)

    def cells(self) -> None:
        map_to_cells(Chip(self.config), FOLDER / "chip", self.programs)
        plan_floor(FOLDER / "chip")

    def route(self) -> None:
        megahertz = 1000 * self.config.clock_ghz
        placement = self._place("The chip", self._netlist().parent, megahertz=megahertz)
        used, available = placement.used[LUTS]
        if used > FULLEST * available:
            raise SynthesisError(f"the chip takes over {FULLEST:.0%} of the LUTs")
        if placement.megahertz < megahertz:
            raise SynthesisError(f"the chip does not reach its clock of {megahertz:g} MHz")

    def simulate(self) -> None:
        simulate(self._netlist(), self.jobs, self.programs)

    def _netlist(self) -> Path:
        if not (path := FOLDER / "chip" / NETLIST).exists():
            raise InputError(f"there is no {path}: run the flow `cells` first")
        return path

    def _place(self, what: str, folder: Path, *, megahertz: float) -> Placement:
        placement = place_and_route(folder, self.programs, megahertz=megahertz)
        click.echo(f"{what} reaches {placement.megahertz:.1f} MHz on an {DEVICE}.\n")
        click.echo("| Cell | Used | Available |\n|---|--:|--:|")
        for kind, (used, available) in placement.used.items():
            click.echo(f"| {kind} | {used:,} | {available:,} |")
        click.echo()
        return placement


FLOWS = ("generic", "lane", "cells", "route", "simulate")


@click.command(context_settings={"default_map": {"profile": "fpga"}})
@click.argument("flows", nargs=-1, type=click.Choice(FLOWS))
@click.option("--program", "jobs", multiple=True, type=FILE, help="One more for `simulate` to run.")
@click.option("--yosys", default=Programs().yosys, help="Another Yosys, such as a native one.")
@click.option("--nextpnr", default=Programs().nextpnr, help="Another nextpnr-ecp5.")
@config_options
def main(
    flows: tuple[str, ...], jobs: tuple[Path, ...], yosys: str, nextpnr: str, config: Config
) -> None:
    """Run the named flows, or all but the last, and print their figures as Markdown.

    \b
    generic   maps the chip to plain LUTs, and checks the depth of its paths
    lane      places and routes one lane on an ECP5
    cells     maps the chip to an ECP5's cells, and pins its block RAMs and multipliers
    route     places and routes that netlist, and checks its size and its clock
    simulate  runs programs on that netlist under Icarus Verilog
    """
    runner = _Flows(config, Programs(yosys, nextpnr), jobs)
    for flow in flows or FLOWS[:-1]:
        getattr(runner, flow)()


if __name__ == "__main__":
    try:
        main()
    except (InputError, SynthesisError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
