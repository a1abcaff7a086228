"""The typed network that every front end builds, and that the compiler and `--check` read.

b = Builder()
x = b.input("x", (1, 8, 16, 16))
with b.source("conv1", "Conv"):
    y = b.unary("relu", b.conv(x, weights, bias, pads=[(1, 1), (1, 1)]))
b.output("y", y)
network = b.finish()
"""

from .blockers import Blocker, Origin, Refusal, Unsupported, group_blockers
from .builder import Builder, Operand
from .graph import (
    FP16_LEAST,
    FP16_LEAST_NORMAL,
    FP16_MAX,
    MASK,
    Network,
    Node,
    State,
    Terminal,
    Value,
    evaluate,
)
from .rewrite import rewrite
from .weights import Weights

__all__ = [
    "FP16_LEAST",
    "FP16_LEAST_NORMAL",
    "FP16_MAX",
    "MASK",
    "Blocker",
    "Builder",
    "Network",
    "Node",
    "Operand",
    "Origin",
    "Refusal",
    "State",
    "Terminal",
    "Unsupported",
    "Value",
    "Weights",
    "evaluate",
    "group_blockers",
    "rewrite",
]
