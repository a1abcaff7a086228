"""The roof that the lanes and DRAM set, and a layer's place under it."""

from typing import Any

from ...hdl.config import LINE_BYTES, Config
from ..report import Report, dram_gbps
from ..text import quantity
from .layers import Layer

__all__ = ["point", "roof"]


def roof(config: Config) -> dict[str, float]:
    """A product and its addition are two operations. A lane takes two INT8 products at once."""
    tops = 2 * config.cores * config.lanes * config.clock_ghz / 1000
    return {"tops": tops, "integerTops": 2 * tops, "gbps": dram_gbps(config)}


def point(layer: Layer, report: Report) -> dict[str, Any] | None:
    """A layer that multiplies nothing has none. Its bytes are those of its busier channel."""
    if not (totals := layer.totals) or not totals.macs or not totals.device_seconds:
        return None
    moves, moved = max(totals.bytes_in_time.items(), key=lambda channel: channel[1])
    moved, peak = max(moved, LINE_BYTES), roof(report.config)
    # Lines count whole when they arrive, though a task's first may have begun to move before it.
    room = peak["gbps"] * 1e9 * totals.device_seconds
    in_time = room if room < moved <= room + LINE_BYTES * len(layer.tasks) else moved
    intensity, tops = 2 * totals.macs / in_time, 2 * totals.macs / totals.device_seconds / 1e12
    lanes = peak["tops" if tops <= peak["tops"] else "integerTops"]
    limit = min(lanes, intensity * peak["gbps"] / 1000)
    allowed = "the lanes allow" if limit == lanes else "DRAM allows"
    return {
        "intensity": intensity,
        "tops": tops,
        "text": f"{_short(tops)} TOP/s, which is {tops / limit:.0%} of what {allowed}. It {moves} "
        f"{quantity(moved, 'B')} in its own time, and does {_short(intensity)} operations a byte.",
    }


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
