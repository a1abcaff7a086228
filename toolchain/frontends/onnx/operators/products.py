"""Matrix products, and attention."""

import numpy as np

from ....network import Builder, Value, composite
from ....network.operators import require
from ... import composites
from ..call import Call, converts

__all__: list[str] = []


@converts("MatMul")
def _matmul(call: Call, x: Value, y: Value) -> Value:
    return call.b.matmul(x, y)


@converts("Gemm")
def _gemm(
    call: Call,
    x: Value,
    y: Value,
    addend: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Value:
    b = call.b
    x, y = (
        b.move_axis(side, -1, -2) if swap else side for side, swap in ((x, transA), (y, transB))
    )
    total = b.matmul(x, y) if alpha == 1 else b.mul(b.matmul(x, y), alpha)
    if addend is not None and beta:
        total = b.add(total, addend if beta == 1 else b.mul(addend, beta))
    return b.cast(total, x.dtype)


@converts("Einsum")
def _einsum(call: Call, *operands: Value, equation: str) -> Value:
    return composites.einsum(call.b, equation, operands)


def _by_head(b: Builder, x: Value, heads: int) -> Value:
    """From [batch][token][feature] to [batch][head][token][feature], unless it is so already."""
    if x.rank == 4:
        return x
    require(x.rank == 3 and heads > 0, f"{list(x.shape)} does not divide into {heads} heads")
    return b.move_axis(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _as_given(b: Builder, y: Value, given: Value) -> Value:
    return y if given.rank == 4 else b.reshape(b.move_axis(y, 1, 2), (*given.shape[:2], -1))


@converts("RotaryEmbedding")
def _rotary_embedding(
    call: Call,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    b, heads = call.b, _by_head(call.b, x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    require(cos.shape[-1] >= pairs, f"{cos.shape[-1]} angles do not turn {pairs} pairs")
    angles = [b.gather(table, positions, 0) if positions else table for table in (cos, sin)]
    cos, sin = (b.reshape(b.slice(a, -1, 0, pairs), (-1, 1, a.shape[-2], pairs)) for a in angles)
    return _as_given(b, composites.rotate(b, heads, cos, sin, interleaved=bool(interleaved)), x)


@converts("Attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value] | None:
    """The cases that the compiler can keep in L2. For the others, onnx's definition serves."""
    repeats = mask is not None and mask.shape[-1:] in ((), (1,)) and call.opset < 24
    if softcap or any(call.wanted[3:]):
        require(not repeats, "onnx's definition of it would pad a mask that has to be broadcast")
        return None
    b, queries = call.b, _by_head(call.b, query, q_num_heads)
    key, value = (_by_head(b, x, kv_num_heads) for x in (key, value))
    first = b.constant(past_key.shape[2] if past_key else 0)  # the position of the first query
    if past_key and past_value:
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    keys, rules = composites.counting(key.shape[2]), []
    if lengths:
        lengths = b.reshape(lengths, (-1, 1, 1, 1))
        first = b.sub(lengths, queries.shape[2])
        rules.append(b.binary("less", keys, lengths))
    positions = b.add(first, composites.counting(queries.shape[2], 1))
    if is_causal or right_window_size >= 0:
        reach = 0 if is_causal else right_window_size
        rules.append(b.binary("less_equal", keys, b.add(positions, reach)))
    if left_window_size >= 0:
        rules.append(b.binary("greater_equal", keys, b.sub(positions, left_window_size)))

    bias = mask and _as_bias(
        b, mask if mask.rank else b.reshape(mask, [1]), 1 if repeats else len(keys)
    )
    for rule in rules:
        bias = b.select(rule, bias or 0.0, -np.inf)
    sighted = bias and b.binary("greater", b.reduce("max", bias, [-1]), -np.inf)
    if not (bias and sighted) or (sighted.is_constant and sighted.data.all()):
        y = composite.attention(b, queries, key, value, bias, scale)
    else:  # a query that may look at no key gives zeros
        y = composite.attention(b, queries, key, value, b.select(sighted, bias, 0.0), scale)
        y = b.mul(y, b.cast(sighted, "float32"))
    return [_as_given(b, y, query), key, value]


def _as_bias(b: Builder, mask: Value, keys: int) -> Value:
    """What the mask adds to the scores. One that is too short hides the keys behind it."""
    bias = b.select(mask, 0.0, -np.inf) if mask.dtype.kind == "b" else b.cast(mask, "float32")
    missing = max(keys - mask.shape[-1], 0)
    return b.pad(bias, [*[(0, 0)] * (mask.rank - 1), (0, missing)], value=-np.inf)
