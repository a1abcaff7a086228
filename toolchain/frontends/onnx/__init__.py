"""Reads ONNX models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..model import OpenModel
from ..signature import Arrays, Shapes
from .loading import ModelFile, Source, declaration

if TYPE_CHECKING:
    from ...network import Network

__all__ = ["open_model"]


class _OnnxModel(OpenModel):
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self.inputs = [declaration(value) for value in file.inputs(defaulted=False)]
        self.optional_inputs = [declaration(value) for value in file.inputs(defaulted=True)]
        self.outputs = [declaration(value) for value in file.model.graph.output]

    def files(self) -> set[Path]:
        return self._file.paths()

    def network(self, *, shapes: Shapes | None = None, inputs: Arrays | None = None) -> Network:
        raise NotImplementedError


def open_model(source: Source) -> OpenModel:
    return _OnnxModel(ModelFile(source))
