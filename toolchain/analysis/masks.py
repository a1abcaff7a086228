"""Masks: the huge numbers with which a model means infinity, and how to compare around them."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from ..network import Network, Node, Value
from ..network import operators as op
from .structure import Tensors, function_of, is_product

__all__ = ["ROUNDS_TO_INFINITY", "Masks"]

ROUNDS_TO_INFINITY = 65520

_HUGE = 1e8  # where a model states such a number, it stands for infinity
_MASK = -9000  # exporters write a mask as -10,000 or anything below
_PASS_MASKS = ("add", "sub", "mul", "div", "min", "neg")
_USE_MASKS = ("exp", "max", "sigmoid")


class Masks:
    """Where `network` has masks, for the tensors that it is `given`."""

    def __init__(self, network: Network, given: Tensors) -> None:
        self._network, self._given = network, given

    @cached_property
    def carriers(self) -> set[Value]:
        """The values on the way to a softmax or a maximum, where a huge number is a mask."""
        carriers: set[Value] = set()
        for node in reversed(self._network.nodes):
            if _uses_masks(node) or (node.output in carriers and _passes_masks(node)):
                carriers.update(node.inputs)
        return carriers

    def masked(self, value: Value, array: np.ndarray) -> np.ndarray:
        """The elements that stand for infinity, so that only their sign and great size matter."""
        if value in self.carriers and value not in self._unmasked_results:
            return (array < _MASK) | (array > _HUGE)
        huge = array < -_HUGE
        return huge & (huge.any() and value in self._huge_by_design)

    def peak(self, value: Value, array: np.ndarray) -> float:
        """The greatest magnitude, masks apart."""
        if array.dtype.kind != "f":
            return 0.0
        peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
        if peak < -_MASK:
            return peak
        counted = np.isfinite(array)
        if value in self.carriers:
            counted &= ~self.masked(value, array.astype(np.float32))
        return float(abs(array).max(where=counted, initial=0))

    def misses(self, value: Value, got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """`got - wanted`, but zero where a mask is as good as another, or FP32 has a NaN."""
        with np.errstate(all="ignore"):
            agree = self.masked(value, wanted) & (got * np.sign(wanted) > -_MASK)
            agree |= (got == wanted) | np.isnan(wanted)
            return np.where(agree, 0, np.where(np.isnan(got), np.inf, got - wanted))

    def distance(self, value: Value, got: np.ndarray, wanted: np.ndarray) -> float:
        """The L2 norm of the misses over that of `wanted`."""
        wanted = wanted.astype(np.float32, copy=False)
        counted = wanted[np.isfinite(wanted) & ~self.masked(value, wanted)]
        return _norm(self.misses(value, got, wanted)) / max(_norm(counted), 1e-30)

    def layers(self, overflowing: Collection[Value]) -> set[str]:
        """The model's nodes whose infinities are those of a mask that the model states.

        The `overflowing` values pass FP16's range of their own accord, and excuse nothing.
        """
        masks: set[Value] = set()
        for node in self._network.nodes:
            carries = node.output in self.carriers and _passes_masks(node)
            if carries and (masks.intersection(node.inputs) or self._states(node, -_MASK)):
                masks.add(node.output)
        masks |= {v for v in self.carriers if _passes(self._given.get(v, v.stored), -_MASK)}
        nodes = {n for n in self._network.nodes if _uses_masks(n) and masks.intersection(n.inputs)}
        for node in reversed(self._network.nodes):  # a fused layer is named for its first node
            if node.output in masks:
                nodes.add(node)
                masks.update(node.inputs if _passes_masks(node) else ())
        spoilt = {node.name for node in nodes if {node.output, *node.inputs} & {*overflowing}}
        return {node.name for node in nodes} - spoilt

    @cached_property
    def _huge_by_design(self) -> set[Value]:
        """The values that a huge constant or input reaches. In others, a huge number overflowed."""
        return self._reached_by(_HUGE)

    @cached_property
    def _unmasked_results(self) -> set[Value]:
        """The user reads these too, so a softmax behind them excuses only a constant mask."""
        results = self.carriers.intersection(self._network.results())
        return results and results - self._reached_by(-_MASK, by_inputs=False)

    def _reached_by(self, size: float, *, by_inputs: bool = True) -> set[Value]:
        reached: set[Value] = set()
        for node in self._network.nodes:
            if not is_product(node) and (
                reached & {*node.inputs} or self._states(node, size, by_inputs=by_inputs)
            ):
                reached.add(node.output)
        return reached

    def _states(self, node: Node, size: float, *, by_inputs: bool = True) -> bool:
        """Whether a constant or an input of `node` has a number past `size`."""
        given = self._given if by_inputs else {}
        stated: list[object] = [given.get(value, value.stored) for value in node.inputs]
        stated += [node.operator.value] if isinstance(node.operator, op.Pad) else []
        return any(_passes(each, size) for each in stated)


def _passes(stated: object, size: float) -> bool:
    if not isinstance(stated, np.ndarray | float):
        return False
    return float(np.min(stated, initial=0)) < -size or float(np.max(stated, initial=0)) > size


def _uses_masks(node: Node) -> bool:
    return isinstance(node.operator, op.Softmax) or function_of(node) in _USE_MASKS


def _passes_masks(node: Node) -> bool:
    selects = isinstance(node.operator, op.Select)
    return node.operator.moves or selects or function_of(node) in _PASS_MASKS


def _norm(array: np.ndarray) -> float:
    return float(np.linalg.norm(array.astype(float).ravel()))
