"""Figures that several experiments compare with, from Eileen Yoon's article unless noted."""

__all__ = ["DRAM_GBPS", "GPU_GBPS", "KERNEL_GBPS", "M1_WEIGHT_GBPS", "PEAK_TOPS", "TILE_GBPS"]

PEAK_TOPS = 11.0
DRAM_GBPS = 68.0
KERNEL_GBPS = 37.99
TILE_GBPS = 59.08
GPU_GBPS = 77.70
M1_WEIGHT_GBPS = 60.87  # Anemll/anemll-bench, on a base M1
