"""Synthesis checks and figures for the exported Verilog: `python -m tools.synth --help`."""
