"""The design as Verilog."""

from ..simulator.verilog.export import export

__all__ = ["export"]
