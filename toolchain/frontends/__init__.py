"""Reads a model, ONNX or Core ML, into a network.

Each format has a package here with the functions `read`, `input_names` and `files`. None is
imported until a model of its format comes, as each needs an extra.
"""

from __future__ import annotations

from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from .signature import Arrays, Shapes

if TYPE_CHECKING:
    from ..network import Network

__all__ = [
    "Arrays",
    "ModelSource",
    "Shapes",
    "input_names",
    "is_model",
    "model_files",
    "read_model",
]

ModelSource: TypeAlias = str | PathLike[str] | Any  # a path, a ModelProto or an MLModel

_BY_SUFFIX = {".onnx": "onnx", ".mlpackage": "coreml", ".mlmodel": "coreml", ".mlmodelc": "coreml"}


def is_model(path: str | PathLike[str]) -> bool:
    """Whether the name is that of a model, which must be compiled, rather than of a program."""
    return Path(path).suffix.lower() in _BY_SUFFIX


def read_model(
    source: ModelSource, *, shapes: Shapes | None = None, inputs: Arrays | None = None
) -> Network:
    """The model's network. A node that cannot be read is noted there as a refusal.

    Symbolic dimensions come from `shapes` or from the sample `inputs`. An input that a node needs
    at compile time, such as the shape of a Reshape, is fixed at its value in `inputs`.
    """
    return _front_end(source).read(source, shapes or {}, {} if inputs is None else inputs)


def input_names(source: ModelSource) -> list[str]:
    """The inputs that a caller must give, in the model's order."""
    return _front_end(source).input_names(source)


def model_files(path: Path) -> set[Path]:
    """The files that the model at `path` is read from."""
    return _front_end(path).files(path)


def _front_end(source: ModelSource) -> ModuleType:
    if isinstance(source, str | PathLike):
        name = _BY_SUFFIX.get(Path(source).suffix.lower(), "onnx")
    else:
        name = "coreml" if type(source).__module__.startswith("coremltools") else "onnx"
    return import_module(f".{name}", __package__)
