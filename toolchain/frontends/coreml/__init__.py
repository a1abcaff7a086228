"""Reads Core ML models: an `.mlpackage`, an `.mlmodel`, or an `MLModel` of coremltools."""

from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.files import naming
from ...network import Builder, Network
from ..model import OpenModel
from ..signature import Arrays, Shapes, by_name, input_shapes
from .package import Package
from .pipeline import stage_of
from .reading import ReadAgain, Reading, Retry

__all__ = ["CoreMLModel", "open_model"]


class CoreMLModel(OpenModel):
    """A classifier gives its scores, in the order of `labels`."""

    def __init__(self, package: Package) -> None:
        self._package, stage = package, stage_of(package, package.specification)
        self._stage, features = stage, stage.features()
        self._features = {feature.declared.name: feature for feature in features}
        self.inputs = [f.declared for f in features if f.default is None]
        self.optional_inputs = [f.declared for f in features if f.default is not None]
        self.images = [f.declared.name for f in features if f.is_image]
        self.outputs, self.states, self.labels = stage.outputs, stage.states, stage.labels
        self.computes_in_fp32 = stage.computes_in_fp32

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
        reading = Reading(b, arrays.keys(), retry)
        inputs = {
            name: feature.build(b, sizes[name], arrays.get(name), fixed=name in retry.fixed)
            for name, feature in self._features.items()
            if name in arrays or feature.default is None or not feature.is_number
        }
        results = self._stage.read(reading, inputs)
        for declared in self.outputs:
            if result := results[declared.name]:
                b.output(declared.name, result, declared.dtype)
        network = reading.finish()
        if self.computes_in_fp32:
            network.fp32_layers = frozenset(node.name for node in network.nodes)
        return network


def open_model(source: str | Path | Any) -> CoreMLModel:
    package = Package.open(source)
    with naming(source) if isinstance(source, str | PathLike) else nullcontext():
        return CoreMLModel(package)
