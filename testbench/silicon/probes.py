"""The published figures, and whether a simulated one agrees."""

from dataclasses import dataclass
from typing import Any

from . import fingerprints, replays
from .rig import DATA, Rig

__all__ = ["Probe", "load_probes"]

_EXPERIMENTS: dict[str, Any] = {
    name: getattr(module, name) for module in (fingerprints, replays) for name in module.__all__
}


@dataclass(frozen=True)
class Probe:
    name: str
    source: str  # a key of `sources` in probes.json
    chip: str
    arguments: dict[str, Any]
    published: str | float  # FP16 bits in hexadecimal, or a measure of error
    experiment: str | None = None  # None if the chip model has no such operation
    tolerance: float = 0.0  # absolute, for a measure of error
    printed: bool = True  # if not, the source describes the result and `published` is our reading
    caveat: str = ""  # how the replay differs from the measurement
    unmatched: str = ""  # why the model is known to give something else

    @property
    def is_fingerprint(self) -> bool:
        """Whether it is the error of a whole seeded tensor, which every output bit affects."""
        return self.experiment in fingerprints.__all__

    @property
    def evidence(self) -> str:
        """What a match says of the M1."""
        if not self.printed:
            return "described without bits"
        return "printed for an M1" if self.chip.startswith("M1") else "printed for a later chip"

    def simulate(self, rig: Rig) -> str | float | None:
        if self.experiment is None:
            return None
        return _EXPERIMENTS[self.experiment](rig, **self.arguments)

    def agrees(self, simulated: str | float | None) -> bool:
        if isinstance(simulated, float) and isinstance(self.published, float):
            return abs(simulated - self.published) <= self.tolerance
        return simulated == self.published


def load_probes() -> dict[str, Probe]:
    return {entry["name"]: Probe(**entry) for entry in DATA["probes"]}
