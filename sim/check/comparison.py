"""The chip's tensors beside those of an FP32 evaluation of the same network."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ...toolchain.analysis.masks import Masks
from ...toolchain.analysis.structure import Tensors, casts_integers, forward, given, is_product
from ...toolchain.compiler.observe import ObservedProgram
from ...toolchain.network import Network, Node, Value
from ...toolchain.network.precision import loses_whole_numbers
from ..model import Model

__all__ = ["Comparison", "Layer", "LayerCheck"]


@dataclass(frozen=True)
class LayerCheck:
    """`error` is the relative L2 distance from FP32. The rest are the chip's counters."""

    name: str
    operators: str
    error: float
    saturated: int
    vanished: int
    overflowed: int


@dataclass(frozen=True, eq=False)
class Layer:
    check: LayerCheck
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]  # those that can be read from the chip


class Comparison:
    """Runs `network` on the reference engine and in FP32.

    `error` is the worst relative error among the `truth`: FP32's outputs, unless it is given.
    """

    def __init__(
        self,
        network: Network,
        arrays: Mapping[str, np.ndarray],
        config: Config,
        truth: Tensors | None = None,
    ) -> None:
        self.network, self.arrays, self.config = network, arrays, config
        self.sum_limit = 2 ** (config.sum_integer_bits - 1)  # where an accumulator overflows
        self._observed = observed = ObservedProgram(network, config)
        self.readable = {value for value in observed.values if value.node}
        with (
            Model(observed.program, "reference", config) as chip,
            warnings.catch_warnings(action="ignore"),  # inputs beyond FP16 become a finding
        ):
            self._run = chip.run(arrays)
        counts = np.zeros((len(observed.layers) + 1, 3), int)
        for index, task in zip(observed.task_layers, self._run.report.tasks, strict=True):
            counts[index] += task.saturated, task.vanished, task.overflowed

        self._outputs = {output.value: output.name for output in network.outputs}
        self.given = given(network, arrays)
        self.masks = Masks(network, self.given)
        self.expected: dict[Value, np.ndarray] = {}  # of what can be compared
        self.peaks = {value: self.masks.peak(value, array) for value, array in self.given.items()}
        self.nans = {value for value, array in self.given.items() if np.isnan(array).any()}
        self.sum_bounds: dict[Node, float] = {}  # on the running sums of layers that saturated
        self.integers: dict[Value, np.ndarray] = {}  # that were cast, and that FP16 cannot hold
        judged = self._judged() if truth is None else [v for v in truth if self._can_read(v)]
        saturating = zip(observed.layers, counts[:, 0], strict=False)
        self._evaluate({*judged}, {node for layer, n in saturating if n for node in layer.nodes})

        self.truth = {value: (truth or self.expected)[value] for value in judged}
        self.error = max(
            (self.masks.distance(v, self.actual(v), t) for v, t in self.truth.items()), default=0
        )
        self.layers, self.layer_errors = self._layers(counts.tolist())

    def actual(self, value: Value) -> np.ndarray:
        if value in self.readable:
            return self._observed.read(value, self._run.buffers)
        return self._run.outputs[self._outputs[value]].reshape(value.shape).astype(np.float32)

    def wrong_infinities(self, value: Value) -> np.ndarray:
        actual = self.actual(value)
        if not (infinite := np.isinf(actual)).any():
            return infinite
        return infinite & (self.masks.misses(value, actual, self.expected[value]) != 0)

    def _layers(self, counts: list[list[int]]) -> tuple[list[Layer], dict[str, float]]:
        """The layers that do more than move, and an error for each name that a task has."""
        layers, errors = [], []
        for layer, counters in zip(self._observed.layers, counts, strict=False):
            results = tuple(node.output for node in layer.nodes if node.output in self.readable)
            last = results[-1]
            errors.append(self.masks.distance(last, self.actual(last), self.expected[last]))
            if any(counters) or not all(node.operator.moves for node in layer.nodes):
                check = LayerCheck(layer.name, layer.description, errors[-1], *counters)
                layers.append(Layer(check, tuple(layer.nodes), results))
        named = zip(self._run.report.tasks, self._observed.task_layers, strict=True)
        return layers, {t.layer: errors[i] for t, i in named if t.layer and i < len(errors)}

    def _can_read(self, value: Value) -> bool:
        floating = value.dtype.kind == "f" and value.node is not None and not value.is_open
        return floating and (value in self.readable or value in self._outputs)

    def _judged(self) -> list[Value]:
        """The results, or for one such as a class number the tensors that it is made from."""
        wanted = dict.fromkeys(self.network.results())
        for node in reversed(self.network.nodes):
            if node.output in wanted and not self._can_read(node.output):
                wanted |= dict.fromkeys(node.inputs)
        return [value for value in wanted if self._can_read(value)]

    def _evaluate(self, judged: set[Value], saturating: set[Node]) -> None:
        def record(node: Node, live: Tensors, result: np.ndarray) -> np.ndarray:
            value = node.output
            self.peaks[value] = self.masks.peak(value, result)
            if np.isnan(result).any():
                self.nans.add(value)
            if casts_integers(node) and loses_whole_numbers(result):
                self.integers[value] = result
            if node in saturating and is_product(node):
                sizes = (
                    abs(v.data if v.is_constant else live[v]).astype(np.float32)
                    for v in node.inputs
                )
                self.sum_bounds[node] = self.masks.peak(value, node.operator.evaluate(*sizes))
            if value in self.readable or value in judged or node in self.sum_bounds:
                self.expected[value] = result.astype(np.float32, copy=False)
            return result

        forward(self.network, self.given, record)
