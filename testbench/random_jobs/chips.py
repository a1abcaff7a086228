"""The chips that random jobs run on."""

from dataclasses import replace
from random import Random

from ...hdl.config import SETTINGS, Config

__all__ = ["SMALL_CHIP", "draw_chip"]

# Small memories make a stream longer than KMem, or a tensor larger than L2, cheap.
SMALL_CHIP = Config(cores=4, kmem_bytes=1 << 10, l2_bytes=16 << 10, l2_to_kmem=True)

_RANGES = {setting.name: setting.metadata.get("range", ()) for setting in SETTINGS}


def draw_chip(random: Random) -> Config:
    """A small chip with any accumulator, result bus, planar engine and depth of pipelines."""

    def size(name: str) -> int:
        return 1 << random.randint(*(limit.bit_length() - 1 for limit in _RANGES[name]))

    bus_elements = size("bus_elements")
    return replace(
        SMALL_CHIP,
        cores=random.choice([1, 2]),
        lanes=max(bus_elements, random.choice([8, 16, 32, 128])),
        accumulators=size("accumulators"),
        sum_integer_bits=random.randint(*_RANGES["sum_integer_bits"]),
        sum_fraction_bits=random.randint(*_RANGES["sum_fraction_bits"]),
        bus_elements=bus_elements,
        planar_elements=size("planar_elements"),
        port_bytes=size("port_bytes"),
        lane_stages=random.randint(*_RANGES["lane_stages"]),
        short_paths=random.random() < 0.5,
    )
