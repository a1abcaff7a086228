"""Reads ONNX models: `reader` walks the graph, and `operators` build each node's network."""

from collections.abc import Iterable
from pathlib import Path

from ...network import Network
from ..model import OpenModel
from ..signature import Arrays, Shapes, by_name, input_shapes
from ..weights import Stored
from .loading import ModelFile, OnnxSource, declaration
from .reader import Reader

__all__ = ["open_model"]


class _OnnxModel(OpenModel):
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self.inputs = [declaration(value) for value in file.inputs(defaulted=False)]
        self.optional_inputs = [declaration(value) for value in file.inputs(defaulted=True)]
        self.outputs = [declaration(value) for value in file.model.graph.output]

    def files(self) -> set[Path]:
        return self._file.paths()

    def hold(self) -> None:
        self._file.hold()

    def weights(self, network: Network) -> Iterable[Stored]:
        return self._file.weights()

    def network(self, *, shapes: Shapes | None = None, inputs: Arrays | None = None) -> Network:
        given = by_name(
            {} if inputs is None else inputs,
            *(
                [declared.name for declared in group]
                for group in (self.inputs, self.optional_inputs)
            ),
        )
        ports = [*self.inputs, *(port for port in self.optional_inputs if port.name in given)]
        sizes = input_shapes({port.name: port.shape for port in ports}, shapes or {}, given)
        return Reader(self._file).read([p._replace(shape=sizes[p.name]) for p in ports], given)


def open_model(source: OnnxSource) -> OpenModel:
    return _OnnxModel(ModelFile(source))
