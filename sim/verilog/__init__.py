"""The design as Verilog."""

from ..simulator.verilog.export import export, export_modules

__all__ = ["export", "export_modules"]
