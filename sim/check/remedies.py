"""Changes to a network that keep its meaning and suit the chip better, each with its recipe."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...toolchain.analysis.masks import ROUNDS_TO_INFINITY
from ...toolchain.analysis.structure import function_of, is_product
from ...toolchain.editing.splices import LogSoftmax
from ...toolchain.frontends.composites.reduction import log_softmax
from ...toolchain.network import Builder, Network, Node, Value, rewrite
from ...toolchain.network import operators as op
from ...toolchain.network.windows import Pool
from .comparison import Comparison
from .curves import FORMULAS, Curve

__all__ = ["Remedy", "in_logarithms", "logarithms_of_softmax", "rescaled", "respelt"]

_ROOM = 2**14  # a scaled tensor stays below this, and so within the accumulator's range
_LEAST_SHIFT = 4  # in powers of two, which leaves room for other inputs
_MAX_RAISE = 14  # in powers of two, so that the factor which undoes it is a normal FP16 number
# Scaling all operands of these scales the result alike.
_LINEAR = ("add", "sub", "max", "min", "sum", "mean", "abs", "neg", "relu", "leaky_relu")
_SELECTIONS = op.Reshape | op.Transpose | op.Slice | op.Gather
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}


@dataclass(frozen=True)
class Remedy:
    steps: Sequence[str]
    old: Network
    network: Network
    new: Mapping[Value, Value]  # the new network's value for each old one
    shifts: Mapping[Value, float] = field(default_factory=dict)  # see `_Rescaler`
    spellings: Mapping[Value, Node] = field(default_factory=dict)  # see `Change`

    def tried(self, before: Comparison) -> Comparison:
        """The new network on the reference engine, held to the outputs of the original."""
        arrays = dict(before.arrays)
        for name, value, _ in before.network.inputs:
            if self.shifts.get(value):
                arrays[name] = before.given[value] * 2.0 ** -self.shifts[value]
        truth = {self.new[v]: t * 2.0 ** -self.shifts.get(v, 0) for v, t in before.truth.items()}
        return Comparison(self.network, arrays, before.config, truth)


def respelt(network: Network, curves: Sequence[Curve]) -> Remedy | None:
    """Replaces `curves`, which are of one function, by a formula."""
    name = curves[0].function.function
    if name not in FORMULAS:
        return None
    by_result, new = {curve.result: curve for curve in curves}, dict[Value, Value]()

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        new.update(zip(node.inputs, operands, strict=True))
        if curve := by_result.get(node.output):
            y = FORMULAS[name].build(b, new[curve.operand], *curve.function.parameters)
            return b.reshape(y, node.output.shape)
        return None

    return Remedy([f"write {name}(x) as {FORMULAS[name].text}"], network, *rewrite(network, rule))


def logarithms_of_softmax(network: Network) -> dict[Node, list[Node]]:
    """Each logarithm of a softmax, with that softmax and the nodes that move its result there."""
    found = {}
    for node in (node for node in network.nodes if function_of(node) == "log"):
        path, maker = list[Node](), node.inputs[0].node
        while maker and isinstance(maker.operator, _SELECTIONS):
            path, maker = [maker, *path], maker.inputs[0].node
        if maker and isinstance(maker.operator, op.Softmax):
            found[node] = [maker, *path]
    return found


def in_logarithms(network: Network) -> Remedy:
    """Replaces each Log(Softmax(x)) by LogSoftmax(x), which never holds the tiny probabilities."""
    paths, new = logarithms_of_softmax(network), dict[Value, Value]()
    spellings: dict[Value, Node] = {}

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        new.update(zip(node.inputs, operands, strict=True))
        if node not in paths:
            return None
        softmax, *moves = paths[node]
        assert isinstance(softmax.operator, op.Softmax)
        x, axis = new[softmax.inputs[0]], softmax.operator.axis
        y = log_softmax(b, x, axis)
        spellings[y] = Node(LogSoftmax(axis), (x,), y, node.origins)
        for move in moves:
            y = b.apply(move.operator, y, *(new[value] for value in move.inputs[1:]))
        return y

    steps = ["write Log(Softmax(x)) as LogSoftmax(x)"]
    return Remedy(steps, network, *rewrite(network, rule), spellings=spellings)


def rescaled(comparison: Comparison, nodes: Collection[Node], *, upward: bool) -> Remedy | None:
    """Brings what `nodes` compute into range or, if `upward`, their products clear of zero."""
    rescaler = _Rescaler(comparison, nodes, upward)
    network, new = rewrite(comparison.network, rescaler.rebuild)
    steps, shifts = rescaler.steps, rescaler.shifts
    for name, value, _ in comparison.network.outputs:
        if shifts.get(value):
            steps.append(_step(f"the output {name!r}", -shifts[value]) + " on the host")
    if not steps or any(shifts.get(state.after) for state in comparison.network.states):
        return None
    return Remedy(list(dict.fromkeys(steps)), comparison.network, network, new, shifts)


class _Rescaler:
    """Holds a tensor divided by 2^shift for as long as its true values would not fit FP16.

    It scales back only between the nodes of the user's model, where the user can do so too.
    """

    def __init__(self, comparison: Comparison, nodes: Collection[Node], upward: bool) -> None:
        self._comparison, self._nodes, self._upward = comparison, nodes, upward
        self.shifts: dict[Value, float] = {}
        self.steps: list[str] = []
        network = comparison.network
        self._between = {*network.results()} | {
            value for node in network.nodes for value in node.inputs if not _is_inside(value, node)
        }
        used = {value for node in nodes for value in node.inputs}
        for name, value, _ in network.inputs:
            if value in used and not self._fits(value):
                self.shifts[value] = _shift(self._peak(value))
                self.steps.append(_step(repr(name), self.shifts[value]) + " on the host")

    def rebuild(self, b: Builder, node: Node, operands: list[Value]) -> Value | None:
        held = [self.shifts.get(value, 0) for value in node.inputs]
        if node.output.dtype.kind != "f" and not any(held):
            return None
        if node not in self._nodes and not any(held):
            return None
        wanted, shift = self._plan(node, held)
        for index, (value, now, then) in enumerate(zip(node.inputs, held, wanted, strict=True)):
            if then != now:
                operands[index] = _scaled(b, operands[index], then - now)
                self.steps.append(_step(self._label(node, value), then - now))
        if function_of(node) == "exp" and shift:
            operands[0] = b.sub(operands[0], shift * math.log(2))
            self.steps.append(f"subtract {shift * math.log(2):.4f} ahead of {node.name!r}")
        result = b.apply(node.operator, *operands)
        if shift and node.output in self._between and self._peak(node.output) < ROUNDS_TO_INFINITY:
            self.steps.append(_step(f"the result of {node.name!r}", -shift))
            return _scaled(b, result, -shift)
        self.shifts[node.output] = shift
        return result

    def _plan(self, node: Node, held: list[float]) -> tuple[list[float], float]:
        """The shift that each operand should have, and the one that the result then has."""
        function, inputs = function_of(node), node.inputs
        wanted = [
            shift or (0 if self._fits(value) else _shift(self._peak(value)))
            for value, shift in zip(inputs, held, strict=True)
        ]
        needed = 0 if self._fits(node.output) else _shift(self._peak(node.output))
        if is_product(node):
            bound = max(self._comparison.sum_bounds.get(node, 0), self._peak(node.output))
            limit = min(self._comparison.sum_limit, ROUNDS_TO_INFINITY)
            needed = _shift(bound) if bound >= limit else 0
            if self._upward and not needed:
                return self._plan_upward(node, wanted)
        if is_product(node) or function == "mul":
            if (missing := needed - sum(wanted)) > 0 and inputs[0] is inputs[1]:
                wanted = [max(math.ceil(needed / 2), _LEAST_SHIFT)] * 2
            elif missing > 0:
                wanted[self._scalable(node, max)] += max(missing, _LEAST_SHIFT)
            return wanted, sum(wanted)
        if function == "div":
            wanted[0] += max(needed - wanted[0] + wanted[1], 0) if needed else 0
            return wanted, wanted[0] - wanted[1]
        if function == "pow" and inputs[1].is_constant and inputs[1].size == 1:
            power = float(inputs[1].data.item())
            base = max(
                wanted[0], _shift(2 ** (needed / power) * _ROOM) if needed and power > 0 else 0
            )
            return [base, 0], base * power
        if function in _POWERS:
            return wanted, wanted[0] * _POWERS[function]
        if (
            function in _LINEAR
            or node.operator.moves
            or isinstance(node.operator, op.Select | Pool)
        ):
            shift = max(needed, *wanted)
            return [shift * (value.dtype.kind == "f") for value in inputs], shift
        return [0] * len(inputs), needed if function == "exp" else 0

    def _plan_upward(self, node: Node, wanted: list[float]) -> tuple[list[float], float]:
        index = self._scalable(node, min)
        # A running sum may pass the final one, so that keeps a margin of its own.
        peak = max(4 * self._peak(node.output), self._peak(node.inputs[index]), 1e-30)
        if (room := min(math.floor(math.log2(_ROOM / peak)), _MAX_RAISE)) >= _LEAST_SHIFT:
            wanted[index] -= room
        return wanted, sum(wanted)

    def _scalable(self, node: Node, choose: Callable[..., int]) -> int:
        """Which of two operands to scale: a constant costs nothing."""
        constants = [index for index, value in enumerate(node.inputs) if value.is_constant]
        return choose(constants or (0, 1), key=lambda index: self._peak(node.inputs[index]))

    def _label(self, node: Node, value: Value) -> str:
        if _is_inside(value, node):
            operator = function_of(node) or type(node.operator).__name__.lower()
            return f"the operand of the {operator} inside {node.name!r}"
        if not value.is_constant:
            return f"{value.name!r} where it enters {node.name!r}"
        if is_product(node):
            return f"{'the weights' if self._fits(value) else repr('weights')} of {node.name!r}"
        return f"the constant of {node.name!r}"

    def _peak(self, value: Value) -> float:
        peaks = self._comparison.peaks
        if value not in peaks:
            peaks[value] = self._comparison.masks.peak(value, value.data)
        return peaks[value]

    def _fits(self, value: Value) -> bool:
        """What the chip never stores, such as a norm's squares, need not fit."""
        node = value.node  # a sum that shares its task with a ReLU is stored once it is scaled
        stored = not node or is_product(node) or function_of(node) in ("add", "sub")
        stored = stored or value in self._comparison.expected
        return not stored or self._peak(value) < ROUNDS_TO_INFINITY


def _is_inside(value: Value, reader: Node) -> bool:
    """Whether one node of the user's model both makes and uses it."""
    return value.node is not None and value.node.name == reader.name


def _shift(peak: float) -> int:
    return max(math.ceil(math.log2(peak / _ROOM)), _LEAST_SHIFT)


def _scaled(b: Builder, value: Value, shift: float) -> Value:
    return b.mul(value, np.float32(2.0**-shift))


def _step(what: str, shift: float) -> str:
    return f"{'divide' if shift > 0 else 'multiply'} {what} by {2.0 ** abs(shift):.10g}"
