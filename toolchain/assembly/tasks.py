"""Tasks as plain data, and the sizing of their staging areas. `assembler` makes descriptors."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from ...hdl.config import GRANULE_BYTES
from ...hdl.errors import InputError
from ...hdl.registers import (
    FIELDS,
    BinaryPoint,
    Format,
    PaddingMode,
    Placement,
    PlanarOpMode,
    Reduction,
    TaskType,
)
from ..formats.kernel import FORMATS, Kernel
from ..formats.tensor import Tensor

__all__ = [
    "NeuralTask",
    "Operand",
    "PlanarTask",
    "Shape",
    "Staging",
    "Task",
    "Window",
    "align",
    "element_bytes",
    "ring_bytes",
    "stage",
    "staging_bytes",
]

_STRIP_STEP = 16  # a strip is a multiple of this many output columns
_UNIT_SEGMENTS = 8  # pieces of rows, each of as many columns, that the cores sum at once
_STRIP_STEPS = (128, 32, _STRIP_STEP)  # better ones fill a work unit, or a line of DRAM
_MAX_STRIDE = FIELDS["L2.SourceRowStride.Stride"].maximum  # a ring of one row must not pass it


def align(size: int, step: int) -> int:
    return size + -size % step


class Shape(NamedTuple):
    """The extents of one group."""

    channels: int
    height: int
    width: int


class Window(NamedTuple):
    """The taps of a convolution or a pooling. Each pair is vertical, then horizontal."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)  # top and left; the other sides follow from the output


class Staging(NamedTuple):
    """The ring of rows in L2 through which a source passes, or the whole copy of a KEPT tensor."""

    base: int
    channel: int
    row: int
    group: int = 0
    depth: int = 0


@dataclass(frozen=True)
class Operand:
    """Element (g, c, y, x) lies at `base + g*group + c*channel + y*row + x*size` bytes.

    That is in L2 if the operand is RESIDENT, and past BAR `bar` if it moves by DMA. A CHAINED
    one has no address. A source that is not RESIDENT needs `staging`, which `stage` fills in.
    In DRAM, `interleave` neighbouring channels may share a plane, and alternate along its rows.
    """

    placement: Placement
    base: int = 0
    channel: int = 0
    row: int = 0
    group: int = 0
    bar: int = 0
    format: Format = Format.FP16
    broadcast: str = ""  # any of "d", "c", "h" and "w": where a planar source repeats
    staging: Staging | None = None
    depth: int = 0  # the stride from slice to slice, in a reduction
    interleave: int = 1
    transposed: bool = False  # a resident planar source lies with C and W exchanged

    @classmethod
    def of(cls, tensor: Tensor, groups: int = 1) -> Self:
        """The first image of `tensor`, with its channels split into `groups`."""
        _, channel, row, _ = tensor.strides
        kind = next(kind for dtype, kind in FORMATS.items() if dtype.name == tensor.dtype)
        group = tensor.shape[1] // groups * channel
        return cls(Placement.DMA, tensor.offset, channel, row, group, tensor.bar, kind)

    @classmethod
    def resident(cls, base: int, shape: Shape, format: Format = Format.FP16) -> Self:
        """Groups of `shape`, plane after plane in L2. Each takes `group` bytes."""
        row = align(shape.width * element_bytes(format), GRANULE_BYTES)
        channel = row * shape.height
        return cls(Placement.RESIDENT, base, channel, row, channel * shape.channels, 0, format)


def element_bytes(format: int) -> int:
    return 2 if format == Format.FP16 else 1


