"""Matrix products. Each is a 1×1 convolution: the summed axis becomes the input channels."""

import math
from collections.abc import Iterator

import numpy as np

from ....hdl.config import LINE_BYTES
from ....hdl.registers import TaskType
from ...assembly.tasks import NeuralTask, PlanarTask
from ..fused import Product, Weighted
from ..layouts import MANY_ROWS
from ..limits import MAX_EXTENT, MAX_GROUPS
from ..moves import Moves, Tensor
from ..views import LINE, View, default_inner, loops, split
from .kernels import Geometry, weighted_tasks
from .registry import lower_operator

__all__ = ["linear"]

_INTERLEAVE = 4  # channels in a block of coefficients that the program writes itself


def linear(s: Moves, layer: Weighted, x: Tensor) -> View:
    depth, x = len(x.shape) - 1, s.view(x)
    pixels = default_inner(x.shape, avoid=depth)
    if pixels is not None and x.inner not in (None, depth):
        wide = x.shape[x.inner or 0] >= min(MANY_ROWS, x.shape[pixels])
        pixels = x.inner if wide else pixels
    source = s.solid(x, pixels)
    columns = 1 if pixels is None else x.shape[pixels]
    rows = x.size // x.shape[depth] // columns
    if rows == 1:  # so that the programs for a prompt and for one token can share their weights
        columns = max(columns, s.config.lanes)
    geometry = Geometry((rows, columns), integer_input=source.buffer.element_bytes == 1)
    tasks = weighted_tasks(s, layer, geometry)
    turns = s.votes(depth) >= 0 if pixels is None else s.votes(depth) > s.votes(pixels)
    turns = turns and not any(part.start % LINE_BYTES for part, *_ in tasks)
    result = View.dense(layer.result_shape(x.shape), depth if turns else pixels, layer.dtype)
    for part, operation, coefficients in tasks:
        views = [source, result.slice(depth, part.start, len(part))]
        for piece in loops(views, [depth, pixels], [MAX_EXTENT]):
            for strip in split(piece, 2, MAX_EXTENT):
                image, sums = (view.transpose([None, 1, 0, 2]) for view in strip)
                s.add(operation, [image], sums, coefficients=coefficients)
    return result


def _swapped(tensor: Tensor) -> Tensor:
    axes = range(len(tensor.shape))
    return tensor.transpose([*axes[:-2], *reversed(axes[-2:])])


@lower_operator.register
def _product(product: Product, s: Moves, a: Tensor, b: Tensor) -> View:
    """Either operand can be the kernel, as the product of the transposes is the transpose."""
    shape = product.result_shape(a.shape, b.shape)
    gain = s.votes(len(shape) - 1) - s.votes(len(shape) - 2)
    turned = math.prod(shape)  # the cost of a result with the wrong inner axis
    if _cost(s, a, b) + turned * (gain < 0) <= _cost(s, _swapped(b), _swapped(a)) + turned * (
        gain > 0
    ):
        return _apply_kernel(s, a, b, product.post_scale)
    result = _apply_kernel(s, _swapped(b), _swapped(a), product.post_scale)
    return result.transpose([*range(len(shape) - 2), -1, -2])


def _cost(s: Moves, kernel: Tensor, x: Tensor) -> float:
    """The work of `kernel @ x`, in elements copied. A kernel goes to DRAM and back."""
    config = s.config
    turned = [
        t.size
        for t in (kernel, x)
        if isinstance(t, View) and t.shape[-1] > 1 and t.inner != len(t.shape) - 1
    ]
    batch = math.prod(np.broadcast_shapes(kernel.shape[:-2], x.shape[:-2]))
    rounds, units = -(-kernel.shape[-2] // config.cores), -(-x.shape[-1] // config.lanes)
    cycles = batch * rounds * units * kernel.shape[-1]
    return 2 * kernel.size + sum(turned) + cycles * config.beat_elements


def _rounds(s: Moves, channels: int, depth: int) -> Iterator[tuple[int, int, int, int]]:
    """Runs of channels that are dealt alike: their start, rounds, cores and block."""
    start, cores = 0, s.config.cores
    fits = depth <= MAX_EXTENT and 2 * depth * _INTERLEAVE <= s.config.kmem_bytes
    for block in (_INTERLEAVE, 1) if fits else (1,):
        if rounds := (channels - start) // (cores * block):
            yield start, rounds, cores, block
            start += rounds * cores * block
    if start < channels:
        yield start, 1, channels - start, 1


def _apply_kernel(s: Moves, kernel: Tensor, x: Tensor, scale: float) -> View:
    """`kernel @ x`, with coefficients that the program writes itself.

    A block is a few rows of `kernel`, interleaved, and a copy deals the blocks to the cores. A
    stream has no padding between the rounds of a group, while a copy starts each block on a line.
    So unless blocks fill whole lines, each round is a group of its own.
    """
    (channels, depth), width = kernel.shape[-2:], x.shape[-1]
    batch = np.broadcast_shapes(kernel.shape[:-2], x.shape[:-2])
    rows = _matrices(s, kernel).broadcast([*batch, channels, depth])
    source = _matrices(s, x).transpose([*range(len(x.shape) - 2), None, -2, -1])
    result = View.dense([*batch, channels, width], len(batch) + 1)
    product = NeuralTask(post_scale=scale)
    for start, rounds, cores, block in _rounds(s, channels, depth):
        outer = [*batch, rounds if depth * block % LINE else 1]
        count = rounds * cores * block
        weights, sums = (
            s.reshape(view.slice(-2, start, count), [*outer, count // outer[-1], view.shape[-1]])
            for view in (rows, result)
        )
        views = [weights, source.broadcast([*outer, depth, width]), sums]
        for dealt, *others in loops(views, [len(outer), len(outer) + 1], [MAX_GROUPS]):
            streams = _deal(s, dealt, cores, block)
            for part in split(others, 2, MAX_EXTENT):
                pixels, totals = (view.transpose([0, 1, None, 2]) for view in part)
                s.add(product, [pixels], totals, weights=streams)
    return result


def _matrices(s: Moves, tensor: Tensor) -> View:
    """`tensor` with its last axis inner. It may repeat from matrix to matrix, but not in one."""
    view = s.place(tensor, -1)
    core = view.distinct().broadcast([*view.distinct().shape[:-2], *view.shape[-2:]])
    return s.solid(core, -1).broadcast(view.shape)


def _deal(s: Moves, weights: View, cores: int, block: int) -> View:
    """A stream for each core, from rows of [group][channel][depth]. Tiles share the streams."""
    if (weights, (cores, block)) not in s.copies:
        groups, channels, depth = weights.shape
        rounds = channels // (cores * block)
        streams = View.dense([cores, groups, rounds, depth * block], 3)
        streams.buffer.coefficients, streams.buffer.interleave = True, block
        source = s.reshape(weights, [groups, rounds, cores * block, depth]).transpose([0, 2, 1, 3])
        planes = streams.transpose([1, 0, 2, 3])
        target = View(streams.buffer, source.shape, planes.strides)
        for old, new in split([source, target], 3, MAX_EXTENT):
            s.add(PlanarTask(type=TaskType.UNARY), [old], new)
        s.copies[weights, (cores, block)] = streams
    return s.copies[weights, (cores, block)]
