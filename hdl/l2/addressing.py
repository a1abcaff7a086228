"""From an element's indices to its address."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Module, Value

from ..bus.ports import LINE_SHIFT
from ..cuts import onward
from ..geometry import Surface
from ..logic import total
from ..widths import DRAM_ADDRESS_BITS, L2_ADDRESS_BITS
from .memory import GRANULE_SHIFT

__all__ = ["address_of"]


def address_of(
    m: Module,
    i: Any,
    surface: Surface,
    offset: Value,
    indices: Mapping[str, Value],
    *,
    in_dram: bool,
    cargo: Any,
) -> Any:
    """The stream `i`, two cycles later, with an `address` and its `cargo`.

    `indices` are by the name of their stride, and `offset` is in bytes along the row. One stage
    multiplies out the strides, in whole lines or granules, and the next adds them up.
    """
    low, bits = (LINE_SHIFT, DRAM_ADDRESS_BITS) if in_dram else (GRANULE_SHIFT, L2_ADDRESS_BITS)
    products = {
        axis: (index * surface[axis][low:bits])[: bits - low] for axis, index in indices.items()
    }
    i = onward(m, "terms", i, base=(surface.base + offset)[:bits], cargo=cargo, **products)
    terms = i.payload
    address = terms.base + total([terms[axis] for axis in products]).shift_left(low)
    return onward(m, "addressed", i, address=address[:bits], cargo=terms.cargo)