_NOWHERE, _NOTHING = Operand(Placement.DMA), Shape(0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Task:
    """What the two kinds of task share. Without tensors, one stands for its operation alone.

    `output` is ahead of any reduction or transpose. With output phases it counts the window's
    steps. `aliases` names the fields of `SourceCfg` and `ResultCfg` that say which areas of L2 the
    engines' latest tasks use too.
    """

    source: Operand = _NOWHERE
    result: Operand = _NOWHERE
    input: Shape = _NOTHING
    output: Shape = _NOTHING
    groups: int = 1
    window: Window = field(default_factory=Window)
    tile_height: int = 1
    relu: bool = False
    depth: int = 1  # slices, which only a reduction has
    padding_mode: PaddingMode | None = None  # by default NEUTRAL under a maximum, and else ZERO
    transpose: bool = False  # stores (c, y, x) at x*channel + y*row + c*size
    loads_ahead: bool = False  # no unfinished task writes what this one reads from DRAM
    aliases: frozenset[str] = frozenset()

    def sources(self) -> dict[str, Operand]:
        """The sources, by attribute name."""
        return {"source": self.source}


@dataclass(frozen=True, kw_only=True)
class NeuralTask(Task):
    """A task for the cores: `activation(post_scale * 2^-post_shift * (sum + biases))`.

    If the kernel has no weights, the sum is the input itself. With no biases either it skips the
    accumulator and keeps its bits, unless `accumulate` is set. With `unit_weights` it is instead
    the sum of the window over the output's input channels, and with `maximum` their greatest.
    """

    kernel: Kernel = field(default_factory=Kernel)
    unicast_inputs: int = 0  # if not 0, each output has so many input channels of its own
    accumulate: bool = False
    accumulator_bias: float = 0.0
    post_scale: float = 1.0
    post_shift: int = 0
    bias_shift: int = 0  # the biases of a sum of integers count 2^bias_shift times
    unit_weights: bool = False
    maximum: bool = False
    binary_point: BinaryPoint = BinaryPoint.Q16


@dataclass(frozen=True, kw_only=True)
class PlanarTask(Task):
    """A task for the planar engine: `scale * (pre_scale * source OP second) + bias`.

    The absolute value comes ahead of `scale`, and the ReLU after `bias`. A POOL task takes the
    maximum of `window` first. A SCALE_BIAS task adds the first row of `second`, and multiplies by
    the other. A reduction folds each plane, multiplies by `final_scale`, adds `epsilon`, and may
    take the `reciprocal`, of the `square_root` if that is set too.
    """

    type: TaskType
    second: Operand | None = None
    operation: PlanarOpMode = PlanarOpMode.ADD
    negate_first: bool = False
    negate_second: bool = False
    square: bool = False  # of a lone source
    absolute: bool = False
    pre_scale: float = 1.0
    scale: float = 1.0
    bias: float = 0.0
    reduction: Reduction = Reduction.SUM
    final_scale: float = 1.0
    epsilon: float = 0.0
    reciprocal: bool = False
    square_root: bool = False

    def sources(self) -> dict[str, Operand]:
        return super().sources() | ({"second": self.second} if self.second else {})


AnyTask = TypeVar("AnyTask", bound=Task)


def _rings(task: Task, tile_height: int, columns: int) -> dict[str, tuple[int, int]]:
    """Channel stride and size of each staged source, for tiles of `columns` outputs a row."""
    (kh, kw), (sy, sx), (_, px) = task.window
    if isinstance(task, NeuralTask) and task.kernel.phases != (1, 1):
        kh, kw = align(kh, sy), align(kw, sx)
    rows = min(task.input.height, (min(tile_height, task.output.height) - 1) * sy + kh)
    strip = align(columns, _STRIP_STEP) * sx + align(px, _STRIP_STEP) + max(0, kw - sx - px)
    width = task.input.width if columns >= task.output.width else min(strip, task.input.width)
    rings = {}
    for name, source in task.sources().items():
        if source.placement in (Placement.DMA, Placement.CHAINED):
            elements = 1 if "w" in source.broadcast else width
            channel = align(elements * element_bytes(source.format), GRANULE_BYTES)
            slots = 1 if "h" in source.broadcast else rows
            rings[name] = channel, channel * task.input.channels * slots
    return rings


def ring_bytes(task: Task, tile_height: int = 1, columns: int = _STRIP_STEP) -> list[int]:
    """The L2 that each source needs for tiles of this size. The default is the smallest tile."""
    rings = _rings(task, tile_height, columns)
    return [rings[name][1] if name in rings else 0 for name in task.sources()]


def staging_bytes(task: Task, tile_height: int = 1, columns: int = _STRIP_STEP) -> int:
    return sum(ring_bytes(task, tile_height, columns))


def stage(task: AnyTask, base: int, limit: int, *, tile_height: int | None = None) -> AnyTask:
    """`task` with its tiles sized and its sources staged in L2, from `base` up to `limit`.

    Tiles are as wide as they can be, then as tall, unless `tile_height` is given.
    """
    room, (_, height, columns) = min(limit - base, _MAX_STRIDE), task.output
    least = tile_height or 1
    if (needed := staging_bytes(task, least, min(columns, _STRIP_STEP))) > room:
        raise InputError(f"one tile needs {needed} bytes of L2, and {room} are free")
    while staging_bytes(task, least, columns) > room:
        step = next(step for step in _STRIP_STEPS if columns > step)
        columns = align(columns // 2, step)
    if tile_height is None:
        heights = range(1, height + 1)
        tile_height = bisect_right(heights, room, key=lambda h: staging_bytes(task, h, columns))
        even = -(-height // -(-height // tile_height))  # as many tiles, but even ones
        rows = _UNIT_SEGMENTS // math.gcd(_UNIT_SEGMENTS, -(-columns // _STRIP_STEP))
        tile_height = min(align(even, rows), height, tile_height)
        if rows < tile_height < height:  # so that tiles hold whole work units
            tile_height -= tile_height % rows
    changes: dict = {"tile_height": tile_height}
    for name, (channel, size) in _rings(task, tile_height, columns).items():
        ring = Staging(base, channel, channel * task.input.channels)
        changes[name] = replace(task.sources()[name], staging=ring)
        base += size
    return replace(task, **changes)
