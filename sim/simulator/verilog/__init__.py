"""Any design as Verilog."""
