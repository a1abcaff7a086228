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
    "a job has no loops or branches": "Loop Scan SequenceMap",
    "a job's shapes cannot depend on its data": "Compress NonMaxSuppression NonZero Unique",
    "each step of a recurrent layer needs the one before": "GRU LSTM RNN",
    "the chip neither sorts nor gives indices": "TopK",
    "the chip cannot sample at computed positions": "DeformConv GridSample MaxRoiPool RoiAlign",
    "the chip draws no random numbers": (
        "Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    ),
}


def unsupported(domain: str, operator: str) -> Unsupported:
    """Why there is no converter for an operator."""
    if domain:
        return Unsupported(f"the chip has no tasks for this operator of the domain {domain!r}")
    for reason, operators in _BEYOND_THE_M1.items():
        if operator in operators.split():
            return Unsupported(reason, m1_lacks=True)
    return Unsupported("the chip has no tasks for this operator")
