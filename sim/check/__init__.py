"""Compares each layer of a model with FP32, finds what spoils the outputs, and tries remedies."""

from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ...toolchain.frontends import Arrays, ModelSource, Shapes, input_names, open_model
from ...toolchain.frontends.signature import by_name
from ...toolchain.network import Network
from .comparison import Comparison, LayerCheck
from .diagnosis import Finding, diagnose

__all__ = ["Check", "Finding", "LayerCheck", "check_model"]


@dataclass(frozen=True)
class Check:
    layers: list[LayerCheck]
    findings: list[Finding]  # overflows in the order of the layers, then losses by their harm
    error: float = 0.0  # the relative L2 error of the worst output
    masked: int = 0  # elements of the layers' results that are infinite because they are masks
    nans: int = 0  # elements of the outputs that are NaN in FP32, which `error` leaves out


def check_model(
    model: ModelSource | Network,
    inputs: Arrays,
    *,
    shapes: Shapes | None = None,
    engine: str = "auto",
    config: Config | None = None,
) -> Check:
    """Runs `model` on `engine` and in FP32. Remedies are tried on the reference engine."""
    if isinstance(model, Network):
        network, arrays = model, by_name(inputs, [terminal.name for terminal in model.inputs])
    else:
        opened = open_model(model)
        network = opened.network(shapes=shapes, inputs=inputs)
        arrays = by_name(
            inputs, input_names(opened), [each.name for each in opened.optional_inputs]
        )
    comparison = Comparison(network, arrays, engine, config or Config())
    results = (value for layer in comparison.layers for value in layer.results[-1:])
    masked = sum(
        np.count_nonzero(
            np.isinf(comparison.actual(v)) & comparison.masked(v, comparison.expected[v])
        )
        for v in results
    )
    layers = [layer.check for layer in comparison.layers]
    nans = sum(np.count_nonzero(np.isnan(array)) for array in comparison.truth.values())
    return Check(layers, diagnose(comparison), comparison.error, int(masked), int(nans))
