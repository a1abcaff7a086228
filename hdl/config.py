"""The one configuration that feeds the RTL, the compiler and the driver."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

from .errors import InputError

__all__ = [
    "GRANULE_BYTES",
    "LINE_BYTES",
    "MAX_BURST_LINES",
    "MAX_KERNEL_IN_FLIGHT",
    "MAX_TILE_IN_FLIGHT",
    "PAGE_BYTES",
    "PROFILES",
    "SETTINGS",
    "Config",
]

LINE_BYTES = 64  # one beat of the AXI master, and the alignment of everything in DRAM
PAGE_BYTES = 16 << 10  # what the M1's IOMMU maps
GRANULE_BYTES = 16  # one L2 bank's word, and the alignment of everything in L2
MAX_BURST_LINES = 16
MAX_KERNEL_IN_FLIGHT = 32
MAX_TILE_IN_FLIGHT = 128


def _setting(default: Any, low: float, high: float, *, sized: bool = False) -> Any:
    """A numeric setting. A `sized` one shapes the hardware and must be a power of two."""
    return field(default=default, metadata={"range": (low, high), "structural": sized})


def _switch() -> Any:
    return field(default=False, metadata={"structural": True})


@dataclass(frozen=True, kw_only=True)
class Config:
    """The chip, its memory and its host. The default is the M1, which is the `m1` profile.

    Sizes and switches shape the RTL. The other settings are run-time inputs and need no rebuild.
    """

    cores: int = _setting(16, 1, 16, sized=True)
    lanes: int = _setting(128, 8, 256, sized=True)
    accumulators: int = _setting(8, 4, 16, sized=True)
    kmem_bytes: int = _setting(64 << 10, 1 << 10, 1 << 20, sized=True)
    l2_bytes: int = _setting(2 << 20, 4 << 10, 2 << 20, sized=True)

    overlap_reads: bool = _switch()  # what if kernel and tile reads shared the channel?
    l2_to_kmem: bool = _switch()  # what if KMem could be filled from L2?

    clock_ghz: float = _setting(2.686, 0.1, 10)
    memory_latency: int = _setting(262, 4, 2000)  # cycles from a request to its first line
    memory_gbps: float = _setting(68.0, 1, 1000)
    kernel_in_flight: int = _setting(6, 1, MAX_KERNEL_IN_FLIGHT)  # lines, for each stream
    tile_in_flight: int = _setting(100, 1, MAX_TILE_IN_FLIGHT)  # lines
    burst_lines: int = _setting(2, 1, MAX_BURST_LINES)

    # The host is stated, never simulated: these two change no cycle.
    dispatch_us: float = _setting(164.0, 0, 10_000)  # ANEForge's best case, on an M1 Max
    copy_gbps: float = _setting(5.2, 0.1, 1000)  # copying inputs and outputs, on a base M1

    profile: str = field(default="m1", compare=False, repr=False)  # where the settings began

    def __post_init__(self) -> None:
        for setting in SETTINGS:
            name, value = setting.name, getattr(self, setting.name)
            kind = type(setting.default)
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise InputError(f"{name} must be of type {kind.__name__}, not {value!r}")
            if kind is bool:
                continue
            low, high = setting.metadata["range"]
            if not low <= value <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {value}")
            if setting.metadata["structural"] and value & (value - 1):
                raise InputError(f"{name} must be a power of two, not {value}")

    @property
    def beat_elements(self) -> int:
        """Elements per cycle through a core's post-processing and through the planar engine."""
        return min(self.lanes // 8, 16)

    @property
    def segment_lanes(self) -> int:
        """Adjacent lanes that always hold adjacent pixels of one row."""
        return min(self.lanes, 16)

    @property
    def segments(self) -> int:
        return self.lanes // self.segment_lanes

    @property
    def pass_channels(self) -> int:
        """Output channels that a lane sums in one bank of accumulators while the other drains."""
        return self.accumulators

    def structure(self) -> dict[str, int]:
        """The settings that shape the RTL: two configurations that agree on them share a build."""
        return {s.name: getattr(self, s.name) for s in SETTINGS if s.metadata["structural"]}

    def departures(self) -> dict[str, Any]:
        """The settings that differ from those of the named profile."""
        base = PROFILES.get(self.profile, Config())
        values = {setting.name: getattr(self, setting.name) for setting in SETTINGS}
        return {name: value for name, value in values.items() if value != getattr(base, name)}

    def with_settings(self, settings: Iterable[str]) -> Self:
        """A copy with `KEY=VALUE` texts applied."""
        kinds = {setting.name: type(setting.default) for setting in SETTINGS}
        changes: dict[str, Any] = {}
        for text in settings:
            name, _, value = (part.strip() for part in text.partition("="))
            if name not in kinds:
                raise InputError(f"unknown setting {name!r}; choose from {', '.join(kinds)}")
            changes[name] = _parse(name, value, kinds[name])
        return replace(self, **changes)


SETTINGS: tuple[Field[Any], ...] = tuple(each for each in fields(Config) if each.metadata)

_TRUTH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


def _parse(name: str, text: str, kind: type) -> bool | int | float:
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        return int(text, 0) if kind is int else float(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise InputError(f"{name} must be {wanted}, not {text!r}") from None


PROFILES = {
    "m1": Config(),
    # The bandwidths in Eileen Yoon's article, which are almost certainly an M3's.
    "article": Config(profile="article", memory_latency=280, kernel_in_flight=4),
    # Fitted to two networks. The A14's DRAM gives 34 GB/s, and a system cache adds to that.
    "a14": Config(profile="a14", memory_gbps=42.0, dispatch_us=460.0),
}
