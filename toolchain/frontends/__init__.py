"""Reads a model, ONNX or Core ML, into a network.

Each format has a package here, whose `open_model` returns an `OpenModel`. None is imported until
a model of its format comes, as each needs an extra.
"""

from __future__ import annotations

import sys
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ..formats.strangers import refuse_strangers
from .model import Declaration, OpenModel
from .signature import Arrays, Shapes

if TYPE_CHECKING:
    from ..network import Network

__all__ = [
    "Arrays",
    "Declaration",
    "ModelSource",
    "OpenModel",
    "Shapes",
    "is_model",
    "open_model",
    "read_model",
]

# `Any` is a ModelProto, an MLModel or a PyTorch module.
ModelSource: TypeAlias = str | PathLike[str] | OpenModel | Any

_BY_SUFFIX = {".onnx": "onnx", ".mlpackage": "coreml", ".mlmodel": "coreml", ".mlmodelc": "coreml"}


def is_model(path: str | PathLike[str]) -> bool:
    """Whether the name is that of a model, which must be compiled, rather than of a program."""
    return Path(path).suffix.lower() in _BY_SUFFIX


def open_model(source: ModelSource) -> OpenModel:
    if isinstance(source, OpenModel):
        return source
    if isinstance(source, str | PathLike):
        refuse_strangers(source)
        name = _BY_SUFFIX.get(Path(source).suffix.lower(), "onnx")
    elif (torch := sys.modules.get("torch")) and isinstance(source, torch.nn.Module):
        name = "pytorch"
    else:
        name = "coreml" if type(source).__module__.startswith("coremltools") else "onnx"
    return import_module(f".{name}", __package__).open_model(source)


def read_model(
    source: ModelSource, *, shapes: Shapes | None = None, inputs: Arrays | None = None
) -> Network:
    """The model's network, as `OpenModel.network` describes it."""
    return open_model(source).network(shapes=shapes, inputs=inputs)
