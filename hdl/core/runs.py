"""What the decoder hands to the issuer."""

from typing import Any

from amaranth.lib import data
from amaranth.utils import exact_log2

from ..config import Config
from ..doc import Doc
from ..fp16 import FP16_BITS
from ..registers import field
from ..widths import LANE_COUNT
from .commands import COLUMN, MAX_SLICES, Term

__all__ = ["MASK_SLOTS", "PALETTE_ENTRIES", "PaletteEntry", "run_layout", "run_slots"]

MASK_SLOTS = 8  # one mask byte's worth
PALETTE_ENTRIES: Any = 1 << max(field("NE.KernelCfg.PalettizedBits").legal)


def run_slots(config: Config) -> int:
    """The most in a run. The selectors that feed it and empty it grow with this."""
    return MAX_SLICES if config.short_paths else MASK_SLOTS


def run_layout(config: Config) -> data.StructLayout:
    """Adjacent slots of one term."""
    slots = run_slots(config)
    return data.StructLayout(
        {
            "values": Doc(slots * FP16_BITS, "one for each set bit of the mask, tightly packed"),
            "mask": Doc(slots, "a bit for each slot that holds a coefficient"),
            "bits_log2": Doc(range(exact_log2(FP16_BITS) + 1), "log2 of a value's bits"),
            "column": Doc(COLUMN, "the first slot's, within the pass"),
            "term": Doc(Term, "what the values are"),
            "closes_term": Doc(1, "the operand's last run"),
            "closes_pass": Doc(1, "the pass's last run"),
            "pixels": Doc(LANE_COUNT, "lanes of a slice that hold an output"),
            "zero_pixels": Doc(LANE_COUNT, "those whose operand is zero"),
        }
    )


class PaletteEntry(data.Struct):
    """One entry on its way from the stream into the palette."""

    valid: Doc(1, "it is to be written")
    index: Doc(range(PALETTE_ENTRIES), "its place")
    value: Doc(FP16_BITS, "an FP16 word, or an integer in the low byte")
