"""`anesim compare`."""

from pathlib import Path

import click

from ..hdl.config import Config
from ..sim.compare import side_by_side
from ..sim.compiled import Compiled
from ..sim.model import Model
from ..sim.page import comparison_page
from ..toolchain.formats.files import naming
from ..toolchain.frontends import is_model, open_model
from . import display
from .array_files import input_paths
from .loading import check_destinations, load_job, save_json
from .options import FILE, config_options, engine_option, input_options, shape_option

__all__ = ["command"]


@click.command("compare")
@click.argument("first", metavar="A", type=FILE)
@click.argument("second", metavar="B", type=FILE)
@input_options
@engine_option
@config_options
@shape_option
@click.option("--report", type=FILE, metavar="FILE.json", help="Save the comparison.")
@click.option("--html", type=FILE, metavar="FILE.html", help="Write a page that shows it.")
def command(
    first: Path,
    second: Path,
    input_files: tuple[str, ...],
    seed: int | None,
    engine: str,
    config: Config,
    shapes: dict[str, tuple[int, ...]],
    report: Path | None,
    html: Path | None,
) -> None:
    """Run the models or programs A and B on the same inputs, and compare costs and outputs.

    Inputs and --shape go by A's names. If B has others, it takes the inputs in A's order.
    """
    for path in (first, second):
        check_destinations([report, html], path, input_paths(input_files))
    a, inputs = load_job(first, input_files, config=config, seed=seed, shapes=shapes)
    in_order = [inputs[port.name] for port in a.program.plan.inputs]
    if is_model(second):
        model = open_model(second)
        others = inputs if inputs.keys() >= {each.name for each in model.inputs} else in_order
        with naming(second):
            b = Compiled.of(model, config, None, others)
    else:
        b = Compiled.load(second)
        others = inputs if inputs.keys() == {p.name for p in b.program.plan.inputs} else in_order
    runs = []
    for compiled, arrays in ((a, inputs), (b, others)):
        with (
            Model(compiled, engine, config) as chip,
            display.showing_progress(chip.engine) as shown,
        ):
            runs.append(chip.run(arrays, progress=shown))
    comparison = side_by_side(*runs)
    if report:
        save_json(report, comparison.as_json())
    if html:
        names = (first.name, second.name) if first.name != second.name else (first, second)
        comparison_page(comparison, names=(str(names[0]), str(names[1]))).write(html)
    print(comparison)
