"""`anesim signals`."""

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.simulator.design.catalogue import Entry
from ..sim.system.engines import list_signals
from .options import config_options

__all__ = ["command"]

_NAME_WIDTH = 84  # a longer name pushes only its own line out


@click.command("signals")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option("--block", metavar="NAME", help="List one block alone, such as packet_parser.")
@click.option("--every-copy", is_flag=True, help="List all cores and lanes, not just the first.")
@config_options
def command(globs: tuple[str, ...], block: str | None, every_copy: bool, config: Config) -> None:
    """List the names, widths and meanings of the signals that match a GLOB, such as '*.parser'.

    These are the names for --trace and for a bench. A * crosses dots, and the name of a module
    stands for everything in it.
    """
    if block is None:
        catalogue = list_signals(config)
    else:
        from ..sim.simulator.verilog.names import snake_case
        from ..sim.verilog.blocks import blocks  # loads all of the RTL

        if (name := snake_case(block)) not in (known := blocks(config)):
            raise InputError(f"no block is named {block!r}; choose from {', '.join(known)}")
        catalogue = list_signals(known[name])
    entries = list(catalogue.find(globs or ["*"], every_copy=every_copy))
    width = min(max(len(entry.name) for entry in entries), _NAME_WIDTH)
    print(f"{'name':{width}}   bits  kind      meaning")
    for entry in entries:
        print(f"{entry.name:{width}}  {entry.width:5}  {entry.kind:8}  {_meaning(entry)}".rstrip())


def _meaning(entry: Entry) -> str:
    """What the source says about it, and then how to read its bits."""
    probe = entry.probe
    notes = [
        entry.meaning.removesuffix("."),
        f"{entry.rows} rows" if entry.rows else "",
        "an FP16 number" if probe.kind == "float16" else "signed" if probe.signed else "",
        ", ".join(f"{value} {label}" for value, label in probe.labels),
    ]
    return "; ".join(filter(None, notes))
