"""A decoder of the Llama family, built straight into a network, with its weights in any form.

Its ports are those of an export from `transformers`, with the KV cache as pasts and presents.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..hdl.errors import InputError
from .frontends import Arrays, Declaration, OpenModel, Shapes
from .frontends.signature import by_name, input_shapes
from .network import Builder, Network, Value, Weights
from .network.composite import attention, linear, rms_norm

__all__ = ["FORMS", "PARTS", "SMOLLM2", "Dimensions", "Llama", "compress", "part_of", "seeded"]

FORMS = ("fp16", "int8", "4bit")
PARTS = ("weights", "cache", "compute")

_EMBEDDING, _HEAD = "embed_tokens", "lm_head"
_HIDDEN_SCORE = -16384.0  # finite, so that every infinity that a report counts is a real one
_PALETTE_SAMPLE = 1 << 14
_PALETTE_ROUNDS = 20


@dataclass(frozen=True)
class Dimensions:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    rope_base: float = 10_000.0
    epsilon: float = 1e-5

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each tensor of weights, by the name of its module in `transformers`."""
        width, shared = self.width, self.kv_heads * self.head_width
        layer = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (shared, width),
            "self_attn.v_proj": (shared, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (self.hidden, width),
            "mlp.up_proj": (self.hidden, width),
            "mlp.down_proj": (width, self.hidden),
        }
        yield _EMBEDDING, (self.vocabulary, width)
        for index in range(self.layers):
            yield from ((f"layers.{index}.{name}", shape) for name, shape in layer.items())
        yield from (("norm", (width,)), (_HEAD, (self.vocabulary, width)))


SMOLLM2 = Dimensions(30, 576, 1536, 9, 3, 49152, rope_base=100_000.0)


class Llama(OpenModel):
    """`weights` has a tensor for each of `dimensions.shapes()`."""

    def __init__(self, dimensions: Dimensions, weights: Mapping[str, np.ndarray | Weights]) -> None:
        for name, shape in dimensions.shapes():
            if name not in weights or weights[name].shape != shape:
                raise InputError(f"the model needs weights {name!r} of shape {shape}")
        self.dimensions, self.tensors = dimensions, weights
        integer, real = np.dtype(np.int64), np.dtype(np.float16)
        caches = [f"{n}.{kind}" for n in range(dimensions.layers) for kind in ("key", "value")]
        past, present = (
            (1, dimensions.kv_heads, n, dimensions.head_width) for n in ("past", "all")
        )
        self.inputs = [
            Declaration("input_ids", integer, (1, "tokens")),
            Declaration("attention_mask", integer, (1, "all")),
            Declaration("position_ids", integer, (1, "tokens")),
            *(Declaration(f"past.{name}", real, past) for name in caches),
        ]
        self.outputs = [
            Declaration("logits", real, (1, "tokens", dimensions.vocabulary)),
            *(Declaration(f"present.{name}", real, present) for name in caches),
        ]

    def files(self) -> set[Path]:
        return set()

    def network(self, *, shapes: Shapes | None = None, inputs: Arrays | None = None) -> Network:
        arrays = by_name({} if inputs is None else inputs, [port.name for port in self.inputs])
        sizes = input_shapes({port.name: port.shape for port in self.inputs}, shapes or {}, arrays)
        b = Builder()
        ports = {
            name: b.input(name, sizes[name], np.dtype(dtype)) for name, dtype, _ in self.inputs
        }
        results = _Step(b, self.dimensions, self.tensors, ports).build()
        for name, dtype, _ in self.outputs:
            b.output(name, results[name], dtype)
        return b.finish()


