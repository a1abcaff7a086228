"""The floorplan gives each hard block a site of its own, near the blocks that it is wired to."""

import re
from itertools import count

import numpy as np
import pytest

floorplan = pytest.importorskip("tools.synth.floorplan")

pytestmark = pytest.mark.slow

NETS = count(2)


def island(random):
    """Four hard blocks among LUTs, with no net that leaves them."""
    nets = [next(NETS) for _ in range(600)]
    kinds = ["DP16KD", "MULT18X18D"] * 2 + ["LUT4"] * len(nets)
    pins = (random.choice(nets, 4 if kind == "LUT4" else 40).tolist() for kind in kinds)
    return [
        {"type": kind, "attributes": {}, "connections": {"A": [*bits, "0"]}}
        for kind, bits in zip(kinds, pins, strict=True)
    ]


def test_hard_blocks_get_their_own_sites_among_their_neighbours():
    random = np.random.default_rng(0)
    islands = [island(random) for _ in range(8)]
    floorplan.pin_hard_blocks([cell for each in islands for cell in each])

    assert not any(cell["attributes"] for each in islands for cell in each[4:])
    sites = [cell["attributes"]["BEL"] for each in islands for cell in each[:4]]
    assert len(set(sites)) == len(sites)
    assert all("EBR" in site for site in sites[::2])
    assert all("MULT18" in site for site in sites[1::2])
    places = np.array([re.findall(r"[XY](\d+)", site) for site in sites], int).reshape(8, 4, 2)
    within, between = places.std(axis=1).mean(), places.mean(axis=1).std(axis=0).mean()
    assert within < between / 3
