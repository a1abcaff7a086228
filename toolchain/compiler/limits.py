"""The largest sizes that a descriptor can hold."""

from ...hdl.registers import field

__all__ = ["MAX_CHANNELS", "MAX_EXTENT", "MAX_GROUPS", "MAX_TAPS"]

MAX_GROUPS = field("Common.GroupConvCfg.NumGroups").maximum
MAX_CHANNELS = field("Common.Cin.Cin").maximum
MAX_EXTENT = field("Common.InDim.Win").maximum
MAX_TAPS = field("Common.ConvCfg.Kw").maximum
