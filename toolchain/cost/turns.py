"""What a turn takes: a task or a chained pair, with its waits for memory and for its partner."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, MAX_TILE_IN_FLIGHT, Config
from ...hdl.l2.memory import read_bytes
from ...hdl.registers import Placement
from .engines import Effort, ceil, effort, pieces, strip_width, tile_height
from .work import Access, Work

__all__ = ["Cost", "cycles", "job_costs"]

_BY_DMA = (Placement.DMA, Placement.KEPT)
_DESCRIPTOR_BYTES = 640
_PARSING = 170  # cycles, at a word in each
_PIPELINE = 40  # cycles from an engine's reset to its first result in L2
_REQUEST = 8  # cycles that the chip adds to a round trip
_ZEROS_AFTER_RELU = 0.5


class Cost(NamedTuple):
    """An estimate for one task. `counts` go by the names of the chip's counters."""

    cycles: int
    counts: dict[str, int]


class _Turn(NamedTuple):
    """Its cycles are the greatest of three, two of which shrink if coefficients come early."""

    working: float  # with every coefficient in KMem
    opening: float  # if the first block has to be fetched
    reading: float  # as DRAM's one read channel allows
    channel: float  # the cycles for which it takes that channel
    fetching: float  # those of them that can pass in the turn before
    room: float  # the share of KMem that it leaves to the next task
    efforts: tuple[Effort, ...]
    lines: tuple[tuple[float, float, float], ...]  # of each task: kernel, sources and result

    def cycles(self, fetched: float) -> float:
        return max(self.working, self.opening - fetched, self.reading - fetched)


def _line_cycles(config: Config, in_flight: float = math.inf) -> float:
    """Little's law, up to the memory's own rate."""
    rate = LINE_BYTES * config.clock_ghz / config.memory_gbps
    return max(rate, (config.memory_latency + _REQUEST) / in_flight, LINE_BYTES / config.port_bytes)


def _source_lines(work: Work, source: Access, strip: int) -> float:
    if source.placement not in _BY_DMA:
        return 0
    (kh, kw), (sy, sx), (py, px) = work.window
    channels = 1 if "c" in source.broadcast and not work.reduces else work.input.channels
    rows = min(work.input.height, (work.output.height - 1) * sy + kh - py)
    size = source.element_bytes * source.interleave
    if source.placement == Placement.KEPT:
        strip, rows = work.output.width, 1 if "h" in source.broadcast else work.input.height
    strips = pieces(work.output.width, strip)
    if "w" in source.broadcast:
        across = sum(count for count, _ in strips)
    else:
        across = sum(
            count * ceil(min(n * sx, work.input.width) * size, LINE_BYTES) for count, n in strips
        )
        across += (sum(count for count, _ in strips) - 1) * ((px > 0) + (kw - px > sx))
    return work.groups * work.depth * ceil(channels, source.interleave) * max(rows, 1) * across


def _result_lines(work: Work, strip: int, config: Config) -> float:
    """A line is written once for each run of beats that falls in it."""
    result, (channels, height, width) = work.result, work.output
    if result.placement not in _BY_DMA:
        return 0
    if work.reduces:
        return work.groups * channels
    py, px = work.neural.phases if work.neural else (1, 1)
    if result.transposed:
        band = channels
        if work.neural and work.neural.total:
            band = work.neural.cores * work.neural.block
        runs = sum(
            n * ceil(c * result.element_bytes, LINE_BYTES) for n, c in pieces(channels, band)
        )
        return work.groups * height * py * width * px * runs
    size = result.element_bytes * result.interleave * px
    across: float = sum(count * ceil(n * size, LINE_BYTES) for count, n in pieces(width, strip))
    segments = ceil(strip, config.segment_lanes)
    if work.neural and segments % 2 and segments > 1:  # work units end within lines
        across *= 1 + 1 / config.segments
    return work.groups * ceil(channels, result.interleave) * height * py * across


def _exposed(engine: Effort, partner: float, buffered: float = 0) -> float:
    """The part of a partner's cycles for which `engine` waits, if a ring of one tile joins them.

    Rows enter the ring during a tile's first round, and leave it during the last. So the two
    overlap in all but one work unit of each of those rounds, and for `buffered` cycles more.
    """
    unit = engine.cycles / (engine.tiles * engine.rounds * engine.units)
    each, window = partner / engine.tiles, (engine.units - 1) * unit
    first = max(each - window, each / engine.units)
    later = max(each - buffered - min(2 * window, engine.cycles / engine.tiles), 0)
    return first + (engine.tiles - 1) * later


