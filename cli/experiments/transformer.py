"""Parts of a transformer with TinyLlama 1.1B's dimensions and seeded FP16 weights, as ONNX."""

import numpy as np
import onnx

from ...toolchain.networks import GraphBuilder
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


def decode_layer(narrowing: int = 1) -> onnx.ModelProto:
    """One token through one layer's weight matrices, with no attention and no normalisation."""
    graph, width = GraphBuilder(), _WIDTH // narrowing

    def project(name: str, x: str) -> str:
        outputs, inputs = (side // narrowing for side in MATRICES[name])
        matrix = weights(outputs, inputs, seed=list(MATRICES).index(name))
        return graph.node("Gemm", name, x, matrix, transB=1)

    x = graph.input("x", 1, width)
    query, key, value = (project(name, x) for name in ("query", "key", "value"))
    x = project("output", query)
    down = project("down", graph.node("Mul", "gating", project("gate", x), project("up", x)))
    cached = [1, _KV_WIDTH // narrowing]
    return graph.model("decode", {down: [1, width], key: cached, value: cached})


def cached_attention(blocks: int) -> onnx.ModelProto:
    """One token's attention in one layer, as the same tasks for each block of the cache.

    Each turn adds to the softmax's numerator and denominator, and one division ends the loop.
    """
    graph = GraphBuilder()
    node, shape = graph.node, [_KV_HEADS, _HEADS // _KV_HEADS, _HEAD_WIDTH]
    query = node("Mul", "scaled", graph.input("query", *shape), np.float32(_HEAD_WIDTH**-0.5))
    keys = graph.input("keys", blocks, _KV_HEADS, _HEAD_WIDTH, CACHE_BLOCK)
    values = graph.input("values", blocks, _KV_HEADS, CACHE_BLOCK, _HEAD_WIDTH)
    totals: list[str] = []
    for n in range(blocks):
        k, v = (node("Slice", f"{cache}{n}", cache, [n], [n + 1], [0]) for cache in (keys, values))
        shares = node("Exp", f"shares{n}", node("MatMul", f"scores{n}", query, k))
        sums = [node("MatMul", f"mix{n}", shares, v), node("ReduceSum", f"sum{n}", shares, [-1])]
        if totals:
            sums = [node("Add", f"{b}.total", a, b) for a, b in zip(totals, sums, strict=True)]
        totals = sums
    return graph.model("cached_attention", {node("Div", "y", *totals): [1, *shape]})


def attention(tokens: int = 128, heads: int = 4) -> onnx.ModelProto:
    """Self-attention over a prompt. It projects its own keys and values, so they start in L2."""
    graph, width = GraphBuilder(), heads * _HEAD_WIDTH
    node, x = graph.node, graph.input("x", tokens, width)

    def split(name: str, seed: int, order: list[int], scale: float = 1.0) -> str:
        y = node("Gemm", name, x, scale * weights(width, width, seed=seed), transB=1)
        y = node("Reshape", f"{name}.heads", y, [tokens, heads, _HEAD_WIDTH])
        return node("Transpose", f"{name}.split", y, perm=order)

    query = split("query", 0, [1, 0, 2], _HEAD_WIDTH**-0.5)
    key, value = split("key", 1, [1, 2, 0]), split("value", 2, [1, 0, 2])
    shares = node("Softmax", "shares", node("MatMul", "scores", query, key))
    y = node("MatMul", "mix", shares, value)
    return graph.model("attention", {y: [heads, tokens, _HEAD_WIDTH]})
