"""Keeps a quantised network's tensors as 8-bit codes, and its products on the integer lanes.

    quantize -> conv -> quantize   one `Weighted`, from codes to codes
    quantize, quantize -> add -> quantize   a `Blend` of the codes, and a `Recode`

The chip has no zero point. So codes are unsigned if the grid starts at zero, and else centred,
with an offset that goes into a bias. Whatever cannot work on codes reads the numbers in FP16.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..network import FP16_LEAST_NORMAL, Builder, Network, Node, Value, Weights, rewrite
from ..network import operators as op
from ..network.windows import Pool
from .activations import RELU, Activation
from .fused import Activate, Affine, Combine, Fold, Weighted

__all__ = ["Blend", "Coded", "Recode", "hold_grids", "use_codes"]

_STEPS = 255
_SCALES = (FP16_LEAST_NORMAL, 2.0**8)  # of a grid whose numbers FP16 holds well
_RATIOS = (2.0**-10, 2.0**6)  # between two grids, if a planar task is to take it as a factor
# Integer weights on FP16 numbers overflow from these on. The sum leaves room for a bias.
_OPERAND_END, _SUM_END = 2.0**12, 2.0**21 - 2.0**16


@dataclass(frozen=True)
class Recode(op.Operator):
    """`activation(scale * (x - offset))` as `dtype`, in one task of the cores.

    An 8-bit result is clamped, and its ties go away from 0. Only codes can take an `offset`.
    """

    dtype: str
    scale: float = 1.0
    offset: int = 0
    activation: Activation | None = None


@dataclass(frozen=True)
class Blend(op.Operator):
    """`scale * (pre_scale * a + b) + bias`, with one rounding."""

    scale: float
    pre_scale: float = 1.0
    bias: float = 0.0
    relu: bool = False


@dataclass(frozen=True)
class _Held(op.Operator):
    """A `Quantize` that the passes in between leave alone. The operand may be `on_grid`."""

    grid: op.Quantize
    on_grid: bool = False


class Coded(NamedTuple):
    """The tensor `scale * (codes - offset)`. Without a `dtype`, the codes are not yet whole."""

    codes: Value
    scale: float
    offset: int
    dtype: str | None


def _integer_rows(weights: Value) -> np.ndarray | None:
    """Each output's, if they are 8-bit integers around zero with at most a scale for each."""
    stored = weights.stored
    if not isinstance(stored, Weights) or stored.scale is None or stored.palette is not None:
        return None
    zeros = np.zeros(1, int) if stored.zero_point is None else stored.zero_point
    if any(part.size not in (1, len(part)) for part in (stored.scale, zeros)) or (zeros % 1).any():
        return None
    rows = stored.codes.reshape(zeros.size, -1) - zeros.reshape(-1, 1).astype(np.int16)
    fits = stored.bits > 4 and rows.min() >= -128 and rows.max() < 128
    return rows.reshape(len(stored.codes), -1) if fits else None


def hold_grids(network: Network) -> tuple[Network, Mapping[Value, Value]] | None:
    """Takes the 8-bit grids out of `simplify`'s sight, if the network has integer weights too."""
    grids = {
        node: grid
        for node in network.nodes
        if isinstance(grid := node.operator, op.Quantize) and grid.high - grid.low == _STEPS
        if _SCALES[0] <= grid.scale <= _SCALES[1] and grid.low <= grid.zero_point <= grid.high
    }
    stored = (value.stored for value in network.constants()) if grids else ()
    if not any(isinstance(weights, Weights) and weights.scale is not None for weights in stored):
        return None

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if not (grid := grids.get(node)):
            return None
        x, (low, high) = operands[0], grid.evaluate(np.array([-np.inf, np.inf]))
        if x.node is None:  # an input has exact last bits, so it is worth rounding exactly
            return b.apply(_Held(grid, on_grid=True), b.apply(grid, x))
        match x.node:  # the grid's own ends may make a clamp needless
            case Node(op.Unary("clip", (least, most)), (inner,)):
                x = inner if least < low + grid.scale / 2 and most > high - grid.scale / 2 else x
            case Node(op.Unary("relu"), (inner,)) if low >= 0:
                x = inner
        return b.apply(_Held(grid), x)

    return rewrite(network, rule)


