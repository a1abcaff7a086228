"""onnxruntime's own attention operators, with the meaning that they have on its CPU."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ....network import Builder, Value, composite
from ....network.operators import require
from ...composites import counting
from ..call import Call, converts
from .fused import standard
from .quantized import MICROSOFT

__all__: list[str] = []

_MASKED = -10000.0  # what a padding mask adds to a score, unless the node says otherwise


def _split(b: Builder, x: Value, widths: Sequence[int]) -> list[Value]:
    require(sum(widths) == x.shape[-1], f"{list(widths)} features do not make {x.shape[-1]}")
    return [b.slice(x, -1, *ends) for ends in pairwise(accumulate(widths, initial=0))]


def _heads(b: Builder, x: Value, count: int) -> Value:
    """From [batch][token][feature] to [batch][head][token][feature]."""
    batch, tokens, _ = x.shape
    return b.transpose(b.reshape(x, (batch, tokens, count, -1)), (0, 2, 1, 3))


def _padding(b: Builder, mask: Value, batch: int, queries: int, keys: int) -> Value:
    """Where a query may look. A list holds each sequence's end, and then perhaps its start."""
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        return b.reshape(b.binary("greater", mask, 0), (batch, 1, -1, keys))
    require(
        mask.shape in ((batch,), (2 * batch,)), f"a mask of {list(mask.shape)} is not supported"
    )
    bounds = b.reshape(mask, (-1, 1, 1, 1))
    seen = b.binary("less", counting(keys), b.slice(bounds, 0, 0, batch))
    if mask.size == batch:
        return seen
    started = b.binary("greater_equal", counting(keys), b.slice(bounds, 0, batch, None))
    return b.binary("and", seen, started)


def _attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    window: int | None = None,
) -> Value:
    """The queries are the last tokens. Each sees at most `window` keys, its own included."""
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    if mask:
        padding = b.select(_padding(b, mask, batch, queries, keys), 0.0, mask_filter_value)
        bias = b.add(bias, padding) if bias else padding
    if unidirectional:
        age = b.sub(counting(queries, 1) + keys - queries, counting(keys)).data
        seen = (age >= 0) & (age < (window or keys))
        bias = bias if seen.all() else b.select(seen, bias or 0.0, -np.inf)
    y = composite.attention(b, query, key, value, bias, scale or None)
    return b.reshape(b.transpose(y, (0, 2, 1, 3)), (batch, queries, -1))


@converts("Attention", MICROSOFT)
def _self_attention(
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
) -> list[Value | None]:
    """The cache holds the keys and then the values, along its first axis."""
    require(not do_rotary, "its own rotary embedding is not supported")
    require(not past_present_share_buffer, "a cache that is changed in place is not supported")
    b, widths = call.b, qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    parts = [b.matmul(x, part) for part in _split(b, weights, widths)]
    if bias:
        parts = list(map(b.add, parts, _split(b, bias, widths)))
    query, *cache = (_heads(b, part, num_heads) for part in parts)
    if past:
        cache = [b.concat([b.gather(past, at, 0), new], 2) for at, new in enumerate(cache)]
    settings: dict[str, Any] = {"scale": scale, "mask_filter_value": mask_filter_value}
    key, value = cache
    y = _attend(b, query, key, value, mask, score_bias, unidirectional=unidirectional, **settings)
    if not any(call.wanted[1:]):
        return [y, None]
    return [y, b.concat([b.reshape(part, (1, *part.shape)) for part in cache], 0)]


@converts("MultiHeadAttention", MICROSOFT)
def _multi_head_attention(
    call: Call,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
) -> list[Value]:
    """Keys and values that come by head, from an encoder's cache, have had their bias."""
    b, parts = call.b, [x for x in (query, key, value) if x]
    require(len(parts) == 3, "packed queries, keys and values are not supported")
    require(not any(call.wanted[3:]), "its scores are not supported as an output")
    aligned = not unidirectional or (parts[1].rank == 3 and parts[1].shape[1] == query.shape[1])
    require(aligned, "under a causal mask it needs a new key for each query")
    widths = [x.shape[-1] * (num_heads if x.rank == 4 else 1) for x in parts]
    if bias:
        pairs = zip(parts, _split(b, bias, widths), strict=True)
        parts = [x if x.rank == 4 else b.add(x, shift) for x, shift in pairs]
    query, key, value = (x if x.rank == 4 else _heads(b, x, num_heads) for x in parts)
    if past_key and past_value:
        require(parts[1].rank == 3, "it has two caches")
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    settings: dict[str, Any] = {"scale": scale, "mask_filter_value": mask_filter_value}
    y = _attend(b, query, key, value, mask, score_bias, unidirectional=unidirectional, **settings)
    return [y, key, value]


@converts("GroupQueryAttention", MICROSOFT)
def _group_query_attention(
    call: Call,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    softcap: float = 0.0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[Value]:
    """The lengths are compiled in. A cache may be longer than its contents, and then stays so."""
    plain = not (any(others) or softcap or smooth_softmax == 1 or qk_output)
    require(plain, "sinks, capped scores, norms and quantised caches are not supported")
    b, new, total = call.b, query.shape[1], call.number(total_length)
    lengths = {last + 1 for last in call.numbers(last_positions)}
    require(lengths == {total} and total >= new, "its sequences are padded")
    old, counts = total - new, (num_heads, kv_num_heads, kv_num_heads)
    if key and value:
        parts = [query, key, value]
    else:
        parts = _split(b, query, [n * query.shape[-1] // sum(counts) for n in counts])
    require(parts[1].shape[1] == new, "it needs a new key for each query")
    query, key, value = (_heads(b, x, count) for x, count in zip(parts, counts, strict=True))
    if do_rotary:
        require(old or not positions, "onnxruntime's kernels differ on a prompt's own positions")
        at = positions or b.constant(old + counting(new)[None])
        turned = {
            "interleaved": rotary_interleaved,
            "rotary_embedding_dim": cos and 2 * cos.shape[1],
        }
        query, key = (
            standard(call, "RotaryEmbedding", x, cos, sin, at, **turned) for x in (query, key)
        )
    room = past_key.shape[2] if past_key else 0
    require(old <= room, f"its cache holds {room} tokens, not {old}")
    if past_key and past_value:
        key = b.concat([b.slice(past_key, 2, 0, old), key], 2)
        value = b.concat([b.slice(past_value, 2, 0, old), value], 2)
    require(local_window_size == -1 or (causal and local_window_size > 0), "its window is invalid")
    window = local_window_size if local_window_size > 0 else None
    y = _attend(
        b, query, key, value, None, score_bias, unidirectional=causal, scale=scale, window=window
    )
    spare = [(0, 0), (0, 0), (0, max(room - total, 0)), (0, 0)]
    return [y, b.pad(key, spare), b.pad(value, spare)]


@converts("RotaryEmbedding", MICROSOFT)
def _rotary_embedding(
    call: Call,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """A single position is that of the first token."""
    require(scale == 1 and not is_packed_batching, "a scale or a packed batch is not supported")
    if positions.rank < 2:
        positions = call.b.add(call.b.reshape(positions, (1, 1)), counting(x.shape[-2]))
    settings = {
        "interleaved": interleaved,
        "num_heads": num_heads or x.shape[-1] // (2 * cos.shape[1]),
        "rotary_embedding_dim": rotary_embedding_dim,
    }
    return standard(call, "RotaryEmbedding", x, cos, sin, positions, **settings)