@lru_cache(maxsize=1 << 14)
def _turn(works: tuple[Work, ...], config: Config) -> _Turn:
    strip = min(strip_width(work, config) for work in works)
    rows = min(map(tile_height, works))
    efforts = tuple(effort(work, strip, rows, config) for work in works)
    lines = tuple(
        (
            work.neural.total * done.refetches / LINE_BYTES if work.neural else 0,
            sum(_source_lines(work, source, strip) for source in work.sources),
            _result_lines(work, strip, config),
        )
        for work, done in zip(works, efforts, strict=True)
    )
    _, loaded, stored = map(sum, zip(*lines, strict=True))
    lead = next((index for index, work in enumerate(works) if work.neural), 0)
    engine, neural = efforts[lead], works[lead].neural
    latency = config.memory_latency + _REQUEST

    per_line = _line_cycles(config, config.tile_in_flight)
    loading = loaded * per_line
    working = engine.cycles + engine.lag
    if len(works) > 1:
        working += _exposed(engine, efforts[1 - lead].cycles)
    if loaded:
        waiting = _exposed(engine, loading, MAX_TILE_IN_FLIGHT * per_line - latency)
        working = max(working, engine.cycles + engine.lag + waiting)
    in_l2 = (
        d.beats for w, d in zip(works, efforts, strict=True) if w.result.placement != Placement.DMA
    )
    storing = stored * _line_cycles(config)
    unit = engine.cycles / (engine.tiles * engine.rounds * engine.units)
    working = max(
        working,
        sum(done.reads for done in efforts),
        sum(in_l2) + loaded,
        storing + (min(unit, engine.cycles / 2) if neural else 0),
    )
    ends = _PIPELINE + latency * (bool(loaded) + bool(stored))
    if not (neural and neural.total):
        return _Turn(working + ends, 0, loading + ends, loading, 0, 1, efforts, lines)

    streams = neural.total / neural.longest
    kernel_line = LINE_BYTES / config.port_bytes
    if not neural.from_l2:
        kernel_line = _line_cycles(config, streams * config.kernel_in_flight)
    once = neural.total / LINE_BYTES * kernel_line
    fetching, blocks = once * engine.refetches, engine.rounds * works[lead].groups
    block, block_bytes = once / blocks, neural.longest / blocks
    # A round's later units read a block that has arrived, while the next one fills what is left.
    later = (engine.units - 1) * unit
    fits = min(max(config.kmem_bytes / block_bytes - 1, 0), 1)
    if block_bytes <= config.kmem_bytes and engine.units > 1:
        rounds = blocks * engine.refetches - 1
        working += rounds * max(block - min(fits * block, later) - unit, 0) * (fits < 1)
    else:
        later = 0
    opening = working + ends + max(block - unit, 0) + latency
    shared = loading if not config.overlap_reads else loading * _line_cycles(config) / per_line
    reading = fetching + shared + later + engine.lag + ends + latency
    ahead = 0 if neural.written else once * min(config.kmem_bytes / neural.longest, 1) + latency
    room = 1 - min(block_bytes / config.kmem_bytes, 1) * (engine.units > 1)
    return _Turn(working + ends, opening, reading, fetching + loading, ahead, room, efforts, lines)


def _least(works: Sequence[Work], config: Config) -> float:
    """A turn lasts at least until the next descriptor has been fetched and parsed."""
    return len(works) * (config.memory_latency + _PARSING)


def cycles(works: tuple[Work, ...], config: Config) -> float:
    """For a task or a chained pair by itself, as the scheduler compares them.

    Half of the coefficients that KMem holds are taken to have come during the task before.
    """
    turn = _turn(works, config)
    return max(turn.cycles(turn.fetching / 2), _least(works, config))


def job_costs(works: Iterable[Work], config: Config) -> list[Cost]:
    """For each task of a job. As in a report, the first of a chained pair gets the cycles."""
    costs: list[Cost] = []
    idle, room, zeros = 0.0, 1.0, 0.0
    for pair in _turns(works):
        turn = _turn(pair, config)
        fetched = min(idle, turn.fetching * room) if pair[0].neural else 0
        took = turn.cycles(fetched)
        if costs and pair[0].loads_ahead and turn.lines[0][1]:
            took -= min(config.memory_latency, idle)
        took = max(took, _least(pair, config)) + (0 if costs else _least(pair, config))
        idle, room = max(took - turn.channel + fetched - _least(pair, config), 0), turn.room
        for work, done, lines in zip(pair, turn.efforts, turn.lines, strict=True):
            costs.append(Cost(round(took), _counts(work, done, lines, zeros, config)))
            took, zeros = 0, _ZEROS_AFTER_RELU * work.relu
    return costs


def _turns(works: Iterable[Work]) -> Iterator[tuple[Work, ...]]:
    waiting = iter(works)
    for work in waiting:
        partner = next(waiting, None) if work.result.placement == Placement.CHAINED else None
        yield (work, partner) if partner else (work,)


def _read_granules(config: Config) -> int:
    """A read wakes all of L2's banks."""
    return 1 << (read_bytes(config) // GRANULE_BYTES).bit_length()


def _counts(
    work: Work, done: Effort, lines: tuple[float, float, float], zeros: float, config: Config
) -> dict[str, int]:
    kernel, source, result = (LINE_BYTES * count for count in lines)
    neural = work.neural
    results = work.groups * math.prod(work.output) * (math.prod(neural.phases) if neural else 1)
    written = results * work.result.element_bytes * (work.result.placement != Placement.DMA)
    counts = {
        "macs": done.macs,
        "zero_macs": done.macs * zeros,
        "l1_reads": done.vectors,
        "kmem_bytes": kernel + (neural.total * done.kmem_reads if neural else 0),
        "l2_granules": (
            done.reads * _read_granules(config) * GRANULE_BYTES
            + source
            + written * (not work.reduces)
        )
        / GRANULE_BYTES,
        "lookups": results if neural and neural.table else 0,
        "bus_beats": done.beats if neural else 0,
        "planar_elements": 0 if neural else results * work.depth,
        "descriptor_bytes": _DESCRIPTOR_BYTES,
        "kernel_bytes": kernel,
        "source_bytes": source,
        "dram_write_bytes": result,
    }
    return {name: round(count) for name, count in counts.items()}