def use_codes(network: Network) -> tuple[Network, Mapping[Value, Value], Mapping[Value, Coded]]:
    """The last mapping gives the codes of each new value, which may itself have been dropped."""
    coded: dict[Value, Coded] = {}
    readers = network.readers()

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        operator, x = node.operator, operands[0]
        known = coded.get(x)
        if isinstance(operator, _Held):
            made = _Encoder(b, operator.grid, coded).encode(x, sole=readers[node.inputs[0]] == 1)
            if operator.on_grid:
                coded[x] = made
                return x
        elif isinstance(operator, op.Concat) and known and _share_a_grid(operands, coded):
            made = known._replace(codes=b.apply(operator, *(coded[v].codes for v in operands)))
        elif known and _commutes(operator):
            whole = known.dtype if not isinstance(operator, Fold) else None
            made = known._replace(codes=b.apply(operator, known.codes), dtype=whole)
        elif known and isinstance(operator, Weighted) and (layer := _on_codes(operator, known)):
            return b.apply(layer, known.codes)
        elif isinstance(operator, Weighted):
            return _on_numbers(b, operator, x, _peak(x, coded))
        elif known and isinstance(operator, Activate) and _takes_codes(operator, known):
            recode = Recode("float16", known.scale, known.offset, operator.activation)
            return b.apply(recode, known.codes)
        else:
            return None
        if isinstance(operator, Pool) and made.dtype:  # the planar engine writes only FP16
            made = made._replace(codes=b.apply(Recode(made.dtype), made.codes))
        if made.offset:
            real = b.apply(Blend(made.scale), made.codes, np.float32(-made.offset))
        else:
            real = b.apply(Affine(), made.codes, made.scale, 0.0)
        coded[real] = made
        return real

    return *rewrite(network, rule), coded


def _share_a_grid(values: list[Value], coded: Mapping[Value, Coded]) -> bool:
    return all(value in coded and coded[value][1:] == coded[values[0]][1:] for value in values)


def _commutes(operator: op.Operator) -> bool:
    """Whether it may as well be applied to the codes."""
    if isinstance(operator, Fold):
        return operator == Fold("mean", operator.axes)
    if isinstance(operator, Pool):
        return operator.function == "max"
    return isinstance(operator, op.Reshape | op.Transpose | op.Slice)


def _takes_codes(activate: Activate, x: Coded) -> bool:
    """The cores hold the scale in FP16, which could move a number across a jump."""
    scale = x.scale * activate.activation.scale
    return bool(x.dtype) and not activate.jumps and _SCALES[0] <= scale <= _SCALES[1]


def _on_codes(layer: Weighted, x: Coded) -> Weighted | None:
    """Padding reads as code 0, so an offset can go into the bias only where there is none."""
    sweeps = layer.conv.sweeps if layer.conv and not layer.edge else ()
    padded = any(sweep.before or sweep.after for sweep in sweeps)
    if not x.dtype or (x.offset and padded) or _integer_rows(layer.weights) is None:
        return None
    scale, bias = layer.scale * x.scale, layer.bias
    if x.offset:
        sums = layer.weights.data.reshape(len(bias), -1).sum(axis=1, dtype=np.float64)
        bias = bias - scale * x.offset * sums
    return replace(layer, scale=scale, bias=bias)


def _peak(x: Value, coded: Mapping[Value, Coded]) -> float:
    """The largest size that `x` can have, if it has only been moved since it lay on a grid."""
    peaks, waiting, seen = [], [x], {x}
    while waiting:
        if known := coded.get(value := waiting.pop()):
            peaks.append(known.scale * _STEPS)
        elif value.node and value.node.operator.moves:
            peaks.append(abs(getattr(value.node.operator, "value", 0)))
            waiting += (part for part in value.node.inputs if part not in seen)
            seen.update(value.node.inputs)
        else:
            return math.inf
    return max(peaks)


