"""ANEForge's benchmarks, which published each output's relative error to 16 digits.

Their tensors come from seeds, so they can be made again. The error then depends on every bit of
the output. The casts below repeat the benchmarks' own: each one shows in the figure. Only the
part of a workload that was scored is run.
"""

import numpy as np

from ...hdl.registers import TaskType
from ...toolchain.builder import Conv
from .rig import Rig

__all__ = ["conv", "gemm", "unary"]

_SCORED_ROWS = 256


def gemm(rig: Rig, rows: int, terms: int, columns: int, scale_dtype: str) -> float:
    random = np.random.default_rng(0)
    root = np.sqrt(terms).astype(scale_dtype)
    x = (_draw(random, rows, terms).astype(scale_dtype) / root)[:_SCORED_ROWS]
    w = _draw(random, columns, terms).astype(scale_dtype) / root
    y = rig.convolve(x.T[:, None].astype(np.float16), [Conv(w.astype(np.float16))])
    return _relative_error(y[:, 0].T, x.astype(np.float64) @ w.astype(np.float64).T)


def conv(
    rig: Rig, batch: int, inputs: int, outputs: int, side: int, depth: int, relu: bool
) -> float:
    random = np.random.default_rng(1)
    x = exact = _draw(random, batch, inputs, side, side)[0]
    layers = []
    for channels in [inputs] + [outputs] * (depth - 1):
        w = _draw(random, outputs, channels, 3, 3).astype(np.float64) * np.sqrt(2 / (9 * channels))
        layers.append(Conv(w.astype(np.float16), padding=1, activation="relu" if relu else None))
        padded = np.pad(exact.astype(np.float32).astype(np.float64), ((0, 0), (1, 1), (1, 1)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        exact = np.tensordot(w, windows, ((1, 2, 3), (0, 3, 4)))
        exact = np.maximum(exact, 0) if relu else exact
    return _relative_error(rig.convolve(x.astype(np.float16), layers), exact)


def unary(rig: Rig, function: str) -> float:
    x = _draw(np.random.default_rng(11), 256, 4096)
    half = x.astype(np.float16)
    if function == "sum":
        return _relative_error(rig.planar(half[:, None], type=TaskType.REDUCE), x.sum(axis=1))
    if function == "relu":
        return _relative_error(rig.bypass(half[None], relu=True), np.maximum(x, 0))
    inner = (x + np.float32(0.044715) * (x * x * x)).astype(np.float64)
    exact = 0.5 * x.astype(np.float64) * (1 + np.tanh(np.sqrt(2 / np.pi) * inner))
    return _relative_error(rig.bypass(half[None], "gelu"), exact)


def _draw(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.standard_normal(shape).astype(np.float32)


def _relative_error(output: np.ndarray, exact: np.ndarray) -> float:
    exact = exact.astype(np.float64).ravel()
    miss = output.astype(np.float64).ravel() - exact
    return float(np.sqrt(np.square(miss).sum() / np.square(exact).sum()))
