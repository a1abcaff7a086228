"""The list of steps under construction, and the moves that operators are written in.

Each move takes values of any kind, shape and layout. It lays constants and inputs out as it needs
them, copies a tensor only if no view of it will do, and cuts the work into tasks.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from ...hdl.config import Config
from ...hdl.registers import PlanarOpMode, TaskType
from ..assembly.tasks import NeuralTask, PlanarTask, Shape, Task, staging_bytes
from ..formats.chain import MAX_TASKS
from ..formats.kernel import table_kernel
from .activations import Activation
from .boundary import Boundary, HostArray
from .graph import Graph, Unsupported
from .layout import View, default_lane, loops, row_order, split
from .step import MAX_CHANNELS, MAX_EXTENT, MAX_GROUPS, Step

__all__ = ["Schedule", "Value", "to_fp16"]

Value = View | HostArray | np.ndarray  # on the chip, on the host, or constant


def to_fp16(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float16)


class Schedule:
    """`values` holds the graph's tensors by name. New steps belong to node number `layer`."""

    def __init__(self, graph: Graph, config: Config) -> None:
        self.graph = graph
        self.config = config
        self.boundary = Boundary(graph)
        self.values: dict[str, Value] = {n: HostArray(n, graph.shapes[n]) for n in graph.inputs}
        self.values |= graph.constants
        self.steps: list[Step] = []
        self.layer = 0
        self._layouts: dict[tuple[View | HostArray, int | None], View] = {}
        # Where channels are just a loop, take few enough that staging them needs little of L2.
        self._channels = max(config.l2_bytes >> 10, 32)

    def add(
        self,
        make: Callable[..., Task],
        sources: Sequence[View],
        result: View,
        *,
        output: Sequence[int] = (),
        weights: View | None = None,
    ) -> None:
        """One task, on views of [group][C][H][W]."""
        limits = {"groups": MAX_GROUPS, "channels": MAX_CHANNELS}
        limits |= {"rows": MAX_EXTENT, "columns": MAX_EXTENT}
        for view in (*sources, result):
            for size, (what, limit) in zip(view.shape, limits.items(), strict=True):
                if size > limit:
                    raise Unsupported(f"{size} {what} pass the limit of {limit}")
        extents = Shape(*(output or result.shape)[1:])
        step = Step(self.layer, make, tuple(sources), result, extents, weights)
        if (needed := staging_bytes(step.task({}))) >= self.config.l2_bytes:
            raise Unsupported(f"one tile needs {needed} bytes, and L2 has {self.config.l2_bytes}")
        if len(self.steps) == MAX_TASKS:
            raise Unsupported(f"the program passes the limit of {MAX_TASKS} tasks")
        self.steps.append(step)

    def place(self, value: Value, lane: int | None) -> View:
        """`value` on the chip, contiguous along the axis `lane`."""
        lane = None if lane is None or value.shape[lane] == 1 else lane % len(value.shape)
        if isinstance(value, np.ndarray):
            view = View.dense(value.shape, lane)
            view.buffer.data = to_fp16(value).transpose(row_order(value.shape, lane))
            return view
        if isinstance(value, View) and value.lane == lane:
            return value
        if (value, lane) not in self._layouts:
            lay_out = self.compact if isinstance(value, View) else self.boundary.send
            self._layouts[value, lane] = lay_out(value, lane)  # type: ignore[arg-type]
        return self._layouts[value, lane]

    def view(self, value: Value) -> View:
        """`value` on the chip, in any layout."""
        return value if isinstance(value, View) else self.place(value, default_lane(value.shape))

    def compact(self, view: View, lane: int | None) -> View:
        """A dense copy."""
        self.copy(view, result := View.dense(view.shape, lane))
        return result

    def copy(self, source: View, result: View) -> None:
        """Between lanes that differ, a copy transposes, at one element a cycle."""
        if source.repeats:  # only the planar engine broadcasts
            return self._pointwise(partial(PlanarTask, type=TaskType.UNARY), [source], result)
        if source.lane == result.lane:
            return self._pointwise(NeuralTask, [source], result)
        lanes = [result.lane, source.lane]
        for piece in loops([source, result], lanes, [MAX_GROUPS, MAX_EXTENT]):
            for part in split(piece, 2, self._channels):
                for old, new in split(part, 3, MAX_EXTENT):
                    old, new = old.transpose([0, 2, 1, 3]), new.transpose([0, 3, 1, 2])
                    self.add(partial(NeuralTask, transpose=True), [old], new, output=old.shape)

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        if isinstance(value, HostArray):
            return self.boundary.transpose(value, axes)
        return value.transpose(axes)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if math.prod(shape) != math.prod(value.shape):
            raise Unsupported(f"{list(value.shape)} cannot take the shape {list(shape)}")
        if tuple(shape) == value.shape:
            return value
        if isinstance(value, HostArray):
            return self.boundary.apply("reshape", [value], shape, shape=list(shape))
        return value.reshape(shape) if isinstance(value, np.ndarray) else self.fold(value, shape)

    def fold(self, view: View, shape: Sequence[int]) -> View:
        """Reshapes a view. If it takes a copy, that has for its lane an axis which both share."""
        if reshaped := view.reshape(shape):
            return reshaped
        kept = set(zip(accumulate(shape, mul), shape, strict=True))
        ends = zip(accumulate(view.shape, mul), view.shape, strict=True)
        shared = [size if (end, size) in kept else 1 for end, size in ends]
        lane = (
            view.lane if view.lane is not None and shared[view.lane] > 1 else default_lane(shared)
        )
        reshaped = self.compact(view, lane).reshape(shape)
        assert reshaped is not None
        return reshaped

    def slice(self, value: Value, axis: int, start: int, count: int, step: int = 1) -> View:
        view = self.view(value)
        if not view.slice(axis, start, count, step).aligned:
            view = self.place(value, default_lane(view.shape, avoid=axis))
        view = view.slice(axis, start, count, step)
        return self.compact(view, view.lane) if step < 0 else view

    def activate(self, value: Value, activation: Activation) -> View:
        source, (table, scale) = self.view(value), activation
        settings: dict[str, Any] = {"kernel": table_kernel(table)} if table else {"relu": True}
        result = View.dense(source.shape, source.lane)
        self._pointwise(partial(NeuralTask, post_scale=scale, **settings), [source], result)
        return result

    def planar(self, *values: Value, shape: Sequence[int] = (), **settings: Any) -> View:
        """A task of the planar engine on one or two values, which broadcast as in NumPy."""
        try:
            shape = np.broadcast_shapes(tuple(shape), *(value.shape for value in values))
        except ValueError:
            raise Unsupported(f"{[list(v.shape) for v in values]} do not broadcast") from None
        whole = [v for v in values if isinstance(v, View) and v.size == math.prod(shape)]
        lanes = [view.broadcast(shape).lane for view in whole] or [default_lane(shape)]
        lane = next((lane for lane in lanes if lane is not None), None)
        sources = []
        for value in values:
            own = -1 if lane is None else lane - len(shape) + len(value.shape)
            sources.append(self.place(value, own if own >= 0 else None).broadcast(shape))
        kind = TaskType.BINARY if len(values) == 2 else TaskType.UNARY
        result = View.dense(shape, lane)
        self._pointwise(partial(PlanarTask, type=kind, **settings), sources, result)
        return result

    def multiply(self, a: Value, b: Value, **settings: Any) -> View:
        return self.planar(a, b, operation=PlanarOpMode.MULTIPLY, **settings)

    def reducible(self, value: Value, axes: Sequence[int]) -> View:
        """`value` with no lane outside `axes`: the planar engine always folds W."""
        folded = [size if axis in axes else 1 for axis, size in enumerate(value.shape)]
        if isinstance(value, View) and (
            value.lane in axes or (value.lane is None and math.prod(folded) <= MAX_EXTENT)
        ):
            return value
        return self.place(value, default_lane(folded))

    def reduce(
        self, value: Value, axes: Sequence[int], *, squared: bool = False, **settings: Any
    ) -> View:
        """Folds `axes` to size 1, with one rounding, or two if no task can hold a whole plane."""
        folded = [size if axis in axes else 1 for axis, size in enumerate(value.shape)]
        source = self.reducible(value, axes)
        lane = source.lane
        kept = [axis for axis in range(len(folded)) if axis not in axes]
        outer = [source.shape[axis] for axis in kept]
        width = 1 if lane is None else folded[lane]
        source = source.transpose([*kept, *(a for a in sorted(axes) if a != lane), lane])
        plane = [*outer, math.prod(folded) // width, width]
        source = source.reshape(plane) or self.fold(self.compact(source, source.lane), plane)

        bands = split([source], -2, MAX_EXTENT)
        parts = [part for band in bands for (part,) in split(band, -1, MAX_EXTENT)]
        if len(parts) > 1:
            source = View.dense([*outer, len(parts), 1], None)
            for index, part in enumerate(parts):
                totals = source.slice(-2, index, 1)
                self._reduce_planes(part, totals, squared, settings | {"reciprocal": False})
            squared, settings = False, settings | {"final_scale": 1.0}
        result = View.dense([n // m for n, m in zip(value.shape, folded, strict=True)], None)
        self._reduce_planes(source, result.transpose([*kept, None, None]), squared, settings)
        return result

    def _reduce_planes(
        self, source: View, result: View, squared: bool, settings: dict[str, Any]
    ) -> None:
        operation = PlanarOpMode.MULTIPLY if squared else PlanarOpMode.ADD
        make = partial(PlanarTask, type=TaskType.REDUCE, operation=operation, **settings)
        plane = range(len(source.shape))[-2:]
        for planes, totals in loops([source, result], plane, [MAX_GROUPS, self._channels]):
            self.add(make, [planes] * (1 + squared), totals, output=planes.shape)

    def _pointwise(self, make: Callable[..., Task], sources: list[View], result: View) -> None:
        limits = [MAX_GROUPS, self._channels, MAX_EXTENT]
        for piece in loops([*sources, result], [result.lane], limits):
            for *operands, part in split(piece, 3, MAX_EXTENT):
                self.add(make, operands, part)
