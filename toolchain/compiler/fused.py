"""The operators that stand for what one task computes. The passes make them from the network's."""

from dataclasses import dataclass

import numpy as np

from ..network import Unsupported, Value
from ..network.folding import distinct
from ..network.operators import FLOAT, MatMul, Operator, Reduce, Shape, require
from ..network.windows import Conv, DepthToSpace
from .activations import Activation

__all__ = [
    "POINTWISE",
    "Activate",
    "Affine",
    "Combine",
    "Fold",
    "Magnitude",
    "Product",
    "Standardize",
    "Weighted",
]

# A tiny file must not fill the memory.
_MOST_REPEATED = 1 << 27
_MOST_OUTPUTS = 1 << 22


class _Fused(Operator):
    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return FLOAT


@dataclass(frozen=True)
class Activate(_Fused):
    activation: Activation
    jumps: bool = False  # it is a step of a rounding or a comparison in the model


@dataclass(frozen=True)
class Magnitude(_Fused):
    """The absolute value."""


@dataclass(frozen=True)
class Affine(_Fused):
    """`x * scale + bias`, where the second and third operands are constants.

    Two lone numbers are held to 22 bits, and the result is rounded once. Otherwise each constant is
    rounded to FP16. Either way, `x` and the result may span all of FP16's range.
    """

    relu: bool = False


@dataclass(frozen=True)
class Combine(_Fused):
    """Two operands, joined by "add", "sub", "mul", "max" or "min"."""

    function: str
    relu: bool = False


POINTWISE = (Activate, Magnitude, Affine, Combine)


@dataclass(frozen=True)
class Fold(Reduce):
    """`factor` times a reduction of the operand or its squares, plus `epsilon`.

    An `inverse` of that may follow.
    """

    squared: bool = False
    centred: bool = False  # the operand is a difference, as in a variance
    factor: float = 1.0  # of a sum or a mean
    epsilon: float = 0.0
    inverse: str = ""  # "reciprocal" or "rsqrt"


@dataclass(frozen=True)
class Standardize(_Fused):
    """A layer norm over the whole of one plane, without gain or bias."""

    epsilon: float


@dataclass(frozen=True)
class Product(MatMul):
    """A product of two tensors that are only known at run time, times `post_scale`."""

    post_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Weighted(_Fused):
    """`activation(post_scale * (scale * sums + bias))`, stored as `dtype`.

    `weights` are [output][input][taps...], and `scale` and `bias` have an entry for each output.
    Both scales apply to the finished sum, in which `bias / scale` is one more term.
    Without a `conv`, the sums run over the operand's last axis. With `phases`, the outputs are
    then shuffled as by `DepthToSpace`.
    """

    weights: Value
    conv: Conv | None
    scale: np.ndarray
    bias: np.ndarray
    post_scale: float = 1.0
    activation: Activation | None = None
    edge: bool = False  # the padding repeats the nearest pixel
    phases: tuple[int, ...] = ()
    dtype: str = "float16"
    sums = True

    @classmethod
    def plain(cls, weights: Value, conv: Conv | None = None) -> "Weighted":
        stored, size, outputs = weights.stored, weights.size, weights.shape[0]
        if isinstance(stored, np.ndarray) and distinct(stored).size < size > _MOST_REPEATED:
            raise Unsupported(f"{size} weights that only repeat pass the limit of {_MOST_REPEATED}")
        require(outputs <= _MOST_OUTPUTS, f"{outputs} outputs pass the limit of {_MOST_OUTPUTS}")
        return cls(weights, conv, np.ones(outputs), np.zeros(outputs))

    def result_shape(self, *shapes: Shape) -> Shape:
        if self.conv is None:
            return (*shapes[0][:-1], self.weights.shape[0])
        shape = self.conv.result_shape(shapes[0], self.weights.shape)
        return DepthToSpace(self.phases).result_shape(shape) if self.phases else shape
