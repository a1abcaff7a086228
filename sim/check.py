"""Compares each layer of an ONNX model with FP32, and finds where the chip's arithmetic gives out.

A layer is blamed only for what it does itself. One that receives a wrong infinity is passed over,
and an error counts if it is still there when FP32 is given the chip's own inputs to the layer.
"""

import math
import warnings
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, replace

import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..toolchain.compiler.fuse import RANGE_SHIFT
from ..toolchain.compiler.graph import FP16_MAX, Graph, Node, Unsupported
from ..toolchain.compiler.observe import ObservedProgram
from ..toolchain.compiler.onnx_library import ModelSource, evaluate
from ..toolchain.compiler.operators import OPERATORS
from ..toolchain.compiler.operators.convolution import folded_weights
from ..toolchain.compiler.signature import Arrays, Shapes, by_name
from .model import Model

__all__ = ["TOLERANCE", "Check", "Finding", "LayerCheck", "check_model"]

TOLERANCE = 0.05  # of a layer's relative L2 error; a healthy 4096-term product on the M1 has 0.03
_MASK = -1e30  # attention masks use numbers below this to mean minus infinity, which FP16 has
_ROUNDS_TO_INFINITY = 65520

Tensors = MutableMapping[str, np.ndarray]


@dataclass(frozen=True)
class LayerCheck:
    """`error` is the relative L2 distance from FP32. The rest are the chip's counters."""

    name: str
    operators: str
    error: float
    saturated: int
    vanished: int
    overflowed: int


@dataclass(frozen=True)
class Finding:
    layer: LayerCheck
    problem: str
    element: str
    remedy: str
    hidden_by: str = ""  # the layer after which an infinity no longer shows

    def __str__(self) -> str:
        hidden = f"  hidden: {self.hidden_by!r} turns this infinity into a finite number\n"
        return (
            f"{self.layer.name!r} ({self.layer.operators}): {self.problem}\n"
            f"  element: {self.element}\n{hidden if self.hidden_by else ''}  remedy: {self.remedy}"
        )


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
    """Runs `model` on `engine` and in onnx's reference evaluator."""
    config = config or Config()
    observed = ObservedProgram(model, shapes or {}, inputs, config)
    graph = observed.graph
    with Model(observed.program, engine, config) as chip, warnings.catch_warnings(action="ignore"):
        run = chip.run(inputs)  # its warning about inputs beyond FP16 becomes a finding
    counts = np.zeros((len(graph.nodes) + 1, 3), int)
    for index, task in zip(observed.task_layers, run.report.tasks, strict=True):
        counts[index] += task.saturated, task.vanished, task.overflowed

    given = {
        name: array.reshape(graph.shapes[name]).astype(_wide(graph.dtypes[name]))
        for name, array in by_name(inputs, graph.inputs).items()
    }
    expected: Tensors = ChainMap(given, graph.constants)
    actual: Tensors = {}
    layers, findings = [], {}
    for node, counters in zip(graph.nodes, counts.tolist(), strict=False):
        _evaluate(node, graph, expected)
        actual |= {n: observed.read(n, run.buffers) for n in node.outputs if observed.on_chip(n)}
        if (result := node.outputs[0]) in actual:
            error = _error(actual[result], expected[result])
            layers.append(LayerCheck(node.name, node.description, error, *counters))
            if finding := _diagnose(layers[-1], node, graph, actual, expected):
                findings[result] = finding
    hiders = {result: _hider(result, graph, actual, expected) for result in findings}
    return Check(layers, [replace(findings[name], hidden_by=hiders[name]) for name in findings])


