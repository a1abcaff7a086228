"""Builds a network node by node. It checks shapes, and folds whatever is constant."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...hdl.errors import InputError
from . import operators as op
from .arguments import MAX_ELEMENTS, MAX_RANK, Pads, axis_of, new_value, sweeps
from .blockers import Blocker, Origin, Unsupported
from .folding import distinct, fold
from .graph import Network, Node, State, Terminal, Value
from .operators import FLOAT, Operator, require
from .weights import Weights
from .windows import Conv, DepthToSpace, Pool

__all__ = ["MAX_ELEMENTS", "MAX_RANK", "Builder", "Operand", "Pads", "axis_of", "sweeps"]

Operand = Value | Weights | ArrayLike

_SMALL_FACTOR = 2.0**-4


def _is_summed(operator: Operator, inputs: Sequence[Value]) -> bool:
    """A small factor, an exponential or a fade leaves a result finer than the sum's last bit."""
    if operator.sums or not any(value.is_summed for value in inputs):
        return operator.sums
    match operator, inputs:
        case op.Unary("exp" | "fade_in" | "fade_out") | op.Softmax(), _:
            return False
        case op.Binary("mul"), _ if factor := next((v for v in inputs if v.is_constant), None):
            return bool(abs(distinct(factor.data)).max() >= _SMALL_FACTOR)
        case op.Binary("div"), [_, divisor] if divisor.is_constant:
            return bool(abs(distinct(divisor.data)).min() <= 1 / _SMALL_FACTOR)
    return True


