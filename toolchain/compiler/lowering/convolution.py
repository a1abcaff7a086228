"""Operators that slide a window: convolution and pooling, in one or two dimensions."""

import math
from collections.abc import Iterator, Sequence

from ....hdl.registers import TaskType
from ...assembly.tasks import NeuralTask, PlanarTask, Window
from ...network import Unsupported
from ...network.operators import require
from ...network.windows import Pool, Sweep
from ..fused import Weighted
from ..limits import MAX_EXTENT, MAX_GROUPS, MAX_TAPS
from ..moves import Moves, Tensor
from ..views import LINE, View, loops
from .kernels import Geometry, Share, weighted_tasks
from .matmul import linear
from .registry import lower_operator

__all__: list[str] = []

_STRETCH = 500 * LINE  # outputs whose inputs a descriptor can count, even at stride 2


def _step(sweep: Sweep) -> int:
    """The stride that the chip takes. It has only 1 and 2, so some results may be dropped."""
    return 2 - sweep.stride % 2


def _as_image(s: Moves, x: Tensor, sweeps: Sequence[Sweep]) -> tuple[View, list[Sweep]]:
    """`x` as [batch][C][H][W], with the vertical and horizontal sweep. One dimension is a row."""
    if len(sweeps) > 2:
        raise Unsupported(f"{len(sweeps)} spatial dimensions pass the limit of 3", m1_lacks=True)
    view = s.view(x)
    image = view if len(sweeps) == 2 else view.transpose([0, 1, None, 2])
    return image, [Sweep(), *sweeps][-2:]


def _window(sweeps: Sequence[Sweep]) -> Window:
    y, x = sweeps
    if (reach := max(y.reach, x.reach)) > MAX_TAPS:
        reason = f"a window of {reach}, dilation included, passes the limit of {MAX_TAPS}"
        raise Unsupported(reason, m1_lacks=max(y.taps, x.taps) > MAX_TAPS)
    padding = max(y.before, x.before)
    require(padding <= MAX_TAPS, f"a padding of {padding} passes the limit of {MAX_TAPS}")
    return Window((y.reach, x.reach), (_step(y), _step(x)), (y.before, x.before))


def _extents(image: View, sweeps: Sequence[Sweep]) -> tuple[int, int]:
    """The steps that the chip takes down and across."""
    rows, columns = (
        (sweep.outputs(size) - 1) * sweep.stride // _step(sweep) + 1
        for sweep, size in zip(sweeps, image.shape[2:], strict=True)
    )
    return rows, columns


