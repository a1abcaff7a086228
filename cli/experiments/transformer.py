"""Parts of a transformer with TinyLlama 1.1B's dimensions and seeded FP16 weights."""

from ...toolchain.network import Builder, Network, Value, composite
from .workloads import weights

__all__ = [
    "CACHE_BLOCK",
    "CACHE_TOKEN_BYTES",
    "LAYERS",
    "MATRICES",
    "NARROWING",
    "attention",
    "cached_attention",
    "decode_layer",
]

LAYERS = 22
_WIDTH, _HIDDEN = 2048, 5632
_HEADS, _KV_HEADS, _HEAD_WIDTH = 32, 4, 64
_KV_WIDTH = _KV_HEADS * _HEAD_WIDTH

MATRICES = {  # outputs and inputs
    "query": (_WIDTH, _WIDTH),
    "key": (_KV_WIDTH, _WIDTH),
    "value": (_KV_WIDTH, _WIDTH),
    "output": (_WIDTH, _WIDTH),
    "gate": (_HIDDEN, _WIDTH),
    "up": (_HIDDEN, _WIDTH),
    "down": (_WIDTH, _HIDDEN),
}
NARROWING = 4  # of both sides of each matrix, where a layer has to run many times
CACHE_BLOCK = 512  # tokens in one turn of the loop over the KV cache
CACHE_TOKEN_BYTES = 2 * 2 * _KV_WIDTH  # a key and a value, in one layer


def _project(b: Builder, name: str, x: Value, outputs: int, seed: int, gain: float = 1) -> Value:
    with b.source(name, "Gemm"):
        x = composite.linear(b, x, gain * weights(outputs, x.shape[-1], seed=seed))
    return x


def decode_layer(narrowing: int = 1) -> Network:
    """One token through one layer's weight matrices, with no attention and no normalisation."""
    b = Builder()

    def project(name: str, x: Value) -> Value:
        return _project(b, name, x, MATRICES[name][0] // narrowing, list(MATRICES).index(name))

    x = b.input("x", (1, _WIDTH // narrowing))
    query, key, value = (project(name, x) for name in ("query", "key", "value"))
    x = project("output", query)
    gate, up = project("gate", x), project("up", x)
    with b.source("gating", "Mul"):
        x = b.mul(gate, up)
    for name, result in {"down": project("down", x), "key": key, "value": value}.items():
        b.output(name, result)
    return b.finish()


def cached_attention(blocks: int) -> Network:
    """One token's attention in one layer, as the same tasks for each block of the cache.

    Each turn adds to the softmax's numerator and denominator, and one division ends the loop.
    """
    b = Builder()
    query = b.input("query", (_KV_HEADS, _HEADS // _KV_HEADS, _HEAD_WIDTH))
    keys = b.input("keys", (blocks, _KV_HEADS, _HEAD_WIDTH, CACHE_BLOCK))
    values = b.input("values", (blocks, _KV_HEADS, CACHE_BLOCK, _HEAD_WIDTH))
    totals: list[Value] = []
    with b.source("attention", "Attention"):
        query = b.mul(query, _HEAD_WIDTH**-0.5)
        for n in range(blocks):
            k, v = (b.slice(cache, 0, n, n + 1) for cache in (keys, values))
            shares = b.unary("exp", b.matmul(query, k))
            sums = [b.matmul(shares, v), b.reduce("sum", shares, [-1])]
            totals = [*map(b.add, totals, sums)] or sums
        b.output("y", b.div(*totals))
    return b.finish()


def attention(tokens: int = 128, heads: int = 4) -> Network:
    """Self-attention over a prompt. It projects its own keys and values, so they start in L2."""
    b, width = Builder(), heads * _HEAD_WIDTH
    x = b.input("x", (tokens, width))

    def split(name: str, seed: int, order: list[int], gain: float = 1.0) -> Value:
        y = _project(b, name, x, width, seed, gain)
        return b.transpose(b.reshape(y, (tokens, heads, _HEAD_WIDTH)), order)

    query = split("query", 0, [1, 0, 2], _HEAD_WIDTH**-0.5)
    key, value = split("key", 1, [1, 2, 0]), split("value", 2, [1, 0, 2])
    with b.source("attention", "Attention"):
        b.output("y", b.matmul(b.softmax(b.matmul(query, key), -1), value))
    return b.finish()