def _wide(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


def _evaluate(node: Node, graph: Graph, tensors: Tensors) -> None:
    for proto in node.origin:
        operands = {name: tensors[name] for name in proto.input if name}
        operands = {name: a.astype(_wide(a.dtype), copy=False) for name, a in operands.items()}
        try:
            results = evaluate(proto, graph.opset, operands)
        except Unsupported as reason:
            raise InputError(f"cannot check {proto.name!r} ({proto.op_type}): {reason}") from None
        tensors.update({name: a.astype(_wide(a.dtype), copy=False) for name, a in results.items()})


def _misses(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The distance at each element. The chip has no NaN to be compared with one."""
    with np.errstate(invalid="ignore"):
        expected = np.where(expected < _MASK, -np.inf, expected).astype(float)
        return np.where((actual == expected) | np.isnan(expected), 0, abs(actual - expected))


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    size = np.linalg.norm(expected[np.isfinite(expected) & (expected > _MASK)].astype(float))
    return float(np.linalg.norm(_misses(actual, expected).ravel()) / max(size, 1e-30))


def _wrong_infinities(name: str, actual: Tensors, expected: Tensors) -> np.ndarray:
    if name not in actual:
        return np.zeros((), bool)
    return np.isinf(actual[name]) & (_misses(actual[name], expected[name]) > 0)


def _at(name: str, scores: np.ndarray) -> tuple[str, tuple[int, ...]]:
    index = tuple(map(int, np.unravel_index(np.argmax(scores), scores.shape)))
    return f"{name!r}{list(index)}", index


def _operands(node: Node, actual: Tensors, expected: Tensors) -> Iterator[tuple[str, np.ndarray]]:
    """What the compiler or the host rounds to FP16 for this layer, each with a name."""
    if "weights" in node.attributes:
        yield "weights", folded_weights(node)
    for name in ("scale", "bias"):
        values = node.attributes.get(name)
        if values is not None and (
            name == "bias" or (node.operator == "affine" and values.size > 1)
        ):
            yield name, values
    for index, name in enumerate(node.inputs):
        if name and name not in actual and index not in OPERATORS[node.operator].constant:
            yield name, expected[name]


def _diagnose(
    layer: LayerCheck, node: Node, graph: Graph, actual: Tensors, expected: Tensors
) -> Finding | None:
    for name, values in _operands(node, actual, expected):
        beyond = (abs(values) >= _ROUNDS_TO_INFINITY) & (values > _MASK) & np.isfinite(values)
        if beyond.any():
            where, index = _at(name, np.where(beyond, abs(values), 0))
            return Finding(
                layer,
                f"a weight or input lies beyond {FP16_MAX:.0f}, and becomes infinite in FP16",
                f"{where} is {values[index]:.6g}",
                f"divide {name!r} by {_shift(abs(values[index]) / 2**14)}, and compensate later",
            )
    if any(_wrong_infinities(name, actual, expected).any() for name in node.inputs):
        return None

    result = node.outputs[0]
    got, wanted = actual[result], expected[result]
    infinite = _wrong_infinities(result, actual, expected)
    if not (layer.saturated or infinite.any()):
        if layer.error <= TOLERANCE:
            return None
        local: Tensors = ChainMap({n: actual[n] for n in node.inputs if n in actual}, expected)
        _evaluate(node, graph, local)
        if _error(got, wanted := local[result]) <= TOLERANCE:
            return None

    sums = expected[node.origin[0].output[0]]  # ahead of whatever is fused behind
    scores = infinite if infinite.any() else abs(sums) if layer.saturated else _misses(got, wanted)
    where, index = _at(result, scores)
    element = f"{where} is {got[index]:.6g} on the chip and {wanted[index]:.6g} in FP32"
    if layer.saturated and not infinite.any():
        element += f", from a sum of {sums[index]:.6g} whose overflow the result does not show"
    peak = max(float(np.nanmax(abs(values), initial=0)) for values in (sums, wanted))
    problem, remedy = _explain(layer, bool(infinite.any()), peak)
    return Finding(layer, problem, element, remedy)


def _explain(layer: LayerCheck, infinite: bool, peak: float) -> tuple[str, str]:
    shrink, grow = _shift(peak / 2**13), _shift(min(1 / max(peak, 1e-30), 2**14))
    if layer.saturated:
        return (
            f"accumulator overflow: {layer.saturated:,} saturated, for a running sum ends at 32768",
            f"divide the weights, or one operand, by {shrink} and multiply the result by {shrink}",
        )
    if layer.overflowed:
        return (
            f"FP16 overflow in the planar engine: {layer.overflowed:,} infinite results",
            f"divide its operands so that every result stays below {FP16_MAX:.0f}",
        )
    if infinite:
        return (
            "FP16 overflow in the scale or activation that follows the sum",
            f"clip or shift its input so that the result stays below {FP16_MAX:.0f}",
        )
    if layer.vanished:
        return (
            f"vanished products: {layer.vanished:,} fell below the accumulator's step of 2^-16",
            f"multiply the weights, or one operand, by {grow} and divide the result by {grow}",
        )
    return (
        "lost precision, in FP16 or between the 33 knots of a table",
        "scale its input toward 1, and avoid differences of nearly equal numbers",
    )


def _shift(ratio: float) -> int:
    """A power of two of at least `ratio`, large enough for the compiler to leave it unfolded."""
    return 2 ** max(math.ceil(math.log2(min(max(ratio, 1), 1e38))), RANGE_SHIFT)


def _hider(name: str, graph: Graph, actual: Tensors, expected: Tensors) -> str:
    """The first layer that takes in a wrong infinity which stems from `name`, and returns none."""
    carriers = {name} if _wrong_infinities(name, actual, expected).any() else set()
    for node in graph.nodes:
        if carriers.intersection(node.inputs):
            passed = [n for n in node.outputs if _wrong_infinities(n, actual, expected).any()]
            if not passed and node.operator not in ("Slice", "Gather"):
                return node.name
            carriers.update(passed)
    return ""
