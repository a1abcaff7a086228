"""Chooses the sites of an LFE5U-85F's block RAMs and multipliers.

nextpnr moves each to a random site near where it wanted it. Those sites are so far apart that this
doubles the length of the chip's wires, and the router then never finishes. So the netlist gets a
rough placement here: nets pull their cells together, and cells repel each other like charges.
Only the hard blocks keep their places.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.fft import dctn, idctn
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

__all__ = ["pin_hard_blocks"]

_TILES = np.array([126, 94])  # columns and rows
_CLUSTERS = [*range(4, 59, 9), *range(69, 115, 9)]  # the first columns of four hard blocks each
_SITES = {
    "DP16KD": [
        (x + 2 * k, y, f"EBR{k}") for y in (22, 46, 70, 82) for x in _CLUSTERS for k in range(4)
    ],
    "MULT18X18D": [
        (x + k, y, f"MULT18_{k}") for y in (10, 34, 58) for x in _CLUSTERS for k in (0, 1, 4, 5)
    ],
}
_AREAS = {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6, "TRELLIS_FF": 0.2}  # in LUTs
_LARGEST_NET = 200  # pins; a clock or a reset reaches everywhere in any case
_STEPS = 1500
_BIN = 2  # tiles on a side


def pin_hard_blocks(cells: list[dict[str, Any]]) -> None:
    """Gives the attribute `BEL` to the hard blocks among the cells of one of Yosys's modules."""
    nets = _Nets(cells)
    areas = np.array([_AREAS.get(cell["type"], 0) for cell in cells], float)
    places = _TILES / 2 + np.random.default_rng(0).normal(size=(len(cells), 2))
    speeds, chosen = np.zeros_like(places), {}
    for step, progress in enumerate(np.linspace(0, 1, _STEPS)):
        if step % 10 == 0:
            chosen = dict(_nearest_sites(cells, places))
        softness, charge = 25 ** (1 - progress), 1500**progress / 500
        forces = nets.pull(places, softness) + charge * areas[:, None] * _field(places, areas)
        speeds = 0.98 * speeds + softness * forces / nets.pins_of_cells
        places = np.clip(places + speeds, 0, _TILES - 1)
        for index, (x, y, _) in chosen.items():
            places[index] += progress**4 * ((x, y) - places[index])
    for index, (x, y, name) in chosen.items():
        cells[index]["attributes"]["BEL"] = f"X{x}/Y{y}/{name}"


class _Nets:
    """The pins of all the nets, end to end."""

    def __init__(self, cells: list[dict[str, Any]]) -> None:
        pins = [
            (bit, index)
            for index, cell in enumerate(cells)
            for bits in cell["connections"].values()
            for bit in bits
            if isinstance(bit, int)
        ]
        nets, owners = np.unique(pins, axis=0).T
        sizes = np.bincount(nets)[nets]
        kept = (sizes > 1) & (sizes <= _LARGEST_NET)
        _, self._starts, self._nets = np.unique(nets[kept], return_index=True, return_inverse=True)
        self._cells = owners[kept]
        self.pins_of_cells = 1 + np.bincount(self._cells, minlength=len(cells))[:, None]

    def pull(self, places: np.ndarray, softness: float) -> np.ndarray:
        """On the pins at the edges of each net's box, and less on those `softness` tiles inside."""
        forces = []
        for along in (places / softness).T:
            pins = np.exp(along - along.mean())[self._cells]
            low, high = (w / np.add.reduceat(w, self._starts)[self._nets] for w in (1 / pins, pins))
            forces.append(np.bincount(self._cells, low - high, len(places)))
        return np.transpose(forces)


def _field(places: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """The push on each cell toward emptier parts, by Poisson's equation."""
    shape, bins = _TILES // _BIN, tuple((places // _BIN).astype(int).T)
    density = np.bincount(np.ravel_multi_index(bins, shape), areas, shape.prod()).reshape(shape)
    across, down = np.ix_(*(np.pi * np.arange(size) / size for size in shape))
    waves = across**2 + down**2
    waves[0, 0] = np.inf
    potential = idctn(dctn(density / density.mean()) / waves)
    return -np.transpose([slope[bins] for slope in np.gradient(potential)])


def _nearest_sites(
    cells: list[dict[str, Any]], places: np.ndarray
) -> Iterator[tuple[int, tuple[int, int, str]]]:
    for kind, sites in _SITES.items():
        blocks = [index for index, cell in enumerate(cells) if cell["type"] == kind]
        distances = cdist(places[blocks], [site[:2] for site in sites], "sqeuclidean")
        for block, site in zip(*linear_sum_assignment(distances), strict=True):
            yield blocks[block], sites[site]