def _stretches(
    image: View, output: View, axis: int, step: int, phases: int
) -> Iterator[tuple[View, View]]:
    """Cuts an axis that is too long for one task, such as that of a sound.

    Each stretch pads its start as if the image began there, which spoils its first outputs. So
    they run from last to first, and each writes over a line of the one that follows it.
    """
    inputs, steps = image.shape[axis], output.shape[axis] // phases
    whole = max(inputs, steps * phases) <= MAX_EXTENT
    end = steps
    for start in reversed(range(0, 1 if whole else min(steps, inputs // step or 1), _STRETCH)):
        count = inputs if whole else min(inputs - start * step, (end - start) * step + MAX_TAPS)
        part = output.slice(axis, start * phases, (end - start) * phases)
        yield image.slice(axis, start * step, count), part
        end = min(start + output.buffer.line, steps)


def _slide(
    s: Moves,
    image: View,
    sweeps: Sequence[Sweep],
    tasks: Sequence[Share],
    *,
    groups: int = 1,
    depthwise: bool = False,
    batched: bool = False,
    phases: Sequence[int] = (1, 1),
    inner: int = 3,
    dtype: str = "float16",
) -> View:
    """Runs `tasks` on each image. Without a kernel to repeat, they can be `batched` as groups."""
    batch, channels = image.shape[0], tasks[-1].outputs.stop
    source = s.reshape(
        s.solid(image, 3), [batch, groups, image.shape[1] // groups, *image.shape[2:]]
    )
    extents = [size * count for size, count in zip(_extents(image, sweeps), phases, strict=True)]
    result = View.dense([batch, channels, *extents], inner, dtype)
    grouped = s.reshape(result, [batch, groups, channels // groups, *extents])
    for part, operation, coefficients in tasks:
        (sy, sx), (oy, ox) = operation.window.stride, phases
        oy = coefficients.weights.shape[1] if coefficients else oy  # it may take rows in pairs
        views = [source, grouped]
        if len(tasks) > 1:
            cut = [view.slice(2, part.start, len(part)) for view in views]
            views = cut if depthwise else [source, cut[1]]
        pieces = (
            loops(views, [2, 3, 4], [MAX_GROUPS]) if batched else loops(views, [1, 2, 3, 4], [])
        )
        for picture, output in pieces:
            for band in _stretches(picture, output, 2, sy, oy):
                for pixels, sums in _stretches(*band, 3, sx, ox):
                    steps = [*sums.shape[:2], sums.shape[2] // oy, sums.shape[3] // ox]
                    s.add(operation, [pixels], sums, output=steps, coefficients=coefficients)
    for axis, sweep in enumerate(sweeps, 2):
        if sweep.stride > 2:
            outputs = sweep.outputs(image.shape[axis])
            step = sweep.stride // _step(sweep)
            if axis == result.inner and step % 2 == 0:  # which spares a transpose, or halves it
                result, step = _even_columns(s, result), step // 2
            result = s.slice(result, axis, 0, outputs, step)
    return result


def _even_columns(s: Moves, image: View) -> View:
    """A copy at a stride of 2."""
    copy = Share(range(image.shape[1]), NeuralTask(window=Window(stride=(1, 2))))
    sweeps = [Sweep(), Sweep(stride=2)]
    return _slide(s, image, sweeps, [copy], batched=True, dtype=image.buffer.dtype)


def _tiles(image: View, sweeps: Sequence[Sweep]) -> bool:
    """Whether the windows tile the image, at a stride that would waste most of the sums."""
    tiled = all(
        sweep.taps == sweep.reach == sweep.stride <= size and not (sweep.before or sweep.after)
        for sweep, size in zip(sweeps, image.shape[2:], strict=True)
    )
    return tiled and max(sweep.stride for sweep in sweeps) > 2


def _patches(s: Moves, image: View, sweeps: Sequence[Sweep]) -> View:
    """An image with a pixel for each window, and a channel for each tap of each channel."""
    (batch, channels, height, width), (y, x) = image.shape, sweeps
    rows, columns = height // y.taps, width // x.taps
    image = image.slice(2, 0, rows * y.taps).slice(3, 0, columns * x.taps)
    taps = s.reshape(image, [batch, channels, rows, y.taps, columns, x.taps])
    return s.reshape(
        taps.transpose([0, 1, 3, 5, 2, 4]), [batch, channels * y.taps * x.taps, rows, columns]
    )


@lower_operator.register
def _weighted(layer: Weighted, s: Moves, x: Tensor) -> View:
    if layer.conv is None:
        return linear(s, layer, x)
    image, sweeps = _as_image(s, x, layer.conv.sweeps)
    groups, phases = layer.conv.groups, (1, 1, *layer.phases)[-2:]
    if groups == 1 and _tiles(image, sweeps):
        image, sweeps = _patches(s, image, sweeps), [Sweep(), Sweep()]
    depthwise = 1 < groups == image.shape[1] == len(layer.bias) // math.prod(phases)
    dilation = (
        sweeps[0].dilation if sweeps[0].taps > 1 else 1,
        sweeps[1].dilation if sweeps[1].taps > 1 else 1,
    )
    geometry = Geometry(
        _extents(image, sweeps),
        _window(sweeps),
        dilation,
        1 if depthwise else groups,
        depthwise,
        image.buffer.element_bytes == 1,
    )
    tasks = weighted_tasks(s, layer, geometry)
    turns = geometry.groups == len(tasks) == 1 and s.votes(1) > s.votes(len(x.shape) - 1)
    result = _slide(
        s,
        image,
        sweeps,
        tasks,
        groups=geometry.groups,
        depthwise=depthwise,
        phases=phases,
        inner=1 if turns else 3,
        dtype=layer.dtype,
    )
    return result if len(x.shape) == 4 else result.transpose([0, 1, 3])


@lower_operator.register
def _pool(pool: Pool, s: Moves, x: Tensor) -> View:
    """A maximum, on the planar engine. An average has become a convolution by now."""
    image, sweeps = _as_image(s, x, pool.sweeps)
    window, channels = _window(sweeps), image.shape[1]
    padding = max(sweep.after for sweep in sweeps)
    require(padding <= MAX_TAPS, f"a padding of {padding} passes the limit of {MAX_TAPS}")
    require(pool.counts(x.shape).all(), "a window lies wholly in the padding")
    operation = PlanarTask(type=TaskType.POOL, window=window)
    result = _slide(s, image, sweeps, [Share(range(channels), operation)], batched=True)
    return result if len(x.shape) == 4 else result.transpose([0, 1, 3])
