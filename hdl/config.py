"""The one configuration that feeds the RTL, the compiler and the driver."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

from .errors import InputError

__all__ = [
    "GRANULE_BYTES",
    "LINE_BYTES",
    "MAX_ACCUMULATORS",
    "MAX_BEAT_ELEMENTS",
    "MAX_BURST_LINES",
    "MAX_CORES",
    "MAX_KERNEL_IN_FLIGHT",
    "MAX_KMEM_BYTES",
    "MAX_L2_BYTES",
    "MAX_LANES",
    "MAX_SEGMENT_LANES",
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
MAX_CORES = 16
MAX_LANES = 256
MAX_SEGMENT_LANES = 16
MAX_ACCUMULATORS = 16
MAX_BEAT_ELEMENTS = 64
MAX_KMEM_BYTES = 1 << 20
MAX_L2_BYTES = 2 << 20


class _Scaled(int):
    """A width that nobody chose: the M1's, or an eighth of the lanes on a chip with fewer."""

    setting: str | None = None  # whose width it is; given to another setting, it is a choice


def _setting(default: Any, low: float, high: float) -> Any:
    """A number that the chip is told at run time."""
    return field(default=default, metadata={"range": (low, high), "structural": False})


def _shape(default: int, low: int, high: int) -> Any:
    """A number that shapes the hardware."""
    return field(default=default, metadata={"range": (low, high), "structural": True})


def _size(default: int, low: int, high: int) -> Any:
    """A power of two that shapes the hardware."""
    metadata = {"range": (low, high), "structural": True, "power_of_two": True}
    return field(default=default, metadata=metadata)


def _switch() -> Any:
    return field(default=False, metadata={"structural": True})


@dataclass(frozen=True, kw_only=True)
class Config:
    """The chip, its memory and its host. The default is the M1, which is the `m1` profile.

    Sizes and switches shape the RTL. The other settings are run-time inputs and need no rebuild.
    """

    cores: int = _size(16, 1, MAX_CORES)
    lanes: int = _size(128, 8, MAX_LANES)
    accumulators: int = _size(8, 4, MAX_ACCUMULATORS)
    kmem_bytes: int = _size(64 << 10, 1 << 10, MAX_KMEM_BYTES)
    l2_bytes: int = _size(2 << 20, 4 << 10, MAX_L2_BYTES)

    # The accumulator's format, sign included. No other setting changes a result.
    sum_integer_bits: int = _shape(16, 16, 24)
    sum_fraction_bits: int = _shape(16, 16, 24)

    # Elements a cycle: out of the cores, and through the planar engine.
    bus_elements: int = _size(_Scaled(32), 1, MAX_BEAT_ELEMENTS)
    planar_elements: int = _size(_Scaled(16), 1, MAX_BEAT_ELEMENTS)
    port_bytes: int = _size(LINE_BYTES, GRANULE_BYTES, LINE_BYTES)  # of the AXI master

    lane_stages: int = _shape(1, 1, 4)  # cycles from a lane's operands to its sum
    short_paths: bool = _switch()  # cut the other deep logic into more stages, as an FPGA needs

    overlap_reads: bool = _switch()  # what if kernel and tile reads shared the channel?
    l2_to_kmem: bool = _switch()  # what if KMem could be filled from L2?

    clock_ghz: float = _setting(2.686, 0.01, 10)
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
            kind: Any = setting.type
            if type(value) is _Scaled and value.setting in (None, name):
                small = self.lanes < Config.lanes
                scaled = _Scaled(self.lanes // 8 if small else getattr(Config, name))
                scaled.setting = name
                object.__setattr__(self, name, scaled)
                continue
            if type(value) is _Scaled:
                object.__setattr__(self, name, value := int(value))
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise InputError(f"{name} must be of type {kind.__name__}, not {value!r}")
            if kind is bool:
                continue
            low, high = setting.metadata["range"]
            if not low <= value <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {value}")
            if "power_of_two" in setting.metadata and value & (value - 1):
                raise InputError(f"{name} must be a power of two, not {value}")
        if self.bus_elements > self.lanes:
            raise InputError(
                f"bus_elements must be at most the {self.lanes} lanes, not {self.bus_elements}"
            )

    @property
    def sum_bits(self) -> int:
        return self.sum_integer_bits + self.sum_fraction_bits

    @property
    def beat_elements(self) -> int:
        """The most elements in a beat on the result path, which serves both engines."""
        return int(max(self.bus_elements, self.planar_elements))

    @property
    def segment_lanes(self) -> int:
        """Adjacent lanes that always hold adjacent pixels of one row."""
        return min(self.lanes, MAX_SEGMENT_LANES)

    @property
    def segments(self) -> int:
        return self.lanes // self.segment_lanes

    @property
    def pass_channels(self) -> int:
        """Output channels that a lane sums in one bank of accumulators while the other drains."""
        return self.accumulators

    @property
    def l1_vectors(self) -> int:
        """Operands that a core can hold.

        They let cores that skip different zeros drift apart, and under unicast they let the
        shifter move on to the next core while one still works.
        """
        return min(max(self.lanes // 4, 4), 32)

    @property
    def pool_taps(self) -> int:
        """Columns of a pooling window that one read serves. An M1 pools a 3×3 window that fast."""
        return 1 if self.short_paths else 3

    def structure(self) -> dict[str, int]:
        """The settings that shape the RTL: two configurations that agree on them share a build."""
        return {s.name: getattr(self, s.name) for s in SETTINGS if s.metadata["structural"]}

    def departures(self) -> dict[str, Any]:
        """The settings that differ from those of the named profile."""
        base = PROFILES.get(self.profile, Config())
        values = {setting.name: getattr(self, setting.name) for setting in SETTINGS}
        chosen = {name: value for name, value in values.items() if type(value) is not _Scaled}
        return {name: value for name, value in chosen.items() if value != getattr(base, name)}

    def with_settings(self, settings: Iterable[str]) -> Self:
        """A copy with `KEY=VALUE` texts applied."""
        kinds: dict[str, Any] = {setting.name: setting.type for setting in SETTINGS}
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
    # Fitted to eight networks. The A14's DRAM gives 34 GB/s, and a system cache adds to that.
    "a14": Config(profile="a14", memory_gbps=42.0, dispatch_us=434.0),
    # The same RTL, small enough for an ECP5-85F.
    "fpga": Config(
        profile="fpga",
        cores=1,
        lanes=8,
        kmem_bytes=16 << 10,
        l2_bytes=128 << 10,
        port_bytes=16,
        lane_stages=4,
        short_paths=True,
        clock_ghz=0.04,
        memory_gbps=1.0,
        memory_latency=20,
    ),
}
