"""The programs on which the engines are timed, with seeded weights and inputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anesim.toolchain.builder import Affine, Conv, build_program

if TYPE_CHECKING:  # the release runs this file too, and has the class elsewhere
    from anesim.toolchain.formats.program import Program

__all__ = ["WORKLOADS", "Workload"]


class Workload(NamedTuple):
    program: "Program"
    inputs: list[np.ndarray]


def _workload(shape: tuple[int, int, int], *layers: Conv | Affine) -> Workload:
    x = np.random.default_rng(1).standard_normal((1, *shape)).astype(np.float16)
    return Workload(build_program(shape, layers), [x])


def _weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


def convolution(*, rows: int = 32, layers: int = 1) -> Workload:
    """3×3, from 128 channels to 128: every lane of every core works in almost every cycle."""
    layer = Conv(_weights(128, 128, 3, 3), padding=1, activation="relu")
    return _workload((128, rows, 64), *[layer] * layers)


def matrix_vector(*, rows: int = 2048) -> Workload:
    """Rows of 1024 weights, each used once: the cores wait for kernel DMA."""
    return _workload((1024, 1, 1), Conv(_weights(rows, 1024)))


def elementwise(*, rows: int = 256) -> Workload:
    """A scale and a bias over 4 MiB: tile DMA and the planar engine, with the cores idle."""
    return _workload((32, rows, 256), Affine(0.5, 1.0, relu=True))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "convolution": convolution,
    "matrix-vector": matrix_vector,
    "elementwise": elementwise,
}
