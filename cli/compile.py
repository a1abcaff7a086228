"""`anesim compile`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.host_layers import host_lines
from ..sim.text import counted, printable
from ..toolchain.compiler import compile_network
from ..toolchain.compiler.listing import list_network, list_schedule
from ..toolchain.compiler.placement import Placed
from ..toolchain.containers import write_anec
from ..toolchain.formats.host import layer_places_in
from ..toolchain.formats.program import Program
from ..toolchain.formats.split import AnyProgram
from ..toolchain.frontends import is_model, open_model, read_model
from .array_files import input_paths
from .loading import check_destinations, model_inputs
from .options import FILE, config_options, placement_option, shape_option

__all__ = ["beyond_libane", "command", "port_text", "sample_option", "size_text"]

_NAME_WIDTH = 80
_HOST_REASONS = 8

sample_option = click.option(
    "-i",
    "--input",
    "input_files",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Sample inputs, .npy or .npz. They settle open shapes, and values needed to compile.",
)


def port_text(name: str, dtype: str, shape: tuple[int, ...], is_open: bool = False) -> str:
    sizes = "in a shape that depends on the data" if is_open else shape
    return f"{printable(repr(name), _NAME_WIDTH)}: {dtype} {sizes}"


def size_text(program: AnyProgram) -> str:
    jobs = program.jobs
    split = f" in {counted(len(jobs), 'job')}" * (len(jobs) > 1)
    return (
        f"{counted(program.task_count, 'task')}{split}, "
        f"{sum(len(job.kernel) for job in jobs):,} bytes of constants, "
        f"{sum(job.scratch_bytes for job in jobs):,} of scratch"
    )


def beyond_libane(program: AnyProgram) -> Iterator[str]:
    """What a program needs that a driver which binds one FP16 buffer to each port does not do."""
    if not isinstance(program, Program):
        yield "the host and the chip take turns" if program.jobs else "the host does everything"
        return
    plan = program.plan
    work = Counter(
        "ONNX" if step.graph else step.operation
        for step in (*plan.before, *plan.after)
        if step.operation != "reshape"
        and not (step.operation == "cast" and step.options["dtype"].startswith("float"))
    )
    if work:
        steps = ", ".join(f"{count} {operation}" for operation, count in work.items())
        yield f"the host has steps to do ({steps})"
    tensors = (*program.inputs, *program.outputs)
    if len({tensor.bar for tensor in tensors}) < len(tensors):
        yield f"its {len(tensors)} inputs and outputs share buffers"
    elif not work and (len(plan.inputs), len(plan.outputs)) != (
        len(program.inputs),
        len(program.outputs),
    ):
        yield "its buffers are not one for each input and output"
    if plan.states:
        yield "it keeps state between jobs"


@click.command("compile")
@click.argument("path", metavar="MODEL", type=FILE)
@click.option("-o", "--output", type=FILE, metavar="PROGRAM.anec", help="Where to write it.")
@click.option(
    "--dump",
    type=click.Choice(["network", "schedule"]),
    help="Print each job's operators after fusion, or its tasks with their places and tiles.",
)
@shape_option
@sample_option
@config_options
@placement_option
def command(
    path: Path,
    output: Path | None,
    dump: str | None,
    shapes: dict[str, tuple[int, ...]],
    input_files: tuple[str, ...],
    config: Config,
    placement: str,
) -> None:
    """Compile MODEL, an .onnx or .mlpackage, to a program that runs without the model."""
    if not (output or dump):
        raise click.UsageError("give -o PROGRAM.anec, or --dump, or both")
    check_destinations([output], path, input_paths(input_files))
    if output and is_model(output):
        raise InputError(f"{output} would be taken for a model; end the name with .anec")
    model = open_model(path)
    network = read_model(model, shapes=shapes, inputs=model_inputs(model, input_files))
    if dump:
        print(*_dumped(Placed(network, config, placement), dump), sep="\n")
    if output:
        _save(compile_network(network, config, placement=placement), output)


def _dumped(placed: Placed, what: str) -> Iterator[str]:
    placed.require()
    for number, job in enumerate(placed.compilations):
        yield f"job {number}"
        yield from (
            list_network(job.network) if what == "network" else list_schedule(job.complete()[0])
        )
    yield from host_lines(placed.places, None)


def _save(program: AnyProgram, output: Path) -> None:
    write_anec(program, output)
    layers = counted(len(set(program.layers)), "layer")
    print(f"{printable(str(output))}: {layers} in {size_text(program)}")
    for kind, ports in (("input", program.plan.inputs), ("output", program.plan.outputs)):
        for port in ports:
            print(kind, port_text(port.name, port.dtype, port.shape, port.is_open))
    for line in host_lines(layer_places_in(program.metadata), _HOST_REASONS):
        print(line)
    if needs := "; ".join(beyond_libane(program)):
        print(f"this file needs anesim, and libane cannot bind it: {needs}")
