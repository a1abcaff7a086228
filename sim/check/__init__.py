"""Compares each layer of an ONNX model with FP32, and finds where the chip's arithmetic fails."""

import warnings
from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ...toolchain.compiler.observe import ObservedProgram
from ...toolchain.compiler.onnx_library import ModelSource
from ...toolchain.compiler.signature import Arrays, Shapes, by_name
from ..model import Model
from .comparison import Comparison
from .diagnosis import Finding, LayerCheck, diagnose

__all__ = ["Check", "Finding", "LayerCheck", "check_model"]


@dataclass(frozen=True)
class Check:
    layers: list[LayerCheck]
    findings: list[Finding]  # in the order of the layers


def check_model(
    model: ModelSource,
    inputs: Arrays,
    *,
    shapes: Shapes | None = None,
    engine: str = "auto",
    config: Config | None = None,
) -> Check:
    """Runs `model` on `engine`, and in onnx's reference evaluator."""
    config = config or Config()
    observed = ObservedProgram(model, shapes or {}, inputs, config)
    graph = observed.graph
    with Model(observed.program, engine, config) as chip, warnings.catch_warnings(action="ignore"):
        run = chip.run(inputs)  # its warning about inputs beyond FP16 becomes a finding
    counts = np.zeros((len(graph.nodes) + 1, 3), int)
    for index, task in zip(observed.task_layers, run.report.tasks, strict=True):
        counts[index] += task.saturated, task.vanished, task.overflowed

    comparison = Comparison(graph, by_name(inputs, graph.inputs), observed.results(run.buffers))
    layers = {
        node: LayerCheck(node.name, node.description, comparison.error(node.outputs[0]), *counters)
        for node, counters in zip(graph.nodes, counts.tolist(), strict=False)
        if node.outputs[0] in comparison.actual
    }
    return Check(list(layers.values()), diagnose(layers, comparison))
