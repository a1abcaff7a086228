"""`anesim fix`."""

from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.fix import fix_model
from ..sim.text import counted, percent, printable
from ..toolchain.formats.strangers import refuse_strangers
from ..toolchain.frontends import is_model
from . import display
from .array_files import input_paths
from .loading import check_destinations, check_unused, load_job, save_json
from .options import FILE, config_options, input_options, shape_option

__all__ = ["command"]


@click.command("fix")
@click.argument("path", metavar="MODEL", type=FILE)
@input_options
@click.option("-o", "--output", type=FILE, required=True, metavar="FIXED", help="The new model.")
@click.option(
    "--tolerance",
    type=float,
    metavar="FRACTION",
    help="Aim for this error, and exit with status 1 if it is missed. Otherwise the aim is 0.01.",
)
@click.option("--report", type=FILE, metavar="FILE.json", help="Save the remedies and the errors.")
@config_options
@shape_option
def command(
    path: Path,
    input_files: tuple[str, ...],
    seed: int | None,
    output: Path,
    tolerance: float | None,
    report: Path | None,
    config: Config,
    shapes: dict[str, tuple[int, ...]],
) -> None:
    """Write MODEL, an .onnx or an .mlpackage, with the remedies that --check finds for it."""
    refuse_strangers(path)
    if not is_model(path):
        raise InputError(f"{path} is a program; only an .onnx file or an .mlpackage can be fixed")
    check_destinations([report], path, [output, *input_paths(input_files)])
    is_package = output.suffix.lower() == ".mlpackage" and output.is_dir()
    (check_unused if is_package else check_destinations)([output], path, input_paths(input_files))
    _, inputs = load_job(path, input_files, config=config, seed=seed, shapes=shapes)
    aim = {} if tolerance is None else {"tolerance": tolerance}
    with display.showing_status("trying remedies on the reference engine"):
        fix = fix_model(path, inputs, output, shapes=shapes, config=config, **aim)
    if report:
        save_json(report, fix.as_json())
    print(fix, f"wrote {printable(str(output))}", sep="\n")
    if tolerance is not None and not fix.is_within(tolerance):
        nans = f", apart from {counted(fix.nans, 'NaN')}" * bool(fix.nans)
        raise click.ClickException(f"the outputs' error is still {percent(fix.error_after)}{nans}")