class _Step:
    """Builds one pass of some tokens through the model."""

    def __init__(
        self,
        b: Builder,
        dimensions: Dimensions,
        weights: Mapping[str, np.ndarray | Weights],
        ports: Mapping[str, Value],
    ) -> None:
        self._b, self._size, self._weights, self._ports = b, dimensions, weights, ports
        self._results: dict[str, Value] = {}
        tokens, total = ports["input_ids"].shape[1], ports["attention_mask"].shape[1]
        if total != tokens + ports["past.0.key"].shape[2]:
            raise InputError("the attention mask must cover the past and the new tokens")
        with b.source("mask", "Mask"):
            earlier = np.tri(tokens, total, total - tokens, bool)
            visible = b.binary("and", b.cast(ports["attention_mask"], bool), earlier)
            self._mask = b.select(visible, 0.0, _HIDDEN_SCORE)
        with b.source("angles", "Rotary"):
            half = dimensions.head_width // 2
            rates = np.float32(dimensions.rope_base) ** -(np.arange(half, dtype=np.float32) / half)
            positions = b.cast(b.reshape(ports["position_ids"], (tokens, 1)), "float32")
            angles = b.mul(positions, np.concatenate([-rates, rates]))  # which signs the sines
            self._cos, self._sin = b.unary("cos", angles), b.unary("sin", angles)

    def build(self) -> dict[str, Value]:
        with self._b.source(_EMBEDDING, "Embedding"):
            x = self._b.gather(self._weights[_EMBEDDING], self._ports["input_ids"], 0)
        for index in range(self._size.layers):
            layer = f"layers.{index}"
            normed = self._norm(f"{layer}.input_layernorm", x)
            x = self._add(f"{layer}.self_attn", x, self._attend(index, normed))
            normed = self._norm(f"{layer}.post_attention_layernorm", x)
            x = self._add(f"{layer}.mlp", x, self._feed_forward(f"{layer}.mlp", normed))
        return {"logits": self._project(_HEAD, self._norm("norm", x)), **self._results}

    def _attend(self, index: int, x: Value) -> Value:
        b, name, tokens = self._b, f"layers.{index}.self_attn", x.shape[1]

        def heads(part: str) -> Value:
            y = self._project(f"{name}.{part}_proj", x)
            with b.source(f"{name}.{part}_heads", "Rotary"):
                y = b.move_axis(b.reshape(y, (1, tokens, -1, self._size.head_width)), 1, 2)
                y = y if part == "v" else self._rotate(y)
            return y

        query, cached = heads("q"), []
        for kind, new in (("key", heads("k")), ("value", heads("v"))):
            with b.source(f"{name}.cache", "Concat"):
                cached.append(b.concat([self._ports[f"past.{index}.{kind}"], new], 2))
            self._results[f"present.{index}.{kind}"] = cached[-1]
        with b.source(f"{name}.cache", "Attention"):
            mixed = attention(b, query, cached[0], cached[1], self._mask)
            mixed = b.reshape(b.move_axis(mixed, 1, 2), x.shape)
        return self._project(f"{name}.o_proj", mixed)

    def _rotate(self, x: Value) -> Value:
        b, half = self._b, self._size.head_width // 2
        swapped = b.concat([b.slice(x, -1, half, None), b.slice(x, -1, 0, half)], -1)
        return b.add(b.mul(x, self._cos), b.mul(swapped, self._sin))

    def _feed_forward(self, name: str, x: Value) -> Value:
        gate, up = (self._project(f"{name}.{part}_proj", x) for part in ("gate", "up"))
        b = self._b
        with b.source(f"{name}.gating", "SwiGLU"):
            # SiLU by way of tanh: Apple's own table for it errs by up to 0.015, which 30 layers
            # turn into logits with a cosine as low as 0.995.
            half = b.mul(gate, 0.5)
            x = b.mul(b.add(b.mul(half, b.unary("tanh", half)), half), up)
        return self._project(f"{name}.down_proj", x)

    def _project(self, name: str, x: Value) -> Value:
        with self._b.source(name, "Linear"):
            x = linear(self._b, x, self._b.constant(self._weights[name], name))
        return x

    def _norm(self, name: str, x: Value) -> Value:
        with self._b.source(name, "RMSNorm"):
            x = rms_norm(self._b, x, [-1], self._size.epsilon, self._weights[name])
        return x

    def _add(self, name: str, x: Value, y: Value) -> Value:
        with self._b.source(f"{name}.residual", "Add"):
            x = self._b.add(x, y)
        return x


def part_of(layer: str) -> str:
    """Which of `PARTS` a layer of the report belongs to.

    Those are the products with weights, attention over the cache, and all other arithmetic.
    """
    if layer.endswith(("_proj", _HEAD)):
        return "weights"
    return "cache" if layer.endswith(".cache") else "compute"


def seeded(dimensions: Dimensions, form: str = "fp16", seed: int = 0) -> Llama:
    """A model with random weights, which keep the activations near 1."""
    random, weights = np.random.default_rng(seed), {}
    for name, shape in dimensions.shapes():
        values: np.ndarray = random.standard_normal(shape, np.float32)
        if name != _EMBEDDING:
            values = values * shape[1] ** -0.5 if len(shape) == 2 else 1 + values / 8
        weights[name] = compress(name, values, form)
    return Llama(dimensions, weights)


def compress(name: str, values: np.ndarray, form: str) -> np.ndarray | Weights:
    """The tensor `name` in one of `FORMS`. Only matrices that the chip streams are compressed.

    Both small forms have a scale for each row, and "4bit" has one palette of 16 values.
    """
    if form not in FORMS:
        raise InputError(f"there is no form {form!r}; choose from {', '.join(FORMS)}")
    if form == "fp16" or values.ndim != 2 or name == _EMBEDDING:
        return values.astype(np.float16, copy=False)
    rows = values.astype(np.float32)
    low, high = rows.min(axis=1), rows.max(axis=1)
    peaks = np.where(-low > high, low, high)
    if form == "int8":
        rows /= (scale := _as_scale(abs(peaks) / 127))
        return Weights.quantized(rows.round(out=rows).clip(-127, 127, rows).astype(np.int8), scale)
    rows /= (scale := _as_scale(peaks))
    palette = _palette(rows)
    palette[-1] = 1  # keeps each row's peak exact: a model's few huge weights matter most
    return Weights(_nearest(palette, rows), 4, scale, palette=palette[None, None])


def _as_scale(factors: np.ndarray) -> np.ndarray:
    """A column of factors that FP16 holds exactly, and of which none is 0."""
    sizes = np.maximum(abs(factors), 2.0**-24).astype(np.float16)
    return np.copysign(sizes, factors, dtype=np.float32)[:, None]


def _nearest(palette: np.ndarray, values: np.ndarray) -> np.ndarray:
    codes = np.zeros(values.shape, np.uint8)
    for border in (palette[1:] + palette[:-1]) / 2:
        codes += values > border
    return codes


def _palette(values: np.ndarray) -> np.ndarray:
    """Lloyd's algorithm, on a sample of values from -1 to 1."""
    sample = np.random.default_rng(0).choice(values.ravel(), min(values.size, _PALETTE_SAMPLE))
    palette: np.ndarray = np.linspace(-1, 1, 16)
    for _ in range(_PALETTE_ROUNDS):
        codes = _nearest(palette, sample)
        counts, sums = np.bincount(codes, minlength=16), np.bincount(codes, sample, 16)
        palette = np.where(counts, sums / np.maximum(counts, 1), palette)
    return palette.astype(np.float16).astype(np.float32)
