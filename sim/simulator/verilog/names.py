"""Python's and Apple's names, as Verilog and C spell them."""

import re

__all__ = ["snake_case"]


def snake_case(name: str) -> str:
    """`mac_lane` for `MacLane`, and `tile_dma_src_fmt` for `TileDMASrc.Fmt`."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)).lower()
