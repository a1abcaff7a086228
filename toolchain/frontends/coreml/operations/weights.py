"""Compressed constants. They become `Weights`, which keep the form that the file gave them."""

import math
from dataclasses import replace

import numpy as np

from ....network import Builder, Value, Weights
from ....network.operators import require
from ..tensors import bits_of, unpack
from .registry import known, operation

__all__ = ["along", "shift_and_scale"]


def along(values: Value, axis: int, rank: int) -> np.ndarray:
    """One number, or one for each index of `axis`, shaped for a tensor of `rank` axes."""
    return known(values).reshape(
        [-1 if at == axis % rank else 1 for at in range(rank)] if rank else ()
    )


def shift_and_scale(
    data: np.ndarray | Weights, scale: np.ndarray, offset: np.ndarray | None
) -> Weights:
    if isinstance(data, Weights) and (data.scale is not None or data.zero_point is not None):
        data = data.dense()
    if isinstance(data, np.ndarray):
        data = Weights(data, bits_of(data))
    if offset is not None:
        offset = offset.astype(np.float32 if offset.dtype.kind == "f" else np.int32)
    zero_point = offset if offset is not None and offset.any() else None
    return replace(data, scale=scale.astype(np.float32), zero_point=zero_point)


def _stored(value: Value) -> np.ndarray | Weights:
    return value.stored if isinstance(value.stored, Weights) else known(value)


@operation("constexpr_cast")
def _cast(b: Builder, source_val: Value, *, output_dtype: str) -> Value:
    return source_val


@operation("constexpr_affine_dequantize")
def _affine(
    b: Builder, quantized_data: Value, zero_point: Value, scale: Value, *, axis: int
) -> Value:
    factors, offsets = (along(part, axis, quantized_data.rank) for part in (scale, zero_point))
    return b.constant(shift_and_scale(_stored(quantized_data), factors, offsets))


@operation("constexpr_blockwise_shift_scale")
def _blockwise(b: Builder, data: Value, scale: Value, offset: Value | None = None) -> Value:
    return b.constant(
        shift_and_scale(_stored(data), known(scale), known(offset) if offset else None)
    )


@operation("constexpr_lut_to_dense")
def _look_up(
    b: Builder,
    indices: Value,
    lut: Value,
    *,
    shape: list[int] | None = None,
    vector_axis: int | None = None,
) -> Value:
    if shape is not None:  # before iOS 18, the indices are packed into bytes
        codes = unpack(known(indices), (lut.size - 1).bit_length(), math.prod(shape))
        return b.constant(Weights.palettized(codes.reshape(shape), known(lut)))
    codes = known(indices)
    if lut.shape[-1] == 1:
        return b.constant(_palettized(codes, lut))
    require(vector_axis is not None, "a palette of vectors needs an axis")
    axis, palette = int(vector_axis or 0) % codes.ndim, known(lut)
    b.note("a palette of vectors is expanded to FP16")
    parts = [Weights.palettized(codes, part).dense() for part in np.moveaxis(palette, -1, 0)]
    sizes = [-1 if at == axis else size for at, size in enumerate(codes.shape)]
    return b.constant(np.stack(parts, axis + 1).reshape(sizes))


def _palettized(codes: np.ndarray, lut: Value) -> Weights:
    """A scale for each channel comes as a scaled copy of the palette for each. This undoes that."""
    scaled = lut.stored
    if (
        isinstance(scaled, Weights)
        and scaled.scale is not None
        and scaled.scale.shape[-2] == 1
        and scaled.zero_point is None
        and scaled.palette is None
    ):
        weights = Weights.palettized(codes, _without_repeats(scaled.codes[..., 0]))
        return replace(weights, scale=_without_repeats(scaled.scale[..., 0])[..., 0])
    return Weights.palettized(codes, _without_repeats(known(lut)[..., 0]))


def _without_repeats(blocks: np.ndarray) -> np.ndarray:
    """Along each axis but the last, runs of equal entries become one."""
    for axis, size in enumerate(blocks.shape[:-1]):
        rows = np.moveaxis(blocks, axis, 0).reshape(size, -1)
        changes = 1 + np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1))
        blocks = blocks.take(range(0, size, math.gcd(size, *changes.tolist())), axis)
    return blocks


def _spread(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    require(np.count_nonzero(mask) == values.size, "its mask and its values differ in number")
    array = np.zeros(mask.shape, values.dtype)
    array[mask != 0] = values
    return array


def _pruned(b: Builder, mask: np.ndarray, weights: Weights) -> Value:
    """Gives each weight outside `mask` a code that means zero."""
    codes, palette = weights.codes, weights.palette
    zero: np.ndarray | int = 0
    if palette is not None:
        spare = np.flatnonzero(~palette.reshape(-1, palette.shape[-1]).any(axis=0))
        zero = int(spare[0]) if spare.size else palette.shape[-1]
        if not spare.size:  # an entry that takes no index in a stream, as masks stand for zeros
            palette = np.concatenate([palette, np.zeros_like(palette[..., :1])], axis=-1)
            codes = codes.astype(np.min_scalar_type(zero))
    elif weights.zero_point is not None:
        zero = -replace(weights, codes=np.zeros_like(codes), scale=None).dense()
    codes = np.where(mask, codes, zero).astype(codes.dtype)
    pruned = replace(weights, codes=codes, palette=palette, sparse=True)
    if pruned.dense()[mask == 0].any():
        b.note(f"{weights.form} weights are expanded to FP16, as no code of theirs means zero")
        pruned = Weights.pruned(np.where(mask, weights.dense(), 0).astype(np.float16))
    return b.constant(pruned)


# The operations from sparse to sparse pass on whole tensors in place of the non-zero values.


@operation("constexpr_lut_to_sparse")
def _look_up_sparse(
    b: Builder,
    indices_mask: Value,
    indices_nonzero_data: Value,
    lut: Value,
    *,
    vector_axis: int | None = None,
) -> list[Value]:
    mask = known(indices_mask)
    codes = b.constant(_spread(mask, known(indices_nonzero_data)))
    values = _stored(_look_up(b, codes, lut, vector_axis=vector_axis))
    if isinstance(values, Weights):
        return [indices_mask, _pruned(b, mask, values)]
    mask = mask.repeat(lut.shape[-1], vector_axis)
    return [b.constant(mask), b.constant(Weights.pruned(np.where(mask, values, 0)))]


@operation("constexpr_sparse_blockwise_shift_scale")
def _blockwise_sparse(
    b: Builder, data_mask: Value, nonzero_data: Value, scale: Value, offset: Value | None = None
) -> list[Value]:
    mask, data = known(data_mask), _stored(nonzero_data)
    data = _spread(mask, data) if isinstance(data, np.ndarray) else data
    weights = shift_and_scale(data, known(scale), known(offset) if offset else None)
    return [data_mask, _pruned(b, mask, weights)]


@operation("constexpr_sparse_to_dense")
def _densify(
    b: Builder, nonzero_data: Value, mask: Value, *, shape: list[int] | None = None
) -> Value:
    bits = known(mask) if shape is None else unpack(known(mask), 1, math.prod(shape)).reshape(shape)
    if isinstance(spread := nonzero_data.stored, Weights) and spread.sparse:
        return nonzero_data
    return b.constant(Weights.pruned(_spread(bits, known(nonzero_data))))
