"""The task descriptor as a whole: a header, then packets that write the seven blocks."""

from amaranth.lib import data

from .common import COMMON
from .dma import KERNEL_DMA_SRC, TILE_DMA_DST, TILE_DMA_SRC
from .engines import NE, PE
from .header import HEADER
from .l2 import L2
from .schema import Field

__all__ = [
    "BLOCKS",
    "DESCRIPTOR_LAYOUT",
    "FIELDS",
    "PACKET_LAYOUT",
    "REGISTERS",
    "field",
]

# The blocks that packets write, in the order of Apple's compiler.
BLOCKS = (KERNEL_DMA_SRC, COMMON, TILE_DMA_SRC, L2, PE, NE, TILE_DMA_DST)

DESCRIPTOR_LAYOUT = data.StructLayout({block.name: block.layout for block in (HEADER, *BLOCKS)})

# The word that opens a packet. `last + 1` values follow, for consecutive registers.
PACKET_LAYOUT = data.StructLayout({"reserved": 2, "word_address": 24, "last": 6})

FIELDS = {path: f for block in (HEADER, *BLOCKS) for path, f in block.fields.items()}
REGISTERS = {name: at for block in (HEADER, *BLOCKS) for name, at in block.addresses.items()}


def field(path: str) -> Field:
    """The field named `Block.Register.Field`, such as `KernelDMASrc.CoeffBaseAddr[3].Addr`."""
    return FIELDS[path]
