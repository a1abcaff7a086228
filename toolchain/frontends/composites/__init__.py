"""Operators of both formats that the network lacks, written in terms of those that it has."""

from .einsum import einsum
from .movement import (
    counting,
    depth_to_space,
    gather_elements,
    gather_nd,
    scatter,
    scatter_nd,
    space_to_depth,
    tile,
    triangle,
)
from .normalization import batch_norm, group_norm, local_response_norm, lp_normalize
from .pointwise import clip, prelu, rotate, total
from .quantization import Grid, decode
from .reduction import arg_extreme, cumulative_sum, log_softmax, log_sum, log_sum_exp, lp_norm
from .resize import Taps, cubic_taps, linear_taps, nearest_taps, resize

__all__ = [
    "Grid",
    "Taps",
    "arg_extreme",
    "batch_norm",
    "clip",
    "counting",
    "cubic_taps",
    "cumulative_sum",
    "decode",
    "depth_to_space",
    "einsum",
    "gather_elements",
    "gather_nd",
    "group_norm",
    "linear_taps",
    "local_response_norm",
    "log_softmax",
    "log_sum",
    "log_sum_exp",
    "lp_norm",
    "lp_normalize",
    "nearest_taps",
    "prelu",
    "resize",
    "rotate",
    "scatter",
    "scatter_nd",
    "space_to_depth",
    "tile",
    "total",
    "triangle",
]
