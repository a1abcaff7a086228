"""Legacy networks, which are lists of layers. Each is read as the MIL operations it equals."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .....hdl.errors import InputError
from ....network import Value
from ....network.operators import require
from ...model import Declaration
from ..features import BGR, RGB, Feature, described
from ..reading import MAX_DEPTH, MAX_TURNS, BehindBlocker, Reading
from ..stage import Stage, Values
from . import hosted, images, movement, pointwise, products  # noqa: F401 (each registers its layers)
from .registry import Mil, read_layer

__all__ = ["LegacyNetwork"]

_FIRST_OF_ANY_RANK = (
    600  # in the schema, layers of lower numbers date from when all blobs had 5 axes
)
_COLOURS = {RGB: ("red", "green", "blue"), BGR: ("blue", "green", "red")}


class LegacyNetwork(Stage):
    """A blob is a tensor between layers. Unless the file asks for exact shapes, each has the axes
    [sequence][batch][channel][row][column].
    """

    def __init__(self, description: Any, network: Any) -> None:
        self.description, self._network = description, network
        self.outputs = [described(feature) for feature in description.output]
        self._blobs = {output.name: output.name for output in self.outputs}
        if hasattr(network, "labelProbabilityLayerName"):
            self._classify()
        for output in self.outputs:
            if output.dtype is None:
                raise InputError(f"output {output.name!r} is not a tensor")
        if not self.outputs:
            raise InputError("it has no outputs")

    def _classify(self) -> None:
        """The scores take the place of the best label, and of the dictionary of them all."""
        network, description = self._network, self.description
        self.labels = [*network.stringClassLabels.vector, *network.int64ClassLabels.vector]
        layers = [layer for layer in network.layers if layer.output]
        if not (layers and self.labels):
            raise InputError("its classifier has no layers or no labels")
        named = {layer.name: layer.output[0] for layer in layers}
        named |= {blob: blob for layer in layers for blob in layer.output}
        blob = named.get(network.labelProbabilityLayerName, layers[-1].output[0])
        name = description.predictedProbabilitiesName or blob
        others = [o for o in self.outputs if o.name not in (name, description.predictedFeatureName)]
        self.outputs = [Declaration(name, np.dtype(np.float32), (1, len(self.labels))), *others]
        self._blobs[name] = blob

    def features(self) -> list[Feature]:
        batch_axes = 0 if self._network.arrayInputShapeMapping else 2
        return [Feature(described(each), each.type, batch_axes) for each in self.description.input]

    def read(self, reading: Reading, inputs: Values) -> Values:
        b, mil = reading.b, Mil(reading)
        blobs: dict[str, Value | None] = dict.fromkeys(inputs)
        for feature in self.description.input:
            if x := inputs.get(feature.name):
                with b.source(reading.prefix + feature.name, "preprocessing"):
                    blobs[feature.name] = self._input(mil, feature, x)
        old = all(_number(layer) < _FIRST_OF_ANY_RANK for layer in self._network.layers)
        walk = _Walk(reading, blobs, compact=old and all(x.rank == 5 for x in blobs.values() if x))
        walk.run(self._network.layers)
        results = {}
        for name, _, shape in self.outputs:
            with b.source(reading.prefix + name, "output"):
                results[name] = (y := walk.blob(self._blobs[name])) and walk.shaped(y, shape)
        return results

    def _input(self, mil: Mil, feature: Any, x: Value) -> Value:
        if feature.type.HasField("imageType"):
            x = self._preprocessed(mil, feature, x)
            return x if self._network.imageInputShapeMapping else mil.ranked(x, 5)
        if self._network.arrayInputShapeMapping:
            return x
        vector = len(described(feature).shape or x.shape) == 1
        return mil.ranked(mil.shaped(x, (*x.shape, 1, 1)) if vector else x, 5)

    def _preprocessed(self, mil: Mil, feature: Any, x: Value) -> Value:
        for step in self._network.preprocessing:
            if step.featureName not in ("", feature.name):
                continue
            if step.HasField("meanImage"):
                mean = mil.b.constant(np.array(step.meanImage.meanImage, np.float32))
                x = mil.sub(x=x, y=mil.shaped(mean, x.shape[-3:]))
            elif step.HasField("scaler"):
                colours = _COLOURS.get(feature.type.imageType.colorSpace, ("gray",))
                bias = np.array([[[getattr(step.scaler, f"{c}Bias")]] for c in colours], np.float32)
                x = mil.affine(x, step.scaler.channelScale or 1, 0)
                x = mil.add(x=x, y=bias) if bias.any() else x
        return x


def _number(layer: Any) -> int:
    kind = layer.WhichOneof("layer")
    return layer.DESCRIPTOR.fields_by_name[kind].number if kind else 0


class _Walk:
    """Runs through layers. If `compact`, a sequence axis of size 1 is left out of each blob, so
    that no reshape stands between a convolution and what may be fused with it.
    """

    def __init__(self, reading: Reading, blobs: Values, *, compact: bool) -> None:
        self._reading, self._mil, self._compact = reading, Mil(reading), compact
        self._blobs = {name: x and self._held(x) for name, x in blobs.items()}
        self._leaving = ""  # the layer that ends this turn of a loop

    def blob(self, name: str) -> Value | None:
        if name not in self._blobs:
            raise InputError(f"{name!r} is used before any layer gives it")
        return self._blobs[name]

    def shaped(self, y: Value, declared: Sequence[Any] | None) -> Value:
        """An output, with the shape that is declared for it if that fits."""
        if y.is_open:
            return y
        sizes = [size for size in declared or () if isinstance(size, int)]
        if declared and len(sizes) == len(declared) and math.prod(sizes) == y.size:
            return self._mil.shaped(y, sizes)
        return self._mil.ranked(y, 5) if self._compact else y

    def run(self, layers: Sequence[Any], depth: int = 0) -> None:
        for layer in layers:
            kind, results = layer.WhichOneof("layer") or "unknown", None
            name = self._reading.prefix + (layer.name or "".join(layer.output[:1]))
            with self._reading.b.source(name, kind), suppress(BehindBlocker):
                require(depth < MAX_DEPTH, f"branches and loops nest more than {MAX_DEPTH} deep")
                results = self._results(layer, kind, depth + 1)
            for at, blob in enumerate(layer.output):
                self._blobs[blob] = results[at] if results else None
            if results is None:
                self._blobs |= dict.fromkeys(_written(layer))
            if self._leaving:
                return

    def _results(self, layer: Any, kind: str, depth: int) -> list[Value]:
        inputs, p = [self._needed(name) for name in layer.input], getattr(layer, kind, None)
        match kind, inputs:
            case "branch", [condition]:
                self._branch(layer.branch, condition, depth)
            case "loop", _:
                self._loop(layer.loop, inputs, depth)
            case "loopBreak" | "loopContinue", _:
                self._leaving = kind
            case _:
                results = read_layer(self._mil, kind, p, inputs)
                require(len(results) >= len(layer.output), f"it gives {len(results)} results")
                return [self._held(y) for y in results]
        require(not layer.output, "it gives no results")
        return []

    def _branch(self, p: Any, condition: Value, depth: int) -> None:
        if (holds := self._reading.holds(condition)) is not None:
            self.run((p.ifBranch if holds else p.elseBranch).layers, depth)
            return
        before, sides = self._blobs, []
        for network in (p.ifBranch, p.elseBranch):
            self._blobs = dict(before)
            self.run(network.layers, depth)
            leaving, self._leaving = self._leaving, ""
            require(not leaving, "it leaves a loop, and depends on the data")
            sides.append(self._blobs)
        taken, other = sides
        for name, x in taken.items():
            if (y := other.get(name)) is not x and name in other:
                pair = self._mil.alike(x, y) if x and y else None
                other[name] = (
                    self._reading.chosen(condition, pair[:1], pair[1:])[0] if pair else None
                )

    def _loop(self, p: Any, inputs: Sequence[Value], depth: int) -> None:
        def holds(condition: Value) -> bool:
            known = self._reading.holds(condition)
            require(known is not None, "its turns depend on the data; convert it to an ML program")
            return bool(known)

        reading, turn = self._reading, 0
        limit = inputs[0] if inputs else p.maxLoopIterations or math.inf
        while holds(self._mil.less(x=turn, y=limit)):
            self.run(p.conditionNetwork.layers, depth)
            if p.conditionVar and not holds(self._needed(p.conditionVar)):
                return
            turn, reading.turns = turn + 1, reading.turns + 1
            require(reading.turns <= MAX_TURNS, f"loops take more than {MAX_TURNS} turns")
            self.run(p.bodyNetwork.layers, depth)
            leaving, self._leaving = self._leaving, ""
            if leaving == "loopBreak":
                return

    def _needed(self, name: str) -> Value:
        if not (x := self.blob(name)):
            raise BehindBlocker
        return x

    def _held(self, y: Value) -> Value:
        if self._compact and y.rank == 5 and y.shape[0] == 1:
            return self._mil.shaped(y, y.shape[1:])
        return y if y.rank or y.is_open else self._mil.ranked(y, 1)


def _written(layer: Any) -> list[str]:
    """The blobs that the layers within a branch or a loop give."""
    branch, loop = layer.branch, layer.loop
    networks = branch.ifBranch, branch.elseBranch, loop.conditionNetwork, loop.bodyNetwork
    inner = (each for network in networks for each in network.layers)
    return [blob for each in inner for blob in (*each.output, *_written(each))]
