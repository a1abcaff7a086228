"""From the command line's file names to a program and its input arrays."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.compiled import Compiled
from ..sim.runners.arrays import random_array
from ..toolchain.formats.files import check_writable, identity, replacing
from ..toolchain.frontends import OpenModel, is_model, open_model
from .array_files import read_inputs
from .pictures import as_input

__all__ = ["check_destinations", "check_unused", "load_job", "model_inputs", "save_json"]


def check_destinations(
    destinations: Sequence[Path | None], program: Path, sources: Sequence[Path | None] = ()
) -> None:
    """Refuses to write over the program, its weights, another source or another result."""
    paths = [path for path in destinations if path]
    for path in paths:
        check_writable(path)
    check_unused(paths, program, sources)


def check_unused(paths: Sequence[Path], program: Path, sources: Sequence[Path | None]) -> None:
    taken = {identity(path) for path in (program, *sources) if path}
    if is_model(program) and any(path.exists() for path in paths):
        taken.update(map(identity, open_model(program).files()))
    for path in paths:
        if identity(path) in taken and not path.is_char_device():
            raise InputError(f"{path} is already in use, and would be overwritten")
        taken.add(identity(path))


def load_job(
    path: Path,
    input_files: Sequence[str],
    *,
    config: Config,
    seed: int | None = None,
    layout: Path | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    placement: str = "chip",
) -> tuple[Compiled, dict[str, np.ndarray]]:
    """The program at `path`, compiled if it is a model, and an array for each of its inputs."""
    if is_model(path):
        if layout:
            raise InputError("--layout is for compiled programs, not for ONNX or Core ML")
        arrays = model_inputs(model := open_model(path), input_files)
        compiled = Compiled.of(model, config, shapes, arrays, placement)
    else:
        if shapes:
            raise InputError(
                "--shape is for ONNX or Core ML; a program's shapes are fixed. "
                "For a model, --shape takes NAME=DIMS"
            )
        if placement != "chip":
            raise InputError("--placement is for ONNX or Core ML; a program's layers are placed")
        compiled = Compiled.load(path, layout)
        if not compiled.program.plan.outputs:
            raise InputError(f"{path} names no output; describe its tensors with --layout")
        sizes = {port.name: port.shape for port in compiled.program.plan.inputs}
        arrays = read_inputs(
            input_files, list(sizes), (), lambda n, p: as_input(p, n, sizes[n], is_image=False)
        )

    for index, port in enumerate(compiled.program.plan.inputs):
        if port.name in arrays:
            continue
        if seed is None:
            raise InputError(
                f"input {port.name!r} of shape {port.shape} is missing; use -i or --random"
            )
        arrays[port.name] = random_array(port, np.random.default_rng([seed, index]))
    return compiled, arrays


def model_inputs(model: OpenModel, input_files: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays that the arguments of `-i` give to a model."""
    names, optional = ([d.name for d in group] for group in (model.inputs, model.optional_inputs))
    shapes = {d.name: d.shape for d in (*model.inputs, *model.optional_inputs)}
    return read_inputs(
        input_files,
        names,
        optional,
        lambda n, p: as_input(p, n, shapes[n], is_image=n in model.images),
    )


def save_json(path: Path, data: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=1).encode() + b"\n")
