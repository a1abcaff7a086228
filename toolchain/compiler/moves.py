"""The moves that operators are lowered in.

Each move takes tensors of any shape and layout. It lays constants out as it needs them, copies a
tensor only if no view of it will do, and cuts the work into tasks.
"""

import math
from collections.abc import Iterable, Sequence
from operator import le
from typing import Any

import numpy as np

from ...hdl.config import LINE_BYTES, Config
from ...hdl.registers import PlanarOpMode, TaskType
from ..assembly.tasks import NeuralTask, PlanarTask, Shape, Task, staging_bytes
from ..formats.kernel import Kernel, table_kernel
from ..network import MASK
from ..network.folding import distinct
from ..network.operators import require
from .activations import Activation
from .limits import MAX_CHANNELS, MAX_EXTENT, MAX_GROUPS
from .schedule import Copy, Label, ScheduledTask
from .views import View, default_inner, limit_tasks, loops, matching_runs, row_order, split

__all__ = ["MAX_TENSOR_BYTES", "Moves", "Tensor"]

Tensor = View | np.ndarray  # on the chip, or constant

MAX_TENSOR_BYTES = 1 << 29

_NARROW = 8  # an inner axis below this size leaves most lanes idle
_FEW_TASKS = 16
_LIMITS = {
    "groups": MAX_GROUPS,
    "channels": MAX_CHANNELS,
    "rows": MAX_EXTENT,
    "columns": MAX_EXTENT,
}


