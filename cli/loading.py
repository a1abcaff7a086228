"""From the command line's file names to a program and its input arrays, and back to an `.npz`."""

import os
import pickle
import tokenize
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.runners.arrays import random_array
from ..toolchain.containers import load_program
from ..toolchain.formats.files import check_writable, naming, replacing
from ..toolchain.formats.program import Program

__all__ = ["check_destinations", "is_onnx", "load_job", "save_arrays"]


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def check_destinations(
    destinations: Sequence[Path | None], program: Path, sources: Sequence[Path | None] = ()
) -> None:
    """Refuses to write over the program, its external data, another source or another result."""
    taken = {path.resolve() for path in (program, *sources) if path}
    if is_onnx(program) and any(path and path.exists() for path in destinations):
        from ..toolchain.compiler.onnx_library import data_files  # needs the onnx extra

        taken |= {path.resolve() for path in data_files(program)}
    for path in filter(None, destinations):
        check_writable(path)
        if path.resolve() in taken and not path.is_char_device():
            raise InputError(f"{path} is already in use, and would be overwritten")
        taken.add(path.resolve())


def load_job(
    path: Path,
    input_files: Sequence[str],
    *,
    config: Config,
    seed: int | None = None,
    layout: Path | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> tuple[Program, dict[str, np.ndarray]]:
    """The program at `path`, compiled if it is ONNX, and an array for each of its inputs."""
    given = [_read_input(text) for text in input_files]
    if is_onnx(path):
        from ..toolchain.compiler import compile_model, input_names  # needs the onnx extra

        if layout:
            raise InputError("--layout is for compiled programs, not for ONNX")
        arrays = _by_name(given, input_names(path))
        program = compile_model(path, shapes=dict(shapes or {}), config=config, inputs=arrays)
    else:
        if shapes:
            raise InputError("--shape is for ONNX; a compiled program's shapes are fixed")
        program = load_program(path, layout=layout)
        if not program.outputs:
            raise InputError(f"{path} names no output; describe its tensors with --layout")
        arrays = _by_name(given, [port.name for port in program.plan.inputs])

    for index, port in enumerate(program.plan.inputs):
        if port.name in arrays:
            continue
        if seed is None:
            raise InputError(
                f"input {port.name!r} of shape {port.shape} is missing; use -i or --random"
            )
        arrays[port.name] = random_array(port, np.random.default_rng([seed, index]))
    return program, arrays


def _by_name(
    given: Sequence[tuple[str | None, np.ndarray]], names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Named arrays go to their inputs, and the others to the inputs that are left, in order."""
    known = ", ".join(map(repr, names)) or "none"
    if len(given) > len(names):
        raise InputError(f"{len(given)} inputs given, but the program has {len(names)}: {known}")
    arrays = {}
    for name, array in given:
        if name is None:
            continue
        if name not in names:
            raise InputError(f"there is no input {name!r}; the program has {known}")
        if name in arrays:
            raise InputError(f"input {name!r} is given twice")
        arrays[name] = array
    unnamed = (array for name, array in given if name is None)
    return arrays | dict(zip([name for name in names if name not in arrays], unnamed, strict=False))


def _read_input(text: str) -> tuple[str | None, np.ndarray]:
    if "=" not in text or os.path.exists(text):
        return None, _read_array(text)
    name, _, path = text.partition("=")
    return name, _read_array(os.path.expanduser(path))


def _read_array(path: str) -> np.ndarray:
    """Maps the file, so that a header which claims a huge array costs nothing. Never unpickles."""
    with naming(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("not a regular file")
        try:
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            with open(path, "rb") as file:
                pickled = file.read(1) == pickle.PROTO or "Python objects" in str(error)
            if pickled:
                raise InputError("holds pickled objects, which anesim never loads") from None
            if zipfile.is_zipfile(path):
                raise InputError("an archive; save each input as an .npy file") from None
            raise InputError("truncated, or not an .npy file") from None


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Like `numpy.savez`, but for any names and with no suffix added."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
