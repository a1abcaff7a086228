"""`anesim exec`: a program written for the Linux driver, with the chip behind its device."""

import json
import os
import shutil
import sys
from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..toolchain.formats.files import replacing
from .loading import check_destinations
from .options import FILE, config_options, engine_option

__all__ = ["command"]


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", metavar="-- COMMAND...", nargs=-1, required=True)
@engine_option
@config_options
@click.option("--report", type=FILE, metavar="FILE.json", help="Save the counters of all jobs.")
@click.option("--vcd", type=FILE, metavar="FILE", help="Write a waveform of all jobs.")
@click.option("--trace", multiple=True, metavar="GLOB", help="The signals for the waveform.")
@click.option(
    "--max-cycles", type=click.IntRange(min=1), metavar="N", help="Fail a job that takes longer."
)
def command(
    arguments: tuple[str, ...],
    engine: str,
    config: Config,
    report: Path | None,
    vcd: Path | None,
    trace: tuple[str, ...],
    max_cycles: int | None,
) -> int:
    """Run COMMAND with the chip as its /dev/accel/accel0, and exit with its status."""
    if not sys.platform.startswith("linux"):
        raise InputError(f"anesim exec works only on Linux, and this system is {sys.platform}")
    # These need what only Linux has, even to be imported.
    from ..sim.linux.accelerators import open_accelerator
    from ..sim.linux.command import run_command
    from ..sim.linux.device import Device
    from ..sim.linux.history import History

    if trace and not vcd:
        raise InputError("--trace chooses what --vcd writes, so give --vcd too")
    if not (executable := shutil.which(arguments[0])):
        raise InputError(f"cannot run {arguments[0]}: not found, or not executable")
    named = [Path(argument) for argument in arguments[1:] if os.path.isfile(argument)]
    check_destinations([report, vcd], Path(executable), named)

    with open_accelerator(
        engine, config, vcd=vcd, trace=trace, max_cycles=max_cycles
    ) as accelerator:
        history = History(accelerator.name, config)
        device = Device(accelerator, _complain, history.record if report else None)
        status = run_command(arguments, device)
    if report:
        with replacing(report) as file:
            file.write(json.dumps(history.as_json(), indent=1).encode() + b"\n")
    return status


def _complain(line: str) -> None:
    click.echo(f"anesim: error: {line}", err=True)
