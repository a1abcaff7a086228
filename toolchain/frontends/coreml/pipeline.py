"""Pipelines: models that run in turn, each on the inputs and on the results of those before it."""

import math
from typing import Any

from ....hdl.errors import InputError
from ...network import Builder, Value
from .features import Feature, described
from .legacy import LegacyNetwork
from .package import NETWORKS, Package
from .program import Program
from .reading import Reading
from .stage import Stage, Values
from .suppression import Suppression

__all__ = ["stage_of"]

_PIPELINES = ("pipeline", "pipelineClassifier", "pipelineRegressor")


def stage_of(package: Package, specification: Any) -> Stage:
    """`specification` is a protobuf `Model`."""
    kind = specification.WhichOneof("Type")
    if kind == "mlProgram":
        return Program(package, specification)
    if kind in NETWORKS:
        return LegacyNetwork(specification.description, getattr(specification, kind))
    if kind == "nonMaximumSuppression":
        return Suppression(specification.description, specification.nonMaximumSuppression)
    if kind in _PIPELINES:
        body = getattr(specification, kind)
        return Pipeline(package, specification.description, getattr(body, "pipeline", body))
    held = f"a model of the kind {kind}" if kind else "no model"
    raise InputError(f"it holds {held}; only ML programs, networks and their pipelines are read")


class Pipeline(Stage):
    """A layer's name begins with that of its stage."""

    def __init__(self, package: Package, description: Any, pipeline: Any) -> None:
        self.description = description
        stages = [stage_of(package, model) for model in pipeline.models]
        names = [*pipeline.names, *(f"model{at}" for at in range(len(pipeline.names), len(stages)))]
        self._stages = list(zip(names, stages, strict=False))
        made = {output.name: output for stage in stages for output in stage.outputs}
        self.outputs = [made[each.name] for each in description.output if each.name in made]
        if not self.outputs:
            raise InputError("no model of its pipeline gives any of its outputs")
        self.states = [state for stage in stages for state in stage.states]
        self.labels = stages[-1].labels
        self.computes_in_fp32 = any(stage.computes_in_fp32 for stage in stages)

    def read(self, reading: Reading, inputs: Values) -> Values:
        values, outer = dict(inputs), reading.prefix
        for name, stage in self._stages:
            reading.prefix = f"{outer}{name}/"
            given: dict[str, Value | None] = {}
            for feature in stage.description.input:
                with reading.b.source(reading.prefix + feature.name, "input"):
                    given |= _handed_over(reading.b, feature, values)
            values |= stage.read(reading, given)
        reading.prefix = outer
        return values


def _handed_over(b: Builder, feature: Any, values: Values) -> dict[str, Value | None]:
    """A stage's input, in the shape and the type that the stage declares."""
    declared = name, dtype, shape = described(feature)
    if name not in values:
        if not feature.type.isOptional:
            raise InputError(f"nothing in its pipeline gives {name!r}")
        absent = Feature(declared, feature.type)
        sizes = absent.default_shape or tuple(n for n in shape or () if isinstance(n, int))
        return {} if absent.is_number else {name: absent.build(b, sizes, None, fixed=False)}
    if (x := values[name]) and dtype and not x.is_open:
        sizes = tuple(size for size in shape or () if isinstance(size, int))
        x = b.cast(
            b.reshape(x, sizes) if sizes == shape and math.prod(sizes) == x.size else x, dtype
        )
    return {name: x}
