"""The chip's two AXI ports, as their managers see them.

Members are flat and named as in the AXI specification, so that they export as `m_axi_rdata`.
"""

from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from ..config import LINE_BYTES
from ..widths import DRAM_ADDRESS_BITS, WORD_BITS

__all__ = ["AXI_ID_BITS", "HOST_ADDRESS_BITS", "Axi", "AxiLite", "Response", "axi_signature"]

AXI_ID_BITS = 6
HOST_ADDRESS_BITS = 22  # the register space ends with the window on L2, at 3 MiB


class Response(enum.IntEnum, shape=2):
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
        **_channel("w", data=WORD_BITS, strb=WORD_BITS // 8),
        **_channel("b", to_manager=True, resp=2),
        **_channel("ar", addr=HOST_ADDRESS_BITS),
        **_channel("r", to_manager=True, data=WORD_BITS, resp=2),
    }
)


def axi_signature(port_bytes: int) -> wiring.Signature:
    burst = {"id": AXI_ID_BITS, "addr": DRAM_ADDRESS_BITS, "len": 8, "size": 3, "burst": 2}
    return wiring.Signature(
        {
            **_channel("aw", to_manager=False, **burst),
            **_channel("w", data=8 * port_bytes, strb=port_bytes, last=1),
            **_channel("b", to_manager=True, id=AXI_ID_BITS, resp=2),
            **_channel("ar", to_manager=False, **burst),
            **_channel("r", to_manager=True, id=AXI_ID_BITS, data=8 * port_bytes, resp=2, last=1),
        }
    )


Axi = axi_signature(LINE_BYTES)  # the M1's, with a line in each transfer
