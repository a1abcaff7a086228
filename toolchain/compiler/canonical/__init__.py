"""The canonical form: one spelling for each layer, whichever exporter wrote the model.

It uses only the network's own operators, and means the same in FP32. No rewrite leaves the chip's
result further from that than the model's own operators would, taken one by one.

Each module here gives its rewrites. The gate of a gated linear unit keeps its two tasks, and a
group norm of a flattened tensor becomes a norm on the axes that the tensor had.
"""

from collections.abc import Mapping

from ...network import Network, Value
from ...network.rewrite import in_turn
from .affines import absorb_affines
from .curves import name_curves
from .hosting import mark_for_host
from .nans import trace_nans
from .repeats import share_repeats
from .shares import scale_shares
from .spellings import respell

__all__ = ["canonicalize"]

_PASSES = (
    trace_nans,
    mark_for_host,
    respell,
    name_curves,
    absorb_affines,
    scale_shares,
    share_repeats,
)


def canonicalize(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    """The new network, and its value for the result of each old node.

    Its `on_host` gains the layers that the chip cannot compute well enough.
    """
    return in_turn(network, _PASSES)