class Moves:
    """Adds to `tasks`. They take the `label`, or `transpose_label` if they only change a layout.

    `preference` holds the votes of `choose_layouts` for the axes of the result being lowered.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.tasks: list[ScheduledTask] = []
        self.label = self.transpose_label = Label(None, "", "")
        self.preference: Sequence[int] = ()
        self.notes: list[str] = []
        self.copies: dict[tuple[View, object], View] = {}  # by the original, and the kind of copy
        self.joins: dict[tuple[int, tuple[object, ...]], View] = {}  # by the axis and the parts
        # Where channels are just a loop, take few enough that staging them needs little of L2.
        self.loop_channels = max(config.l2_bytes >> 10, LINE_BYTES)

    def add(
        self,
        operation: Task,
        sources: Sequence[View],
        result: View,
        *,
        output: Sequence[int] = (),
        label: Label | None = None,
        **options: Any,
    ) -> None:
        """One task, on views of [group][C][H][W]. The options are those of `ScheduledTask`."""
        for view in (*sources, result):
            for size, (what, limit) in zip(view.shape, _LIMITS.items(), strict=True):
                require(size <= limit, f"{size} {what} pass the limit of {limit}")
            size = view.buffer.rows * view.buffer.pitch()
            require(
                size < MAX_TENSOR_BYTES, f"a tensor of {size >> 20} MiB passes the limit of 512 MiB"
            )
        extents = Shape(*(output or result.shape)[1:])
        task = ScheduledTask(
            label or self.label, operation, (*sources,), result, extents, **options
        )
        needed, held = staging_bytes(task.unplaced), self.config.l2_bytes
        require(needed < held, f"one tile needs {needed} bytes of L2, which has {held}")
        limit_tasks(len(self.tasks) + 1)
        self.tasks.append(task)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.label.layer!r} ({self.label.operator}): {text}")

    def in_fp16(self, values: np.ndarray | float) -> np.ndarray:
        """Rounds constants, and notes any that FP16 cannot hold."""
        with np.errstate(over="ignore", invalid="ignore"):
            given = np.asarray(values)
            rounded = given.astype(np.float16, copy=False)
        if rounded is not given and np.isinf(rounded).any():
            for lost in given[np.isinf(rounded) & np.isfinite(given) & (given > MASK)][:1]:
                self.note(f"the constant {lost:g} becomes infinite in FP16, which ends at 65504")
        return rounded

    def cores(self, channels: int) -> int:
        return min(self.config.cores, 1 << (channels - 1).bit_length())

    def votes(self, axis: int | None) -> int:
        return 0 if axis is None or axis >= len(self.preference) else self.preference[axis]

    def choose(self, inners: Iterable[int | None]) -> int | None:
        """The inner axis with the most votes, or else the first."""
        return max(inners, key=lambda axis: (axis is not None, self.votes(axis)))

    def place(self, tensor: Tensor, inner: int | None) -> View:
        """`tensor` on the chip, contiguous along the axis `inner` unless it repeats there."""
        core = tensor.distinct() if isinstance(tensor, View) else distinct(tensor)
        inner = None if inner is None or core.shape[inner] == 1 else inner % len(core.shape)
        if isinstance(core, View):
            view = core if core.inner == inner else self.compact(core, inner)
        else:
            view = View.dense(core.shape, inner)
            view.buffer.data = self.in_fp16(core).transpose(row_order(core.shape, inner))
            view.buffer.fixed = True
        return view.broadcast(tensor.shape)

    def view(self, tensor: Tensor) -> View:
        """`tensor` on the chip, in any layout."""
        if isinstance(tensor, View):
            return tensor
        return self.place(tensor, default_inner(distinct(tensor).shape))

    def solid(self, tensor: Tensor, inner: int | None) -> View:
        """Like `place`, but with every repeat written out, as the cores cannot broadcast."""
        inner = None if inner is None or tensor.shape[inner] == 1 else inner % len(tensor.shape)
        view = self.place(tensor, inner)
        return self.compact(view, inner) if view.repeats else view

    def compact(self, view: View, inner: int | None) -> View:
        """A dense copy."""
        if (view, inner) not in self.copies:
            dtype = "float16" if view.repeats else view.buffer.dtype
            self.fill(view, result := View.dense(view.shape, inner, dtype))
            self.copies[view, inner] = result
        return self.copies[view, inner]

    def fill(self, tensor: Tensor, result: View) -> None:
        """A copy to elements that nothing else writes, which a later pass may thus drop."""
        self.copy(tensor, result, Copy(tensor, result) if isinstance(tensor, View) else None)

    def copy(self, tensor: Tensor, result: View, copy: Copy | None = None) -> None:
        """Between inner axes that differ, a copy transposes."""
        if not isinstance(tensor, View) or tensor.repeats:
            tensor = self.place(tensor, result.inner)
        if tensor.repeats:  # only the planar engine broadcasts
            return self.pointwise(PlanarTask(type=TaskType.UNARY), [tensor], result)
        if tensor.inner == result.inner:
            return self.pointwise(NeuralTask(), [tensor], result, copy=copy)
        exchanged = [result.inner, tensor.inner]
        for piece in loops([tensor, result], exchanged, [MAX_GROUPS, MAX_EXTENT]):
            for part in split(piece, 2, self.loop_channels):
                for views in split(part, 3, MAX_EXTENT):
                    old, new = (view.transpose([0, 2, 1, 3]) for view in views)
                    turn = NeuralTask(kernel=Kernel(cores=self.cores(old.shape[1])))
                    self.add(turn, [old], new, label=self.transpose_label, copy=copy)

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        """If strides cannot say it, the inner axis moves out of the way of the axes that change."""
        if reshaped := view.reshape(shape):
            return reshaped
        inner = default_inner(view.shape) if view.repeats and view.inner is None else view.inner
        if not View.dense(view.shape, inner, view.buffer.dtype).reshape(shape):
            runs = matching_runs(view.shape, shape)
            kept = {old[0] for old, new in runs if len(old) == len(new) == 1}
            old, new = next(run for run in runs if inner in run[0])
            inner = default_inner([n if a in kept else 1 for a, n in enumerate(view.shape)])
            if len(runs) > len(kept) + 1 and (inner is None or view.shape[inner] < _NARROW):
                run = view.shape[old[0] : old[-1] + 1]  # first change all other axes
                return self.reshape(
                    self.reshape(view, [*shape[: new[0]], *run, *shape[new[-1] + 1 :]]), shape
                )
        reshaped = self.compact(view, inner).reshape(shape)
        assert reshaped is not None
        return reshaped

    def slice(self, tensor: Tensor, axis: int, start: int, count: int, step: int = 1) -> View:
        view = self.view(tensor)
        if not view.slice(axis, start, count, step).aligned:
            view = self.place(view, default_inner(view.shape, avoid=axis))
        view = view.slice(axis, start, count, step)
        return self._reversed(view, axis) if step < 0 else view

    def _reversed(self, view: View, axis: int) -> View:
        """No engine steps backwards. So reverse the order of √n runs, and then that within each."""
        run = math.isqrt(count := view.shape[axis])
        if count <= _FEW_TASKS or not view.strides[axis]:
            return self.compact(view, view.inner)
        result, whole = View.dense(view.shape, view.inner, view.buffer.dtype), count - count % run
        old, new = (v.slice(axis, 0, whole).unfold(axis, run) for v in (view, result))
        middle = self.compact(old.slice(axis + 1, run - 1, run, -1), old.inner)
        self.copy(middle.slice(axis + 1, run - 1, run, -1), new)
        if whole < count:
            rest, target = (v.slice(axis, whole, count - whole) for v in (view, result))
            self.copy(rest, target)
        return result

    def activate(self, tensor: Tensor, activation: Activation) -> View:
        view, (table, scale) = self.view(tensor), activation
        source = view.distinct()
        settings: dict[str, Any] = {"kernel": table_kernel(table)} if table else {"relu": True}
        result = View.dense(source.shape, source.inner)
        self.pointwise(NeuralTask(post_scale=scale, **settings), [source], result)
        return result.broadcast(view.shape)

    def planar(self, *tensors: Tensor, **settings: Any) -> View:
        """A task of the planar engine on one or two tensors, which broadcast as in NumPy."""
        whole = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        cores = [t.distinct() if isinstance(t, View) else distinct(t) for t in tensors]
        shape = np.broadcast_shapes(*(core.shape for core in cores))
        full = [core for core in cores if isinstance(core, View) and core.size == math.prod(shape)]
        inner = self.choose(
            [view.broadcast(shape).inner for view in full] or [default_inner(shape)]
        )
        sources = []
        for core in cores:
            own = -1 if inner is None else inner - len(shape) + len(core.shape)
            sources.append(self.place(core, own if own >= 0 else None).broadcast(shape))
        kind = TaskType.BINARY if len(tensors) == 2 else TaskType.UNARY
        result = View.dense(shape, inner)
        self.pointwise(PlanarTask(type=kind, **settings), sources, result)
        return result.broadcast(whole)

    def multiply(self, a: Tensor, b: Tensor, **settings: Any) -> View:
        return self.planar(a, b, operation=PlanarOpMode.MULTIPLY, **settings)

    def pointwise(self, operation: Task, sources: list[View], result: View, **options: Any) -> None:
        """An image keeps its channels and rows, so that the task can be chained to its maker."""
        views, limits = [*sources, result], [MAX_GROUPS, self.loop_channels, MAX_EXTENT]
        free = [axis for axis, size in enumerate(result.shape) if size > 1 and axis != result.inner]
        free.sort(key=lambda axis: -result.strides[axis])
        if len(result.shape) == 4 and free == [1] and result.shape[2] == 1:
            free = [1, 2]
        fits = len(free) == 2 and all(map(le, (result.shape[axis] for axis in free), limits[1:]))
        pieces: Iterable[list[View]] = loops(views, [result.inner], limits)
        if fits and all(stride >= 0 for view in views for stride in view.strides):
            pieces = [[view.transpose([None, *free, result.inner]) for view in views]]
        for piece in pieces:
            for *operands, part in split(piece, 3, MAX_EXTENT):
                self.add(operation, operands, part, pointwise=True, **options)
