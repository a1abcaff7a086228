"""Answers IsNaN, though the chip has no NaN, by working out where each operator would make one.

    is_nan(softmax(scores + mask))  ->  all(mask == -∞) along the softmax's axis

The conditions read small tensors, or fold away. The result of a product counts as finite, and
NaN among the model's inputs is followed no further than the first product. The chip's infinity is
65536 to its arithmetic, so IsInf also gets the condition under which a pole would make one.

A pole is a division by 0 or a logarithm of 0, up to eight operators ahead of the IsInf.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from ...network import Builder, Network, Node, Value, rewrite
from ...network import operators as op
from ...network.folding import distinct, number
from ...network.windows import Conv, Pool, Sweep
from .spellings import unexpanded

__all__ = ["trace_nans"]

Flag = Value | None  # booleans that broadcast against a tensor, or None if all are false

_WHY = "it leads to a test for NaN, which the chip does not have"
_WHY_INFINITY = "it leads to a test for infinity, and the chip's is not FP32's"
_IS_INF = op.Unary("is_inf")
_POLE_AT_ZERO = ("log", "reciprocal", "rsqrt")
_KEEP_INFINITY = ("abs", "add", "div", "log", "mul", "neg", "sqrt", "sub")
_LEAST_OPERAND = {"acosh": 1.0, "log": 0.0, "rsqrt": 0.0, "sqrt": 0.0}
_WITHIN_ONE = ("acos", "asin", "atanh")
_NEVER_NEGATIVE = ("abs", "cosh", "exp", "relu", "rsqrt", "sigmoid", "softplus", "sqrt")
_DEPTH = 8


def trace_nans(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    tested = {node.output for node in network.nodes if _is_test(node)}
    if not tested:
        return network, {node.output: node.output for node in network.nodes}
    behind_product: set[Value] = set()
    for node in network.nodes:
        if node.operator.sums or not behind_product.isdisjoint(node.inputs):
            behind_product.add(node.output)
    direct = {
        node.output: _WHY_INFINITY if node.operator == _IS_INF else _WHY
        for node in network.nodes
        if node.output in tested and node.output not in behind_product
    }
    on_host = {}
    for node in reversed(network.nodes):
        if why := direct.get(node.output):  # with no product on the way, it is little work
            direct |= dict.fromkeys(node.inputs, why)
            on_host[node.origins[0]] = why
    nans: dict[Value, Flag] = {}
    masks: dict[Value, Flag] = {}

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if node.operator == _IS_INF and node.output in tested:
            return _Tracer(b, nans, masks).infinite(operands[0])
        if node.output in tested:
            found = _Tracer(b, nans, masks).nan(operands[0]) or b.constant(False)
            negated = node.operator == op.Binary("equal")
            return b.expand(b.unary("not", found) if negated else found, node.output.shape)
        if isinstance(node.operator, op.Select) and node.inputs[0] in tested:
            condition, first, second = unexpanded(operands[0]), *operands[1:]
            if (always := number(condition)) is not None:
                return b.expand(first if always else second, node.output.shape)
            return b.expand(b.select(condition, first, second), node.output.shape)
        return None

    return rewrite(replace(network, on_host=on_host | network.on_host), rule)


def _is_test(node: Node) -> bool:
    """IsNaN, IsInf, or a comparison of a tensor with itself."""
    compares = node.operator in (op.Binary("equal"), op.Binary("not_equal"))
    with_itself = compares and node.inputs[0] is node.inputs[1] and node.inputs[0].dtype == op.FLOAT
    return with_itself or node.operator in (op.Unary("is_nan"), _IS_INF)


class _Tracer:
    """Builds the flags of values in `b`, and remembers them: `known` for NaN, `masks` for -∞."""

    def __init__(self, b: Builder, known: dict[Value, Flag], masks: dict[Value, Flag]) -> None:
        self._b, self._known, self._masks = b, known, masks
        self._pole = cache(self._find_pole)

    def nan(self, value: Value) -> Flag:
        waiting = [value]
        while waiting:
            x = waiting[-1]
            operands = x.node.inputs if x.node and x.dtype == op.FLOAT else ()
            if missing := [operand for operand in operands if operand not in self._known]:
                waiting += missing
            elif waiting.pop() not in self._known:
                self._known[x] = self._flag(self._made(x)) if x.dtype == op.FLOAT else None
        return self._known[value]

    def infinite(self, x: Value) -> Value:
        b, found = self._b, self._b.unary("is_inf", x)
        if not (pole := self._pole(x)):
            return found
        found, nan = b.binary("or", found, pole), self.nan(x)
        return b.binary("and", found, b.unary("not", nan)) if nan else found

    def _find_pole(self, x: Value, depth: int = _DEPTH) -> Flag:
        """Where a division by 0 or the like makes `x` infinite, unless it makes a NaN."""
        b, node = self._b, x.node
        if node is None or x.dtype != op.FLOAT or not depth:
            return None
        if node.operator.moves:
            return self._moved(node, [self._pole(operand, depth - 1) for operand in node.inputs])
        function, last = getattr(node.operator, "function", ""), node.inputs[-1]
        kept = node.inputs[: 1 if function == "div" else 2] if function in _KEEP_INFINITY else ()
        flags = [self._pole(operand, depth - 1) for operand in kept]
        if function == "mul":  # infinity times 0 is NaN
            sides = zip(flags, node.inputs[::-1], strict=True)
            flags = [
                flag and b.binary("and", flag, b.binary("not_equal", y, 0.0)) for flag, y in sides
            ]
        if function in ("div", *_POLE_AT_ZERO) and _least(last) <= 0:
            flags.append(b.binary("equal", last, 0.0))
        return self._any(flags)

    def _flag(self, condition: Flag) -> Flag:
        never = condition and condition.is_constant and not distinct(condition.data).any()
        return None if never else condition

    def _any(self, flags: Iterable[Flag]) -> Flag:
        present = list(dict.fromkeys(filter(None, map(self._flag, flags))))
        return reduce(partial(self._b.binary, "or"), present) if present else None

    def _along(self, flag: Flag, x: Value, axes: Iterable[int], function: str = "max") -> Flag:
        """Whether any flag along `axes` is set, or with "min" whether all are."""
        if flag is None:
            return None
        flag = self._b.reshape(flag, (*[1] * (x.rank - flag.rank), *flag.shape))
        return self._b.reduce(function, flag, [*axes])

    def _made(self, y: Value) -> Flag:
        b, node = self._b, y.node
        if node is None:
            plain = isinstance(y.stored, np.ndarray)
            return b.unary("is_nan", y) if plain and np.isnan(distinct(y.data)).any() else None
        x, flags = node.inputs[0], [self._known[operand] for operand in node.inputs]
        match node.operator:
            case op.Unary() | op.Binary():
                return self._any([*flags, self._undefined(node), self._from_infinities(node)])
            case op.Select():
                return self._selected(x, *flags[1:])
            case op.Softmax(axis):
                hidden = self._along(self._minus_infinity(x), x, [axis], "min")
                return self._any([self._along(flags[0], x, [axis]), hidden])
            case op.Reduce(_, axes):
                return self._along(flags[0], x, axes)
            case op.MatMul():
                sides = zip(flags, node.inputs, ([-1], [-2]), strict=True)
                return self._any(self._along(*side) for side in sides)
            case Conv(sweeps, groups) if flags[0]:
                grouped = b.reshape(
                    b.expand(flags[0], x.shape), (x.shape[0], groups, -1, *x.shape[2:])
                )
                seen = self._pooled(sweeps, b.reduce("max", grouped, [2], keep=False))
                return b.gather(seen, np.arange(y.shape[1]) // (y.shape[1] // groups), 1)
            case Pool(_, sweeps) if flags[0]:
                return self._pooled(sweeps, b.expand(flags[0], x.shape))
            case operator if operator.moves:
                return self._moved(node, flags)
            case operator if operator.opaque:
                b.on_host(_WHY)
                return b.unary("is_nan", y)
        return None

    def _pooled(self, sweeps: tuple[Sweep, ...], flag: Value) -> Value:
        peaks = self._b.apply(Pool("max", sweeps), self._b.cast(flag, op.FLOAT))
        return self._b.binary("greater", peaks, 0.0)

    def _moved(self, move: Node, flags: list[Flag]) -> Flag:
        if not any(flags):
            return None
        operator = move.operator
        if isinstance(operator, op.Pad):
            operator = replace(operator, value=0.0)
        operands = [
            self._b.expand(flag or False, x.shape) if x.dtype == op.FLOAT else x
            for flag, x in zip(flags, move.inputs, strict=True)
        ]
        return self._b.apply(operator, *operands)

    def _selected(self, condition: Value, first: Flag, second: Flag) -> Flag:
        b = self._b
        second = None if second is condition else second  # a guard against those very NaNs
        otherwise = second and b.binary("and", b.unary("not", condition), second)
        return self._any([first and b.binary("and", condition, first), otherwise])

    def _undefined(self, node: Node) -> Flag:
        """Where a function has no value, though its operands are finite."""
        b, x, function = self._b, node.inputs[0], getattr(node.operator, "function", "")
        if function in _LEAST_OPERAND and _least(x) < _LEAST_OPERAND[function]:
            return b.binary("less", x, _LEAST_OPERAND[function])
        if function in _WITHIN_ONE:
            return b.binary("greater", b.unary("abs", x), 1.0)
        y = node.inputs[-1]
        if function in ("div", "mod", "fmod") and _least(y) <= 0:
            zero = self._flag(b.binary("equal", y, 0.0))
            if zero and function == "div":
                return b.binary("and", zero, b.binary("equal", x, 0.0))
            return zero
        if function == "pow" and _least(x) < 0:
            fractional = self._flag(b.binary("not_equal", b.unary("trunc", y), y))
            return fractional and b.binary("and", fractional, b.binary("less", x, 0.0))
        return None

    def _from_infinities(self, node: Node) -> Flag:
        """Where a mask is taken from a mask, as in a softmax that is spelt out, or meets a 0."""
        b, x, y = self._b, node.inputs[0], node.inputs[-1]
        if node.operator == op.Binary("sub"):
            second = self._minus_infinity(y)
            first = second and self._minus_infinity(x)
            return first and second and b.binary("and", first, second)
        if node.operator == op.Binary("mul"):
            sides = ((self._minus_infinity(one), other) for one, other in ((x, y), (y, x)))
            return self._any(
                b.binary("and", hidden, zero)
                for hidden, other in sides
                if hidden and (zero := self._flag(b.binary("equal", other, 0.0)))
            )
        return None

    def _minus_infinity(self, x: Value, depth: int = 4 * _DEPTH) -> Flag:
        """Where `x` is -∞ in FP32. The chip cannot tell that from a mask of -10^38."""
        if x not in self._masks:
            self._masks[x] = self._hidden(x, depth)
        return self._masks[x]

    def _hidden(self, x: Value, depth: int) -> Flag:
        b, node = self._b, x.node
        if x.dtype != op.FLOAT or not depth or (node and node.operator.sums):
            return None
        if node is None or node.operator.opaque:
            return self._flag(b.binary("equal", x, -np.inf))
        flags = (self._minus_infinity(operand, depth - 1) for operand in node.inputs)
        match node.operator:
            case op.Binary("add" | "min"):
                return self._any(flags)
            case op.Binary("sub"):
                return next(flags)
            case op.Binary("mul" | "div") if _least(node.inputs[1]) > 0:
                return next(flags)
            case op.Unary("log") if _least(node.inputs[0]) <= 0:
                return b.binary("equal", node.inputs[0], 0.0)
            case op.Reduce("max", axes):
                return self._along(next(flags), node.inputs[0], axes, "min")
            case op.Select():
                return self._selected(node.inputs[0], *[*flags][1:])
            case operator if operator.moves:
                return self._moved(node, [*flags])
        return None


def _least(x: Value, depth: int = _DEPTH) -> float:
    """A lower bound of `x`, where one is plain to see."""
    if isinstance(x.stored, np.ndarray):
        return float(distinct(x.stored).min(initial=np.inf)) if x.dtype == op.FLOAT else -np.inf
    if x.node is None or not depth:
        return -np.inf
    bounds = (_least(operand, depth - 1) for operand in x.node.inputs)
    match x.node.operator, x.node.inputs:
        case op.Binary("mul"), [first, second] if first is second:
            return 0.0
        case op.Binary("pow"), [_, exponent] if number(exponent) == 2:
            return 0.0
        case op.Binary("add"), _:
            return sum(bounds)
        case op.Binary("max"), _:
            return max(bounds)
        case op.Unary("sqrt"), _:
            return max(next(bounds), 0.0) ** 0.5
        case op.Unary("clip", (low, high)), _:
            return min(low, high)
        case op.Unary(function), _ if function in _NEVER_NEGATIVE:
            return 0.0
        case ((op.Reduce("sum" | "mean" | "max") | op.Reshape() | op.Expand()), _):
            return least if (least := next(bounds)) >= 0 else -np.inf
    return -np.inf