class Builder:
    """An operand is a `Value`, `Weights`, an array or a number. Axes may count from the end.

    A method raises `Unsupported` for operands that do not fit; `source` makes a blocker of that.
    """

    def __init__(self) -> None:
        self.network = Network()
        self._origin = Origin("", "")
        self._built: dict[tuple[Operator, tuple[Value, ...]], Value] = {}

    @contextmanager
    def source(self, name: str, operator: str) -> Iterator[None]:
        """Nodes built within stem from this node of the model. A refusal ends only the block."""
        outer, self._origin = self._origin, Origin(name, operator)
        try:
            yield
        except Unsupported as error:
            self.network.blockers.append(Blocker.of(self._origin, error))
        finally:
            self._origin = outer

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike = "float32") -> Value:
        try:
            value = new_value(name, shape, dtype)
        except Unsupported as reason:
            raise InputError(f"input {name!r}: {reason}") from None
        self.network.inputs.append(Terminal(name, value, np.dtype(dtype).name))
        return value if value.size else self.constant(np.empty(value.shape, dtype), name)

    def fix(self, name: str, array: np.ndarray) -> Value:
        """The input `name` as a constant. The program will accept no other value for it."""
        self.network.fixed[name] = array
        return self.constant(array, name)

    def state(self, name: str, shape: Sequence[int]) -> Value:
        """A floating-point tensor that stays on the device between runs, and starts as zeros."""
        value = new_value(name, shape, FLOAT)
        self.network.states.append(State(name, value, value))
        return value

    def write_state(self, name: str, value: Operand) -> None:
        """Sets what the next run will find in the state."""
        states, after = self.network.states, self.constant(value)
        index = [state.name for state in states].index(name)
        require(after.shape == states[index].before.shape, f"it changes the shape of {name!r}")
        states[index] = states[index]._replace(after=after)

    def output(self, name: str, value: Operand, dtype: DTypeLike | None = None) -> None:
        value = self.constant(value, name)
        self.network.outputs.append(Terminal(name, value, np.dtype(dtype or value.dtype).name))

    def unknown(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> Value:
        """Stands in for the result of a refused node, so that those behind it can be checked."""
        return new_value(self._origin.name, shape, dtype)

    def constant(self, data: Operand, name: str = "") -> Value:
        """`data` as a value, without a copy. A `Value` is returned as it is."""
        if isinstance(data, Value):
            return data
        stored = data if isinstance(data, Weights) else np.asarray(data)
        dtype = FLOAT if isinstance(stored, Weights) else stored.dtype
        value = new_value(name or self._origin.name, stored.shape, dtype)
        value.stored = stored
        return value

    def on_host(self, why: str) -> None:
        """Keeps all the nodes of the present `source` off the chip. The first reason stands."""
        self.network.on_host.setdefault(self._origin, why)

    def note(self, text: str) -> None:
        self.network.notes.append(f"{self._origin.name!r} ({self._origin.operator}): {text}")

    def finish(self) -> Network:
        """The network, without the nodes that nothing needs."""
        if self.network.blockers:
            read = self.network.readers()
            self.network.stranded += [n.output for n in self.network.nodes if not read[n.output]]
        self.network.prune()
        return self.network

    def apply(self, operator: Operator, *operands: Operand) -> Value:
        """A new node, unless its result is constant or has been computed before."""
        inputs = tuple(map(self.constant, operands))
        if known := self._built.get((operator, inputs)):
            return known
        settled = operator.opaque or not any(value.is_open for value in inputs)
        require(settled, "the shape of an operand depends on the data")
        shape = operator.result_shape(*(value.shape for value in inputs))
        dtype = operator.result_type(*(value.dtype for value in inputs))
        result = new_value(self._origin.name, shape, dtype)
        result.stored = fold(operator, inputs, result)
        if result.stored is None:
            result.node = Node(operator, inputs, result, (self._origin_of(operator),))
            result.is_summed = _is_summed(operator, inputs)
            self.network.nodes.append(result.node)
            self._built[operator, inputs] = result
        elif isinstance(result.stored, np.ndarray):
            for weights in (v.stored for v in inputs if isinstance(v.stored, Weights)):
                self.note(f"{weights.form} weights are expanded to FP16 to fold this node")
        return result

    def _origin_of(self, operator: Operator) -> Origin:
        """Outside any `source`, each node is a layer of its own, and can be placed on its own."""
        if any(self._origin):
            return self._origin
        kind = getattr(operator, "function", type(operator).__name__)
        return Origin(f"{kind.lower()}{len(self.network.nodes)}", kind)

    def unary(self, function: str, x: Operand, *parameters: float) -> Value:
        """One of `functions.UNARY`."""
        return self.apply(op.Unary(function, tuple(map(float, parameters))), x)

    def binary(self, function: str, a: Operand, b: Operand) -> Value:
        """One of `functions.BINARY`."""
        return self.apply(op.Binary(function), a, b)

    add = partialmethod(binary, "add")
    sub = partialmethod(binary, "sub")
    mul = partialmethod(binary, "mul")
    div = partialmethod(binary, "div")

    def select(self, condition: Operand, a: Operand, b: Operand) -> Value:
        return self.apply(op.Select(), condition, a, b)

    def cast(self, x: Operand, dtype: DTypeLike) -> Value:
        """Between floating-point types a cast does nothing, as the chip has only one."""
        x, cast = self.constant(x), op.Cast(new_value("", (), dtype).dtype.name)
        return x if cast.result_type() == x.dtype else self.apply(cast, x)

    def reduce(self, function: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        """One of `functions.REDUCTIONS`. The axes stay, with a size of 1, if `keep` is set."""
        chosen = {axis_of(x, axis) for axis in axes}
        if folded := tuple(sorted(axis for axis in chosen if x.shape[axis] != 1)):
            x = self.apply(op.Reduce(function, folded), x)
        return x if keep else self.reshape(x, [n for a, n in enumerate(x.shape) if a not in chosen])

    def arg_max(self, x: Value, axis: int) -> Value:
        return self.apply(op.ArgMax(axis_of(x, axis)), x)

    def softmax(self, x: Value, axis: int) -> Value:
        return self.apply(op.Softmax(axis_of(x, axis)), x)

    def matmul(self, a: Operand, b: Operand) -> Value:
        """As `numpy.matmul`. A linear layer is a product with constant weights, and an `add`."""
        a, b = self.constant(a), self.constant(b)
        require(a.rank and b.rank, "it cannot multiply scalars")
        rows = a if a.rank > 1 else self.reshape(a, (1, *a.shape))
        product = self.apply(op.MatMul(), rows, b if b.rank > 1 else self.reshape(b, (*b.shape, 1)))
        shape = (*product.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))
        return self.reshape(product, shape)

    def conv(
        self,
        x: Value,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Pads = (),
        groups: int = 1,
    ) -> Value:
        weights = self.constant(weights)
        conv = Conv(sweeps(weights.shape[2:], strides, dilations, pads), int(groups))
        result = self.apply(conv, x, weights)
        return result if bias is None else self.add(result, self.per_channel(bias, result))

    def per_channel(self, values: Operand, image: Value) -> Value:
        """A list with an entry for each channel of `image`, shaped to broadcast against it."""
        values, channels = self.constant(values), image.shape[axis_of(image, 1)]
        require(values.size == channels, f"{list(values.shape)} does not fit {channels} channels")
        return self.reshape(values, (channels, *[1] * (image.rank - 2)))

    def pool(
        self,
        function: str,
        x: Value,
        taps: Sequence[int],
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Pads = (),
        ceil: bool = False,
        padding_counts: bool = False,
    ) -> Value:
        """A "max" or a "mean". With `ceil`, a last window that starts on the input may overhang."""
        axes = list(sweeps(taps, strides, dilations, pads))
        for index, (sweep, size) in enumerate(zip(axes, x.shape[2:] if ceil else (), strict=False)):
            wider = sweep._replace(overhang=sweep.stride - 1)
            if sweep.stride > 0 and (wider.outputs(size) - 1) * sweep.stride < size + sweep.before:
                axes[index] = wider
        return self.apply(Pool(function, tuple(axes), bool(padding_counts)), x)

    def depth_to_space(self, x: Value, factors: Sequence[int]) -> Value:
        """A pixel shuffle, which is ONNX's mode CRD."""
        return x if set(factors) == {1} else self.apply(DepthToSpace(tuple(map(int, factors))), x)

    def reshape(self, x: Operand, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        x, sizes = self.constant(x), [int(size) for size in shape]
        if sizes.count(-1) == 1 and all(sizes):
            sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
        if x.node and isinstance(x.node.operator, op.Reshape):
            x = x.node.inputs[0]
        return x if tuple(sizes) == x.shape else self.apply(op.Reshape(tuple(sizes)), x)

    def transpose(self, x: Operand, axes: Sequence[int]) -> Value:
        x = self.constant(x)
        order = tuple(axis_of(x, axis) for axis in axes)
        return x if order == tuple(range(x.rank)) else self.apply(op.Transpose(order), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(axis_of(x, destination), order.pop(axis_of(x, source)))
        return self.transpose(x, order)

    def expand(self, x: Operand, shape: Sequence[int]) -> Value:
        """`x` broadcast against `shape`."""
        x = self.constant(x)
        sizes = op.broadcast(x.shape, tuple(map(int, shape)))
        if math.prod(sizes) == x.size:
            return self.reshape(x, sizes)
        return self.apply(op.Expand(sizes), x)

    def slice(
        self, x: Value, axis: int, start: int | None, stop: int | None, step: int = 1
    ) -> Value:
        """Python's `start:stop:step` along one axis."""
        require(step, "a step must not be 0")
        axis = axis_of(x, axis)
        taken = range(x.shape[axis])[start:stop:step]
        if taken == range(x.shape[axis]):
            return x
        return self.apply(
            op.Slice(axis, taken.start, len(taken), taken.step if taken[1:] else 1), x
        )

    def concat(self, parts: Sequence[Operand], axis: int) -> Value:
        values = [self.constant(part) for part in parts]
        concat = op.Concat(axis_of(values[0], axis))
        concat.result_shape(*(value.shape for value in values))
        values = [value for value in values if value.shape[concat.axis]] or values[:1]
        return values[0] if len(values) == 1 else self.apply(concat, *values)

    def pad(self, x: Value, widths: Pads, mode: str = "constant", value: float = 0.0) -> Value:
        """A negative width cuts."""
        require(len(widths) == x.rank, f"it needs two pads for each of {x.rank} axes")
        for axis, (before, after) in enumerate(widths):
            start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
            require(start <= stop, "its negative pads cut more than the input")
            x = self.slice(x, axis, start, stop)
        added = tuple((max(int(before), 0), max(int(after), 0)) for before, after in widths)
        return self.apply(op.Pad(added, mode, float(value)), x) if any(map(any, added)) else x

    def gather(self, table: Operand, indices: Operand, axis: int) -> Value:
        table, indices = self.constant(table), self.constant(indices)
        require(indices.dtype.kind in "iu", "its indices must be integers")
        axis = axis_of(table, axis)
        if indices.is_constant and indices.size:
            held, rows = distinct(indices.data), table.shape[axis]
            inside = -rows <= held.min() and held.max() < rows
            require(inside, f"an index lies outside a table of {rows} rows")
        return self.apply(op.Gather(axis), table, indices)

    def update(
        self,
        whole: Value,
        part: Operand,
        start: Sequence[int],
        axis: int | None = None,
        offset: Value | None = None,
    ) -> Value:
        """`whole` with `part` written at `start`, plus any `offset` along `axis`.

        In a state this happens in place, so its older contents must not be read afterwards.
        """
        if axis is None or offset is None:
            return self.apply(op.Update(tuple(map(int, start))), whole, part)
        update = op.Update(tuple(map(int, start)), axis_of(whole, axis))
        return self.apply(update, whole, part, offset)
