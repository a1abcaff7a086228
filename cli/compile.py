"""`anesim compile`."""

from pathlib import Path

import click

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..toolchain.containers import write_anec
from .loading import check_destinations, is_onnx
from .options import FILE, config_options, shape_option

__all__ = ["command"]


@click.command("compile")
@click.argument("path", metavar="MODEL.onnx", type=FILE)
@click.option(
    "-o", "--output", type=FILE, required=True, metavar="PROGRAM.anec", help="Where to write it."
)
@shape_option
@config_options
def command(path: Path, output: Path, shapes: dict[str, tuple[int, ...]], config: Config) -> None:
    """Compile an ONNX model to a program that runs without the onnx package."""
    from ..toolchain.compiler import compile_model  # needs the onnx extra

    check_destinations([output], path)
    if is_onnx(output):
        raise InputError(f"{output} would be taken for a model; end the name with .anec")
    program = compile_model(path, shapes=shapes, config=config)
    write_anec(program, output)
    print(
        f"{output}: {len(set(program.layers))} layers in {program.task_count} tasks, "
        f"{len(program.kernel):,} bytes of constants, {program.scratch_bytes:,} of scratch"
    )
    for kind, ports in (("input", program.plan.inputs), ("output", program.plan.outputs)):
        for port in ports:
            print(f"{kind} {port.name!r}: {port.dtype} {port.shape}")
