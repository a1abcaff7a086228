"""`anesim verilog`: the chip or one block as Verilog, and the registers as a C header."""

import re
from collections.abc import Iterable
from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.simulator.verilog.names import snake_case
from ..sim.verilog import export_modules
from ..sim.verilog.blocks import blocks
from ..sim.verilog.header import c_header
from ..toolchain.formats.files import check_writable, identity, naming, replacing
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
@click.option(
    "--folder",
    type=FILE,
    metavar="FOLDER",
    help="Where to write a file for each module, and their list.",
)
@click.option("--header", type=FILE, metavar="FILE.h", help="Where to write the C header.")
@config_options
def command(
    block: str,
    split_structs: bool,
    output: Path | None,
    folder: Path | None,
    header: Path | None,
    config: Config,
) -> None:
    """Export the chip or one block as Verilog, and its registers as a C header."""
    choices = blocks(config)
    if (name := snake_case(block)) not in choices:
        raise InputError(f"unknown block {block!r}; choose from {', '.join(choices)}")
    if not (output or folder or header):
        raise InputError("give -o FILE.v, --folder FOLDER or --header FILE.h")
    if output and header and identity(output) == identity(header):
        raise InputError(f"-o and --header both name {output}")
    if folder and folder.is_file():
        raise InputError(f"{folder}: is not a folder")
    for path in filter(None, (output, header)):
        if not folder or identity(path.parent) != identity(folder):
            check_writable(path)

    files = {header: c_header()} if header else {}
    listed = _listed(folder)
    if output or folder:
        modules = export_modules(choices[name](), split_structs=split_structs)
        files |= {output: "\n".join(modules.values())} if output else {}
        if folder:
            files |= _one_file_each(modules, folder, taken=files)
            with naming(folder):
                folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        check_writable(path)
    for path, text in files.items():
        with replacing(path) as file:
            file.write(text.encode())
    for path in listed - _listed(folder):  # modules of the export that this one replaces
        if identity(path) not in map(identity, files):
            with naming(path):
                path.unlink(missing_ok=True)


def _listed(folder: Path | None) -> set[Path]:
    """The files of our modules that the file lists in a folder name."""
    found: set[Path] = set()
    for path in folder.glob("anesim_*.f") if folder else ():
        with naming(path):
            names = re.findall(rb"(?m)^(anesim_\w+\.v)\r?$", path.read_bytes())
        found |= {path.with_name(name.decode()) for name in names}
    return found


def _one_file_each(modules: dict[str, str], folder: Path, taken: Iterable[Path]) -> dict[Path, str]:
    """The file list is named after the top, and its paths are relative to itself."""
    files = {folder / f"{name}.v": text for name, text in modules.items()}
    files[folder / f"{[*modules][-1]}.f"] = "".join(f"{path.name}\n" for path in files)
    for path in taken:
        if identity(path) in map(identity, files):
            raise InputError(f"{path} is also one of the files of --folder")
    return files
