"""The design as Verilog."""

from .export import export

__all__ = ["export"]
