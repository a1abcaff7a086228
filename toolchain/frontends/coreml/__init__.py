"""Reads Core ML programs: an `.mlpackage`, or the `MLModel` that coremltools returns."""

from pathlib import Path
from typing import Any

import numpy as np

from ...network import Builder, Network
from ..model import Declaration, OpenModel
from ..signature import Arrays, Shapes, by_name, input_shapes
from .features import Feature
from .package import Package
from .reader import ReadAgain, Reader, Retry
from .tensors import declaration

__all__ = ["CoreMLModel", "open_model"]


class CoreMLModel(OpenModel):
    """The package's default function. A classifier gives its scores, in the order of `labels`."""

    def __init__(self, package: Package) -> None:
        self._package = package
        described = {feature.name: feature.type for feature in package.description.input}
        self.states: list[Declaration] = []
        self._features: dict[str, Feature] = {}
        for value in package.function.inputs:
            if value.type.HasField("stateType"):
                self.states.append(declaration(value.name, value.type.stateType.wrappedType))
            else:
                declared = declaration(value.name, value.type)
                self._features[value.name] = Feature(declared, described.get(value.name))
        features = self._features.values()
        self.inputs = [f.declared for f in features if f.default is None]
        self.optional_inputs = [f.declared for f in features if f.default is not None]
        self._results, self.labels = package.results()
        self.outputs = [package.declared(value)._replace(name=n) for n, value in self._results]

    def files(self) -> set[Path]:
        return self._package.files()

    def hold(self) -> None:
        self._package.hold()

    def network(self, *, shapes: Shapes | None = None, inputs: Arrays | None = None) -> Network:
        names, optional = ([d.name for d in ds] for ds in (self.inputs, self.optional_inputs))
        arrays = by_name({} if inputs is None else inputs, names, optional)
        sizes, retry = self._input_shapes(shapes or {}, arrays), Retry()
        while True:
            try:
                return self._read(sizes, arrays, retry)
            except ReadAgain:
                continue  # `retry` has grown

    def _input_shapes(
        self, shapes: Shapes, arrays: dict[str, np.ndarray]
    ) -> dict[str, tuple[int, ...]]:
        """An input without a sample or a given shape has the default one."""
        declared = {n: f.shape_for(arrays.get(n)) for n, f in self._features.items()}
        defaults = {
            name: feature.default_shape
            for name, feature in self._features.items()
            if name not in arrays and feature.default_shape
        }
        return input_shapes(declared, {**defaults, **shapes}, arrays)

    def _read(
        self, sizes: dict[str, tuple[int, ...]], arrays: dict[str, np.ndarray], retry: Retry
    ) -> Network:
        b = Builder()
        reader = Reader(b, self._package, arrays.keys(), retry)
        for name, feature in self._features.items():
            reader.values[name] = feature.build(
                b, sizes[name], arrays.get(name), fixed=name in retry.fixed
            )
        for state in self.states:
            reader.declare_state(state)
        reader.read(self._package.block)
        for (name, value), declared in zip(self._results, self.outputs, strict=True):
            if result := reader.value(value):
                b.output(name, result, declared.dtype)
        return reader.finish()


def open_model(source: str | Path | Any) -> CoreMLModel:
    return CoreMLModel(Package.open(source))
