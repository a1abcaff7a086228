"""`anesim verilog`: the chip or one block as Verilog, and the registers as a C header."""

from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.simulator.verilog.names import snake_case
from ..sim.verilog import export
from ..sim.verilog.blocks import blocks
from ..sim.verilog.header import c_header
from ..toolchain.formats.files import check_writable, identity, replacing
from .options import FILE, config_options

__all__ = ["command"]


@click.command("verilog")
@click.option(
    "--block",
    default="chip",
    show_default=True,
    metavar="NAME",
    help="The component to export, such as core, mac_lane, lut or task_manager.",
)
@click.option(
    "--split-structs", is_flag=True, help="Give each field of a struct port a port of its own."
)
@click.option("-o", "--output", type=FILE, metavar="FILE.v", help="Where to write the Verilog.")
@click.option("--header", type=FILE, metavar="FILE.h", help="Where to write the C header.")
@config_options
def command(
    block: str, split_structs: bool, output: Path | None, header: Path | None, config: Config
) -> None:
    """Export the chip or one block as Verilog, and its registers as a C header."""
    choices = blocks(config)
    if (name := snake_case(block)) not in choices:
        raise InputError(f"unknown block {block!r}; choose from {', '.join(choices)}")
    paths = [path for path in (output, header) if path is not None]
    if not paths:
        raise InputError("give -o FILE.v, --header FILE.h or both")
    if len({identity(path) for path in paths}) < len(paths):
        raise InputError(f"-o and --header both name {output}")
    for path in paths:
        check_writable(path)

    def verilog() -> str:
        return export(choices[name](), split_structs=split_structs)

    for target, text in (output, verilog), (header, c_header):
        if target is not None:
            with replacing(target) as file:
                file.write(text().encode())
