"""The chip's two AXI ports, as their managers see them.

Members are flat and named as in the AXI specification, so that they export as `m_axi_rdata`.
"""

import enum

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import LINE_BYTES

__all__ = ["AXI_ID_BITS", "HOST_ADDRESS_BITS", "Axi", "AxiLite", "Response"]

AXI_ID_BITS = 6
HOST_ADDRESS_BITS = 22  # the register space ends with the window on L2, at 3 MiB


class Response(enum.IntEnum):
    OKAY = 0
    EXOKAY = 1
    SLVERR = 2
    DECERR = 3


def _channel(prefix: str, *, to_manager: bool = False, **widths: int) -> dict[str, wiring.Member]:
    forward, backward = (In, Out) if to_manager else (Out, In)
    return {
        f"{prefix}valid": forward(1),
        f"{prefix}ready": backward(1),
        **{f"{prefix}{name}": forward(width) for name, width in widths.items()},
    }


AxiLite = wiring.Signature(
    {
        **_channel("aw", addr=HOST_ADDRESS_BITS),
        **_channel("w", data=32, strb=4),
        **_channel("b", to_manager=True, resp=2),
        **_channel("ar", addr=HOST_ADDRESS_BITS),
        **_channel("r", to_manager=True, data=32, resp=2),
    }
)

Axi = wiring.Signature(
    {
        **_channel("aw", id=AXI_ID_BITS, addr=32, len=8, size=3, burst=2),
        **_channel("w", data=8 * LINE_BYTES, strb=LINE_BYTES, last=1),
        **_channel("b", to_manager=True, id=AXI_ID_BITS, resp=2),
        **_channel("ar", id=AXI_ID_BITS, addr=32, len=8, size=3, burst=2),
        **_channel("r", to_manager=True, id=AXI_ID_BITS, data=8 * LINE_BYTES, resp=2, last=1),
    }
)
