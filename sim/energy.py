"""Energy from the chip's activity counters.

The RTL counts the events; what each one costs is fitted, not simulated. tools/calibration/energy.py
repeats the fit, and docs/predictions.md gives its errors.
"""

from collections import Counter
from collections.abc import Mapping

from ..hdl.config import GRANULE_BYTES, Config

__all__ = ["AWAKE_WATTS", "PICOJOULES", "dram_joules", "engine_joules", "events"]

# Fitted to an M1 Max's Neural Engine rail, which leaves DRAM out.
AWAKE_WATTS = 0.78  # whatever the engine does
PICOJOULES = {
    "mac": 0.625,
    "zero_mac": 0.127,
    "l1_byte": 0.27,
    "kmem_byte": 1.68,
    "l2_byte": 10.7,
    "lookup": 10.7,
    "bus_element": 9.25,
    "planar_element": 2.79,
    "dma_byte": 2.51,
}

_DRAM_PICOJOULES = 64  # a byte of LPDDR4, as Accelergy takes it; no measurement here covers DRAM
_DRAM_TRAFFIC = ("descriptor_bytes", "kernel_bytes", "source_bytes", "dram_write_bytes")


def events(counts: Mapping[str, int], config: Config) -> dict[str, int]:
    """How often each event of the table happened, in units that hold for any width of the chip."""
    counts = Counter(counts)  # what was not counted did not happen
    return {
        "mac": counts["macs"] - counts["zero_macs"],
        "zero_mac": counts["zero_macs"],
        "l1_byte": counts["l1_reads"] * config.lanes * 2,
        "kmem_byte": counts["kmem_bytes"],
        "l2_byte": counts["l2_granules"] * GRANULE_BYTES,
        "lookup": counts["lookups"],
        "bus_element": counts["bus_beats"] * config.bus_elements,
        "planar_element": counts["planar_elements"],
        "dma_byte": _traffic(counts),
    }


def engine_joules(counts: Mapping[str, int], config: Config) -> dict[str, float]:
    """The energy of each event, and of being awake for the counted cycles."""
    joules = {name: n * PICOJOULES[name] / 1e12 for name, n in events(counts, config).items()}
    return joules | {"awake": AWAKE_WATTS * counts["cycles"] / (config.clock_ghz * 1e9)}


def dram_joules(counts: Mapping[str, int]) -> float:
    return _traffic(counts) * _DRAM_PICOJOULES / 1e12


def _traffic(counts: Mapping[str, int]) -> int:
    return sum(counts[name] for name in _DRAM_TRAFFIC)
