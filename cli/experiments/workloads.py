"""Programs that load one part of the chip, with seeded weights."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.registers import TaskType
from ...toolchain.assembly.assembler import assemble
from ...toolchain.assembly.tasks import Operand, PlanarTask, Shape, stage
from ...toolchain.builder import Conv, build_program
from ...toolchain.formats.program import Program
from ...toolchain.formats.tensor import Tensor
from .lab import ARTICLE

__all__ = [
    "KIB",
    "MIB",
    "STREAM_DEPTH",
    "convolutions",
    "kernel_stream",
    "matrix_product",
    "ports",
    "tile_stream",
    "weights",
]

KIB, MIB = 1 << 10, 1 << 20
STREAM_DEPTH = 512  # input channels, so that the weights of one output take 1 KiB


def weights(*shape: int, seed: int = 0) -> np.ndarray:
    """FP32 weights, output first, that keep the activations near 1."""
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return values / math.sqrt(math.prod(shape[1:]))


def ports(source: Shape, result: Shape) -> tuple[Tensor, Tensor]:
    return Tensor.planar("x", 5, (1, *source)), Tensor.planar("y", 4, (1, *result))


def convolutions(channels: Sequence[int], side: int, size: int = 3) -> Program:
    """A layer with ReLU between each two counts of `channels`, on square planes."""
    layers = [
        Conv(weights(outputs, inputs, size, size, seed=n), padding=size // 2, activation="relu")
        for n, (inputs, outputs) in enumerate(pairwise(channels))
    ]
    return build_program((channels[0], side, side), layers, config=ARTICLE)


def matrix_product(rows: int, depth: int, columns: int) -> Program:
    """`rows` × `depth` activations times `depth` × `columns` weights, as a 1×1 convolution."""
    return build_program((depth, 1, rows), [Conv(weights(columns, depth))], config=ARTICLE)


def kernel_stream(payload: int) -> Program:
    """A matrix-vector product, which uses each of `payload` bytes of weights once."""
    return matrix_product(1, STREAM_DEPTH, payload // (2 * STREAM_DEPTH))


def tile_stream(payload: int) -> Program:
    """A sum over `payload` bytes of activations, which has no kernel and next to no result."""
    channels, row = 8, 8 * LINE_BYTES
    shape = Shape(channels, payload // (channels * row), row // 2)
    x, y = ports(shape, Shape(channels, 1, 1))
    task = PlanarTask(
        type=TaskType.REDUCE, source=Operand.of(x), result=Operand.of(y), input=shape, output=shape
    )
    return assemble([stage(task, 0, ARTICLE.l2_bytes, tile_height=8)], inputs=[x], outputs=[y])
