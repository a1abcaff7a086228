"""What the cores and the planar engine take if they never wait for memory."""

import math
from typing import NamedTuple

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, Config
from ...hdl.core.runs import MASK_SLOTS
from ...hdl.l2.beats import aligned_elements
from ...hdl.l2.corner_turn import LINE_CHANNELS, TURN_TILES
from ...hdl.l2.memory import read_bytes
from ...hdl.neural.gather import HALO, load_elements
from ...hdl.registers import Placement, TaskType
from ...hdl.widths import MAX_BLOCK_CHANNELS
from ..assembly.tasks import align
from .work import CoreWork, Work

__all__ = ["Effort", "ceil", "effort", "pieces", "strip_width", "tile_height"]

_TURNAROUND = 4  # cycles from a bank's last term, through its draining, to its next first term
_SEEK = 1  # cycles for a core to find a pass's place in its stream
_TABLE_BYTES = 128


class Effort(NamedTuple):
    """An engine's work on one task. The cycles are those of the whole task unless they say so."""

    cycles: float
    lag: float  # from its first read to its first result, or from its last read to its end
    tiles: int
    rounds: int  # in each tile
    units: float  # in each round
    reads: float  # cycles of L2's read port
    beats: float  # of results
    macs: float = 0
    vectors: float = 0  # that the cores take from their L1
    refetches: float = 1  # how often the streams come from memory
    kmem_reads: float = 0  # how often they are read from KMem


def ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def pieces(whole: int, size: int) -> list[tuple[int, int]]:
    """The number and the size of the full pieces of `whole`, and of the rest."""
    return [(count, n) for count, n in ((whole // size, size), (1, whole % size)) if count and n]


def _folds(work: Work) -> list[int]:
    """How often the fitter doubles the width of each source's narrow ring."""
    if work.window.size[0] > 1 or work.window.stride[0] > 1:
        return [0] * len(work.sources)
    folds = []
    for source in work.sources:
        wanted = min(LINE_BYTES, work.input.width * source.element_bytes)
        staged = source.room and source.placement in (Placement.DMA, Placement.CHAINED)
        narrow = (source.room << n < wanted and work.tile_height >> n > 1 for n in (0, 1))
        folds.append(sum(narrow) if staged and "w" not in source.broadcast else 0)
    return folds


def tile_height(work: Work) -> int:
    return min(work.tile_height, work.output.height) >> max(_folds(work)) or 1


def strip_width(work: Work, config: Config) -> int:
    """The output columns that the staging areas hold."""
    (_, kw), (_, sx), (_, px) = work.window
    width = work.output.width
    if not work.neural and (work.result.transposed or work.result.interleave > 1):
        width = min(width, TURN_TILES * config.planar_elements)
    for source, folds in zip(work.sources, _folds(work), strict=True):
        staged = source.placement in (Placement.DMA, Placement.CHAINED)
        columns = (source.room << folds) // source.element_bytes
        if staged and "w" not in source.broadcast and 0 < columns < work.input.width:
            border = align(px, GRANULE_BYTES // source.element_bytes) + max(kw - sx - px, 0)
            most = max(columns - border, 0) // sx
            width = min(width, most // 32 * 32 or most // 16 * 16 or 8)
    return width


def effort(work: Work, strip: int, rows: int, config: Config) -> Effort:
    """For tiles of `rows` by `strip` outputs."""
    if work.neural:
        return _Passes(work, work.neural, strip, config).effort(strip, rows)
    return _planar(work, strip, rows, config)


def _planar(work: Work, strip: int, rows: int, config: Config) -> Effort:
    (channels, height, width), beat = work.output, config.planar_elements
    strips, lines = pieces(width, strip), work.groups * work.depth * channels * height
    beats = lines * sum(count * ceil(columns, beat) for count, columns in strips)
    reads = lines * sum(count * ceil(columns, 2 * beat) for count, columns in strips)
    if any(each.transposed and "w" not in each.broadcast for each in work.sources):
        scale_bias = work.type == TaskType.SCALE_BIAS and not work.sources[0].transposed
        beats, reads = (beats, reads) if scale_bias else (lines * width, lines * width)
    if work.type == TaskType.POOL:
        reads = beats * work.window.size[0] * ceil(work.window.size[1], config.pool_taps)
    else:
        reads *= len(work.sources) + (work.type == TaskType.SCALE_BIAS)
    cycles = max(beats, reads)
    tiles = work.groups * ceil(width, strip) * ceil(height, rows)
    if work.reduces:
        tiles, beats = tiles * channels * work.depth, work.groups * channels
    elif work.result.transposed:
        cycles = max(cycles, work.groups * height * width * ceil(channels, beat))
    return Effort(cycles, 0, tiles, 1, rows, reads, beats)


class _Passes:
    """Adds up a neural task's passes. Each takes as long as its slowest part."""

    def __init__(self, work: Work, neural: CoreWork, strip: int, config: Config) -> None:
        turns = work.result.transposed or work.result.interleave > 1
        if turns and not neural.total:  # the planner deals such channels by itself
            neural = neural._replace(cores=config.cores, block=LINE_CHANNELS // config.cores)
        if neural.cores > config.cores:  # it runs in turns, which come to as many more rounds
            neural = neural._replace(cores=config.cores)
        self.beat = config.bus_elements
        if turns:  # the corner turn is narrower than the bus
            self.beat = min(self.beat, aligned_elements(config))
        self.turnaround = _TURNAROUND + config.lane_stages - 1
        self.work, self.neural, self.config = work, neural, config
        self.phases = math.prod(neural.phases)
        (kh, kw), (sy, sx), _ = work.window
        if neural.bits and self.phases > 1:
            kh, kw = align(kh, sy), align(kw, sx)
        inputs = neural.own_inputs or work.input.channels
        slot_rows = align(kh, sy) if neural.bits or kh > 1 else 1
        slot_columns = align(kw, sx) if neural.bits or kw > 1 else 1
        windows = min(slot_columns, sx) * ceil(ceil(slot_columns, sx), HALO + 1)
        filled = min(kw, sx) * ceil(ceil(kw, sx), HALO + 1)
        self.terms = inputs * kh * kw
        self.operands = inputs * slot_rows * slot_columns + neural.openers
        self.rows_read = inputs * kh * filled
        self.rows_skipped = inputs * slot_rows * windows - self.rows_read + neural.openers
        self.density = self._density()

        lanes = config.segment_lanes
        shares = neural.bits and not neural.own_inputs
        self.slices = (
            (4 if strip <= lanes // 4 else 2 if strip <= lanes // 2 else 1) if shares else 1
        )
        integer_sum = neural.bits and neural.integers and work.sources[0].element_bytes == 1
        self.at_once = max(self.slices, 2 if integer_sum else 1)
        bank = max(config.accumulators * self.slices // self.phases, 1)
        block_bits = self.terms * neural.bits * neural.block * self.phases
        several = neural.block > bank and work.output.channels > bank * neural.cores
        self.both_banks = bool(shares and several and block_bits > 6 * config.kmem_bytes)
        self.pass_channels = min(bank << self.both_banks, MAX_BLOCK_CHANNELS)

    def _density(self) -> float:
        """The share of the terms that masks keep, as the length of the streams shows it."""
        neural, work = self.neural, self.work
        if not (neural.sparse and neural.bits):
            return 1
        sums = work.groups * work.output.channels * self.phases
        spare = LINE_BYTES // 2 * work.groups + _TABLE_BYTES * neural.table
        stored = neural.total - spare * min(neural.cores, work.output.channels)
        masks = sums * self.operands / 8 * (2 if neural.block * self.phases == 1 else 1)
        kept = (stored - masks - 2 * sums * neural.openers) * 8 / neural.bits
        return min(max(kept / (sums * self.terms), 0.05), 1)

    def _summing(self, channels: int, block: int) -> float:
        """One core's cycles for a pass over `channels` of its block."""
        columns, at_once = channels * self.phases, self.at_once
        steps = ceil(columns, at_once) * (1 - (1 - self.density) ** min(at_once, columns))
        decoding = ceil(block * self.phases, MASK_SLOTS) if self.neural.sparse else 1
        openers = self.neural.openers * ceil(columns, self.slices)
        padding = self.operands - self.terms - self.neural.openers
        return self.terms * max(steps, decoding) + padding * decoding + openers + _SEEK

    def _unit(self, dealt: int, loads: float, beats: float) -> tuple[float, float, float, int]:
        """A work unit of a round of `dealt` channels: its cycles, lag, reads and passes."""
        neural = self.neural
        reads = self.rows_read * loads + self.rows_skipped
        feeding, beats = max(reads, self.operands), beats * self.phases
        if neural.own_inputs:  # the cores take turns, and each works on from its L1
            summing, cores = self._summing(1, 1), min(neural.cores, dealt)
            held = summing * (1 - self.config.l1_vectors / self.operands) if cores > 1 else summing
            alone = (summing + beats + self.turnaround) / (2 * cores)
            cycles = max(
                feeding + 2 * _SEEK * bool(neural.bits), beats, held, summing / cores, alone
            )
            return dealt * cycles, min(summing, beats), dealt * reads, dealt
        block = ceil(dealt, neural.cores)
        cycles = lag = 0.0
        for count, channels in pieces(block, self.pass_channels):
            summing = max(self._summing(channels, block), feeding)
            draining = beats * dealt * channels / block
            if self.both_banks:
                cycles += count * (summing + draining + self.turnaround)
            else:
                cycles += count * max(summing, draining, (summing + draining + self.turnaround) / 2)
                lag = min(summing, draining)
        passes = ceil(block, self.pass_channels)
        return cycles, lag, passes * reads, passes

    def effort(self, strip: int, rows: int) -> Effort:
        work, neural, config = self.work, self.neural, self.config
        channels, height, width = work.output
        rounds = pieces(channels, neural.cores * neural.block)
        cycles = reads = beats = lag = 0.0
        units = passes = 0
        for strips, columns in pieces(width, strip):
            across = ceil(columns, config.segment_lanes)
            paired = work.window.stride[1] == 1 and config.segments > 1
            loads = (ceil(across, 2) + across % 2 * (across > 1) / 8) / across if paired else 1
            if (part := read_bytes(config) // 4) < config.segment_lanes + HALO:
                run = min(columns, load_elements(config) - HALO) + work.window.size[1] - 1
                loads *= ceil(run, part)  # a narrow port takes a run in parts
            row_beats: float = ceil(columns, self.beat)
            if work.result.transposed:  # a beat leaves for each pixel
                across_rounds = sum(n * ceil(dealt, self.beat) for n, dealt in rounds)
                row_beats = max(row_beats, columns * across_rounds / channels)
            beats += strips * row_beats * height * channels * self.phases
            for tiles, tile_rows in pieces(height, rows):
                for count, segments in pieces(tile_rows * across, config.segments):
                    units += (times := strips * tiles * count)
                    for repeats, dealt in rounds:
                        one = self._unit(dealt, segments * loads, segments * row_beats / across)
                        cycles += times * repeats * one[0]
                        lag = one[1]
                        reads += times * repeats * one[2]
                        passes += times * repeats * one[3]

        tiles, in_tile = ceil(width, strip) * ceil(height, rows), sum(n for n, _ in rounds)
        stream = neural.longest / work.groups
        refetches = 1.0 if stream <= config.kmem_bytes else tiles
        if stream / max(channels / (neural.cores * neural.block), 1) > config.kmem_bytes:
            refetches = passes / in_tile if not neural.own_inputs else units
        takers = 1 if neural.own_inputs else min(neural.cores, channels)
        macs = self.terms * self.density * self.phases * math.prod(work.output) * bool(neural.bits)
        groups = work.groups
        return Effort(
            groups * cycles,
            lag,
            groups * tiles,
            in_tile,
            units / tiles,
            groups * reads,
            groups * beats,
            groups * macs,
            groups * passes * takers * (self.terms + neural.openers),
            refetches,
            units if neural.own_inputs else passes / in_tile,
        )
