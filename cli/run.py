"""`anesim run`."""

from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.model import Model
from ..sim.summary import summary
from ..sim.system.engines import list_signals
from ..sim.verdict import Verdict
from ..toolchain.analysis.accuracy import TOLERANCE
from ..toolchain.containers.bare import Layout
from ..toolchain.frontends import is_model
from . import display
from .array_files import check_saveable, input_paths, save_arrays
from .loading import check_destinations, load_job, save_json
from .options import (
    FILE,
    config_options,
    engine_option,
    input_options,
    layout_option,
    placement_option,
    shape_option,
)
from .patches import apply_patch
from .watching import parse_checkpoints, parse_trigger, parse_window, tracing_failure

__all__ = ["command"]


@click.command("run")
@click.argument("path", metavar="PROGRAM", type=FILE)
@input_options
@click.option("-o", "--output", type=FILE, metavar="OUT.npz", help="Save the outputs, by name.")
@engine_option
@config_options
@click.option(
    "--patch",
    "patches",
    multiple=True,
    metavar="TASK:BLOCK.REGISTER.FIELD=VALUE",
    help="Change a field first. A register's name or address stands for its whole word.",
)
@click.option("--html", type=FILE, metavar="FILE.html", help="Write a page that shows the run.")
@click.option("--vcd", type=FILE, metavar="FILE", help="Write a waveform: VCD, or FST if so named.")
@click.option("--trace", multiple=True, metavar="GLOB", help="The signals for the waveform.")
@click.option(
    "--window",
    metavar="FIRST:LAST|TASK|LAYER",
    callback=parse_window,
    help="The cycles for the waveform, or the number of a task, or the name of a layer.",
)
@click.option(
    "--trigger",
    "conditions",
    multiple=True,
    metavar="SIGNAL=VALUE",
    help="Write the 500 cycles on either side of the first in which all of these hold.",
)
@click.option(
    "--checkpoint",
    "checkpoints",
    multiple=True,
    metavar="CYCLE:FILE",
    callback=parse_checkpoints,
    help="Save the chip, its memory and the driver at a cycle.",
)
@click.option("--resume", type=FILE, metavar="FILE", help="Go on from a checkpoint of this run.")
@click.option("--report", type=FILE, metavar="FILE.json", help="Save all counters, task by task.")
@click.option("--timeline", type=FILE, metavar="FILE.json", help="Write a trace for Perfetto.")
@click.option(
    "--check", is_flag=True, help="Compare the RTL with the reference, and each layer with FP32."
)
@click.option(
    "--tolerance",
    type=float,
    metavar="FRACTION",
    help="Exit with status 1 if the outputs' error against FP32 is greater, such as 0.01.",
)
@click.option("--full", is_flag=True, help="Print every layer and assumption, not one screen.")
@placement_option
@shape_option
@layout_option
@click.option(
    "--max-cycles", type=click.IntRange(min=1), metavar="N", help="Give up after so many cycles."
)
def command(
    path: Path,
    input_files: tuple[str, ...],
    seed: int | None,
    output: Path | None,
    engine: str,
    config: Config,
    patches: tuple[str, ...],
    html: Path | None,
    vcd: Path | None,
    trace: tuple[str, ...],
    window: range | int | str | None,
    conditions: tuple[str, ...],
    checkpoints: dict[int, Path],
    resume: Path | None,
    report: Path | None,
    timeline: Path | None,
    check: bool,
    tolerance: float | None,
    full: bool,
    placement: str,
    shapes: dict[str, tuple[int, ...]],
    layout: Path | None,
    max_cycles: int | None,
) -> None:
    """Run PROGRAM on the chip: an .hwx, .ane, .anec, .onnx or .mlpackage, or a bare image."""
    if (trace or window is not None) and not vcd:
        raise InputError("--trace and --window choose what --vcd writes, so give --vcd too")
    if conditions and (window is not None or not vcd):
        raise InputError("--trigger chooses what --vcd writes, so give --vcd too, and no --window")
    if html and engine == "reference":
        raise InputError("--html is recorded from the RTL, so choose another engine than reference")
    if check and (patches or not is_model(path)):
        raise InputError("--check needs an .onnx file or an .mlpackage, and no --patch")
    if tolerance is not None and not is_model(path):
        raise InputError("--tolerance needs a model: a program has no network to compare with")
    described = [layout, Layout(layout).kernel_path] if layout else []
    check_destinations(
        [output, report, timeline, vcd, html, *checkpoints.values()],
        path,
        [*described, *filter(None, [resume]), *input_paths(input_files)],
    )
    if output and output.suffix == ".npy":
        raise InputError(f"the outputs are saved by name, so end {output} with .npz")
    if trace:  # so that a mistyped name fails before a model is compiled
        list_signals(config).find(trace)
    trigger = parse_trigger(conditions, config) if conditions else None
    compiled, inputs = load_job(
        path,
        input_files,
        config=config,
        seed=seed,
        layout=layout,
        shapes=shapes,
        placement=placement,
    )
    program = compiled.program
    if output:
        check_saveable([port.name for port in program.plan.outputs])
    for patch in patches:
        program = apply_patch(program, patch)
    recorder = None
    if html:
        from ..sim.page import Recorder, run_page  # loads parts of the RTL, so not for every run

        recorder = Recorder(program, config)

    allowed = TOLERANCE if tolerance is None else tolerance
    with (
        Model(compiled._replace(program=program), engine, config, tolerance=allowed) as model,
        display.showing_progress(model.engine) as progress,
    ):
        options = {
            "max_cycles": max_cycles,
            "vcd": vcd,
            "trace": trace,
            "window": trigger or window,
            "checkpoints": checkpoints,
            "resume": resume,
            "timeline": timeline,
            "progress": progress,
            "observer": recorder,
        }
        with tracing_failure(model, inputs, options):
            run = model.run(inputs, check=check, **options)
    if output:
        save_arrays(output, run.outputs)
    if report:
        save_json(report, run.report.as_json())
    if html:
        run_page(run.report, recorder, title=path.name).write(html)
    print(summary(run.report, full=full))
    if trigger and trigger.cycle is not None:
        print(f"The trigger held in cycle {trigger.cycle}.")
    broken = run.report.judgement.check and run.report.judgement.check.difference
    if broken or (tolerance is not None and run.report.verdict == Verdict.WRONG):
        raise click.ClickException(run.report.headline)
