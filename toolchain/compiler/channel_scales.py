"""Gives the cores a factor and an offset for each channel, which no product has taken in.

The planar engine would need a task for each, and a third for a table. To the cores they are one
depthwise layer of one tap. That passes the accumulator, so it is only for what has been there.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..network import FP16_LEAST_NORMAL, Builder, Network, Node, Value, rewrite
from ..network.windows import Conv, Sweep
from .activations import RELU
from .fused import Activate, Affine, Weighted

__all__ = ["scale_on_cores"]

_LARGEST_GAIN = 64.0  # which magnifies the rounding of a sum to 2^-11
_LARGEST_TERM = 4.0  # of an offset in the sum, so that any FP16 operand stays in its range


def scale_on_cores(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    readers, made = network.readers(), dict[Value, Weighted]()

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        x = operands[0]
        if isinstance(node.operator, Affine) and (layer := _layer(b, node.operator, *operands)):
            result = b.apply(layer, x)
            if not layer.activation and readers[node.output] == 1:
                made[result] = layer
            return result
        if isinstance(node.operator, Activate) and x in made and x.node:
            result = b.apply(replace(made[x], activation=node.operator.activation), *x.node.inputs)
            if result.node:
                result.node.origins = tuple(dict.fromkeys(x.node.origins + node.origins))
            return result
        return None

    return rewrite(network, rule)


def _layer(b: Builder, affine: Affine, x: Value, scale: Value, bias: Value) -> Weighted | None:
    if x.rank != 4 or not x.is_summed or x.shape[3] == 1 or not scale.size == bias.size > 1:
        return None
    if any(
        part.shape[-3:] != (x.shape[1], 1, 1) or part.size != x.shape[1] for part in (scale, bias)
    ):
        return None
    factors, offsets = (part.data.ravel().astype(float) for part in (scale, bias))
    least = np.maximum(2 * abs(factors), abs(offsets) / _LARGEST_TERM)
    if not least.max() <= _LARGEST_GAIN:
        return None
    gains = 2.0 ** np.ceil(np.log2(np.maximum(least, FP16_LEAST_NORMAL)))
    weights = b.constant((factors / gains).astype(np.float16).reshape(-1, 1, 1, 1))
    depthwise = Conv((Sweep(), Sweep()), len(gains))
    return Weighted(weights, depthwise, gains, offsets, activation=RELU if affine.relu else None)
