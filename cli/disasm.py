"""`anesim disasm`."""

import json
import sys
from pathlib import Path

import click

from ..toolchain.analysis.disasm import disassemble, listing
from ..toolchain.containers import load_program
from ..toolchain.frontends import is_model
from .options import FILE, layout_option, placement_option, shape_option

__all__ = ["command"]


@click.command("disasm")
@click.argument("path", metavar="PROGRAM", type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a listing.")
@layout_option
@placement_option
@shape_option
def command(
    path: Path,
    as_json: bool,
    layout: Path | None,
    placement: str,
    shapes: dict[str, tuple[int, ...]],
) -> None:
    """List the descriptors of PROGRAM: a container, a model, a bare image or a hexdump."""
    if is_model(path):
        from ..toolchain.compiler import compile_model  # a program starts sooner without it

        program = compile_model(path, shapes=shapes, placement=placement)
    else:
        program = load_program(path, layout=layout)
    if as_json:
        json.dump(disassemble(program), sys.stdout, indent=1)
        print()
    else:
        sys.stdout.writelines(line + "\n" for line in listing(program))
