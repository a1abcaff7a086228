"""Gives nodes the forms that one task computes, and merges those that share a task.

pad -> conv -> scale and offset -> activation -> depth to space   one `Weighted`
square -> sum -> factor -> epsilon -> reciprocal square root      one `Fold`
a layer norm of a single plane                                    one `Standardize`
product -> times a number                                         one `Product`
add, subtract or multiply -> ReLU                                 one `Combine` or `Affine`
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..network import FP16_LEAST, FP16_MAX, Builder, Network, Node, Value, rewrite
from ..network import operators as op
from ..network.folding import distinct, number
from ..network.precision import rounded
from ..network.windows import Conv, DepthToSpace
from .activations import ACTIVATIONS, RELU, Activation
from .fused import Activate, Affine, Combine, Fold, Product, Standardize, Weighted
from .limits import MAX_EXTENT, MAX_TAPS
from .scaling import POST_SCALES, finish_sums
from .sharpness import LARGEST_OFFSET, sharp_values

__all__ = ["fuse"]

_FOLD_FACTOR = 2.0**30  # far inside the range of the FP32 field that holds it
_INVERSES = {ACTIVATIONS[name](): name for name in ("reciprocal", "rsqrt")}


def fuse(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    readers, sharp, rests = network.readers(), sharp_values(network), set[Value]()

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        sole = {new for old, new in zip(node.inputs, operands, strict=True) if readers[old] == 1}
        with np.errstate(all="ignore"):
            return _Fusion(b, node, sole, node.output in sharp, rests).fused(operands)

    return rewrite(network, rule)


class _Fusion:
    """Rebuilds one node. It may take in the maker of an operand whose `sole` reader it is.

    A `sharp` node keeps its own rounding. `rests` are the results of the nodes that add what FP16
    has left of a constant.
    """

    def __init__(
        self, b: Builder, node: Node, sole: set[Value], sharp: bool, rests: set[Value]
    ) -> None:
        self._b, self._node, self._sole, self._sharp, self._rests = b, node, sole, sharp, rests

    def fused(self, operands: list[Value]) -> Value | None:
        x = operands[0]
        match self._node.operator:
            case Conv() as conv:
                return self._conv(conv, *operands)
            case op.MatMul():
                return self._matmul(*operands)
            case op.Binary(function):
                return self._binary(function, *operands)
            case op.Reduce(function, axes):
                return self._reduce(Fold(function, axes), x)
            case Activate(activation):
                return self._activate(activation, x)
            case DepthToSpace(factors) if max(factors) <= 2:
                layer = self._maker(x)
                if isinstance(layer, Weighted) and _takes_phases(layer, factors):
                    return self._merged(x, replace(layer, phases=factors))
        return None

    def _maker(self, x: Value) -> op.Operator | None:
        return x.node.operator if x.node and x in self._sole else None

    def _merged(self, x: Value, operator: op.Operator, *inputs: Value | np.ndarray) -> Value:
        """`operator` in place of this node and the maker of `x`, by default on its inputs."""
        assert x.node
        result = self._b.apply(operator, *(inputs or x.node.inputs))
        first, second = x.node.origins, self._node.origins
        ahead = isinstance(x.node.operator, op.Pad | Combine) and not isinstance(operator, Combine)
        if result.node:
            result.node.origins = tuple(dict.fromkeys(second + first if ahead else first + second))
        return result

    def _conv(self, conv: Conv, x: Value, weights: Value) -> Value:
        op.require(weights.is_constant, "its weights must be constants")
        pad = self._maker(x)
        if isinstance(pad, op.Pad) and not any(map(any, pad.widths[:2])):
            sweeps = tuple(
                sweep._replace(before=sweep.before + before, after=sweep.after + after)
                for sweep, (before, after) in zip(conv.sweeps, pad.widths[2:], strict=True)
            )
            edge = pad.mode == "edge" and not any(s.before or s.after for s in conv.sweeps)
            zero = (pad.mode, pad.value) == ("constant", 0)
            if (edge or zero) and all(sweep.before <= MAX_TAPS for sweep in sweeps):
                layer = Weighted.plain(weights, replace(conv, sweeps=sweeps))
                return self._merged(x, replace(layer, edge=edge))
        return self._b.apply(Weighted.plain(weights, conv), x)

    def _matmul(self, x: Value, y: Value) -> Value:
        b, shape = self._b, self._node.output.shape
        if y.is_constant and y.size == math.prod(y.shape[-2:]):
            weights = b.transpose(b.reshape(y, y.shape[-2:]), (1, 0))
            return b.reshape(b.apply(Weighted.plain(weights), x), shape)
        if x.is_constant and x.size == math.prod(x.shape[-2:]):
            sums = b.apply(Weighted.plain(b.reshape(x, x.shape[-2:])), b.move_axis(y, -1, -2))
            return b.reshape(b.move_axis(sums, -1, -2), shape)
        return b.apply(Product(), x, y)

    def _reduce(self, fold: Fold, x: Value) -> Value:
        """The planar engine keeps squares in 24 bits, where they cannot overflow."""
        if x.node and self._maker(x) == Combine("mul") and len(set(x.node.inputs)) == 1:
            root = x.node.inputs[0]
            centred = bool(root.node and root.node.operator == Combine("sub"))
            return self._merged(x, replace(fold, squared=True, centred=centred), root)
        return self._b.apply(fold, x)

    def _binary(self, function: str, x: Value, y: Value) -> Value:
        tensor, constant = (y, x) if x.is_constant else (x, y)
        arithmetic = function in ("add", "sub", "mul") and tensor.shape == self._node.output.shape
        if not (arithmetic and constant.is_constant):
            standardized = self._standardize(x, y) if function == "mul" else None
            return standardized or self._b.apply(Combine(function), x, y)
        lone, one = number(constant), np.ones(())
        values = distinct(constant.data) if lone is None else np.array(lone)
        if function == "mul":
            return self._affine(tensor, values, 0 * one)
        if function == "sub":
            return self._affine(tensor, *((one, -values) if tensor is x else (-one, values)))
        return self._affine(tensor, one, values)

    def _standardize(self, deviations: Value, inverse: Value) -> Value | None:
        fold, difference = self._maker(inverse), deviations.node
        if not (isinstance(fold, Fold) and fold.centred and difference and inverse.node):
            return None
        x, mean = difference.inputs[0], difference.inputs[-1]
        made_of = [(n.operator, n.inputs) for n in (mean.node, inverse.node) if n]
        variance = replace(fold, function="mean", factor=1.0, inverse="rsqrt")
        if made_of != [(Fold("mean", fold.axes), (x,)), (variance, (deviations,))]:
            return None
        if inverse.size > 1 or len(fold.axes) > 2 or x.size > MAX_EXTENT:
            return None
        return self._merged(inverse, Standardize(fold.epsilon), x)

    def _affine(self, x: Value, scale: np.ndarray, bias: np.ndarray) -> Value:
        shifts, scales = bias.any(), (scale != 1).any()
        if not (shifts or scales):
            return x
        own = bool(x.node and x.node.origins[0] == self._node.origins[0])  # the same layer
        lone = scale.size == 1 and POST_SCALES[0] <= abs(scale.item()) <= POST_SCALES[1]
        match maker := self._maker(x) if own or not self._sharp else None:
            case Weighted(activation=None, dtype="float16"):
                if finished := finish_sums(self._b, maker, x.shape, scale, bias, own=own):
                    return self._merged(x, finished)
            case Product(post_scale=1) if lone and not shifts:
                return self._merged(x, Product(scale.item()))
            case Fold(epsilon=0, inverse="") if bias.size == 1 and not scales:
                held = bias.item() <= 1 or rounded(bias) == bias
                if 0 < bias.item() <= FP16_MAX and held and maker.function != "min":
                    return self._merged(x, replace(maker, epsilon=bias.item()))
            case Fold("sum" | "mean", epsilon=0, inverse="") if scale.size == 1 and not shifts:
                if 1 / _FOLD_FACTOR < (factor := maker.factor * scale.item()) < _FOLD_FACTOR:
                    return self._merged(x, replace(maker, factor=factor))
            case Affine(relu=False) if x.node and (joined := self._joined(x, scale, bias, own)):
                return self._merged(x, maker, x.node.inputs[0], *joined)
        if bias.size == 1 or not self._misses(bias):
            return self._b.apply(Affine(), x, scale, bias)
        first = self._b.apply(Affine(), x, scale, rounded(bias).astype(np.float32))
        self._rests.add(result := self._b.apply(Affine(), first, 1.0, _rest(bias)))
        return result

    def _misses(self, bias: np.ndarray) -> bool:
        """Whether rounding a tensor of offsets to FP16 would show in the result."""
        summed = any(value.is_summed for value in self._node.inputs)
        return bool(abs(_rest(bias)).max() > (LARGEST_OFFSET * 2**-12 if summed else FP16_LEAST))

    def _joined(
        self, x: Value, scale: np.ndarray, bias: np.ndarray, own: bool
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The constants of one `Affine` for this node and the one that makes `x`."""
        assert x.node
        source, first, offset = x.node.inputs[0], *(v.data for v in x.node.inputs[1:])
        sizes = [part.size for part in (first, offset, scale, bias)]
        if math.prod(np.broadcast_shapes(*map(np.shape, (first, offset, scale, bias)))) > max(
            sizes
        ):
            return None
        factors, offsets = first * scale.astype(float), offset * scale.astype(float) + bias
        if not offset.any() and (scale == 1).all():  # a product, and then a sum
            lone = first.size == bias.size == 1
            return (first, bias) if lone or own or not self._misses(bias) else None
        if not (source.is_summed or x in self._rests):
            return None
        moderate = abs(offsets).max() <= LARGEST_OFFSET and abs(factors).max() <= FP16_MAX
        return (factors, offsets) if moderate else None

    def _activate(self, activation: Activation, x: Value) -> Value | None:
        match maker := self._maker(x):
            case Weighted(activation=None):
                return self._merged(x, replace(maker, activation=activation))
            case Affine() | Combine() if activation == RELU:
                return self._merged(x, replace(maker, relu=True))
            case Fold("sum" | "mean", inverse="") if activation in _INVERSES:
                return self._merged(x, replace(maker, inverse=_INVERSES[activation]))
            case Fold("sum" | "mean", squared=True, inverse=""):
                if activation == ACTIVATIONS["sqrt"]():  # the root fits FP16 where the sum may not
                    inverse = self._merged(x, replace(maker, inverse="rsqrt"))
                    return self._b.apply(Activate(ACTIVATIONS["reciprocal"]()), inverse)
        return None


def _takes_phases(layer: Weighted, factors: tuple[int, ...]) -> bool:
    if layer.conv is None or layer.phases or any(s.stride > 1 for s in layer.conv.sweeps):
        return False
    return len(layer.bias) // layer.conv.groups % math.prod(factors) == 0


def _rest(values: np.ndarray) -> np.ndarray:
    """What rounding to FP16 leaves of each finite number."""
    return np.nan_to_num(values - rounded(values), nan=0, posinf=0, neginf=0).astype(np.float32)
