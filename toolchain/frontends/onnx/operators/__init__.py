"""A converter for each ONNX operator, in a file for its family. `call.Converter` gives the form."""

from ....network import Unsupported
from ..call import CONVERTERS
from . import (  # noqa: F401 (each adds to CONVERTERS)
    fused,
    fused_attention,
    indexing,
    movement,
    pointwise,
    products,
    qlinear,
    quantized,
    reductions,
    resizing,
    windows,
)

__all__ = ["CONVERTERS", "unsupported"]

_BEYOND_THE_M1 = {
    "a program has no loops or branches": "Loop Scan SequenceMap",
    "a program's shapes cannot depend on its data": "Compress NonMaxSuppression NonZero Unique",
    "the chip cannot sample at computed positions": "DeformConv GridSample MaxRoiPool RoiAlign",
    "the chip draws no random numbers": (
        "Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    ),
}


def unsupported(domain: str, operator: str) -> Unsupported:
    """Why there is no converter for an operator."""
    if domain:
        return Unsupported(f"the operator, of the domain {domain!r}, is not supported")
    for reason, operators in _BEYOND_THE_M1.items():
        if operator in operators.split():
            return Unsupported(reason, m1_lacks=True)
    return Unsupported("the operator is not supported")