def _on_numbers(b: Builder, layer: Weighted, x: Value, peak: float) -> Value | None:
    """The model sums in 32 bits. So numbers that could overflow a sum shrink by a power of two."""
    if peak == math.inf or (rows := _integer_rows(layer.weights)) is None:
        return None
    excess = peak * max(1 / _OPERAND_END, abs(rows).sum(axis=1).max() / _SUM_END)
    if excess < 1:
        return None
    shrink = 2.0 ** math.frexp(excess)[1]
    return b.apply(
        replace(layer, scale=layer.scale * shrink), b.apply(Affine(), x, 1 / shrink, 0.0)
    )


class _Encoder:
    """Makes the codes of one grid, in the task that makes the numbers if it can."""

    def __init__(self, b: Builder, grid: op.Quantize, coded: Mapping[Value, Coded]) -> None:
        self._b, self._coded, self._scale = b, coded, grid.scale
        below = grid.zero_point - grid.low
        self._dtype, self._offset = ("int8", below - 128) if below else ("uint8", 0)

    def encode(self, x: Value, *, sole: bool) -> Coded:
        merged = self._merged(x.node) if sole and x.node and x not in self._coded else None
        return Coded(merged or self._rescaled(x), self._scale, self._offset, self._dtype)

    def _rescaled(self, x: Value) -> Value:
        codes, scale, offset, dtype = self._coded.get(x, Coded(x, 1.0, 0, None))
        ratio = scale / self._scale
        if (ratio, offset, dtype) == (1, self._offset, self._dtype):
            return codes
        if self._offset or (offset and not dtype) or not _SCALES[0] <= ratio <= 1 / _SCALES[0]:
            codes = self._b.apply(Affine(), codes, ratio, self._offset - ratio * offset)
            ratio, offset = 1.0, 0
        return self._b.apply(Recode(self._dtype, ratio, offset), codes)

    def _merged(self, maker: Node) -> Value | None:
        b, known = self._b, [self._coded.get(value) for value in maker.inputs]
        match maker.operator, known:
            case Weighted(activation=activation) as layer, _:
                if activation and (activation != RELU or self._offset):
                    return None
                gain = layer.post_scale / self._scale
                scale, bias = layer.scale * gain, layer.bias * gain + self._offset
                layer = replace(layer, scale=scale, bias=bias, post_scale=1.0, dtype=self._dtype)
                made = first = b.apply(layer, *maker.inputs)
            case Combine("add", relu), [Coded() as p, Coded() as q] if not (relu and self._offset):
                p, q = sorted((p, q), key=lambda each: each.scale)
                ratios = q.scale / self._scale, p.scale / q.scale
                if not all(_RATIOS[0] <= ratio <= _RATIOS[1] for ratio in ratios):
                    return None
                scale, pre_scale = (float(np.float16(ratio)) for ratio in ratios)
                bias = self._offset - scale * (pre_scale * p.offset + q.offset)
                first = b.apply(Blend(scale, pre_scale, bias, relu), p.codes, q.codes)
                made = b.apply(Recode(self._dtype), first)
            case Recode("float16", scale, offset, activation), _ if activation == RELU:
                if self._offset or not _RATIOS[0] <= (ratio := scale / self._scale) <= _RATIOS[1]:
                    return None
                made = first = b.apply(Recode(self._dtype, ratio, offset, RELU), *maker.inputs)
            case op.Concat() as concat, _ if all(known):
                made = first = b.apply(concat, *map(self._rescaled, maker.inputs))
            case _:
                return None
        for node in {first.node, made.node}:
            if node:
                node.origins = tuple(dict.fromkeys(maker.origins + node.origins))
        return made
