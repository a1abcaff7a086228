"""The sequencer's passes give every output exactly once, to the core that has its weights."""

import itertools

import pytest

from anesim.hdl.config import Config
from anesim.hdl.core.commands import Seek
from anesim.hdl.neural.sequencer import Sequencer
from anesim.testbench import Sink
from anesim.toolchain.formats.kernel import deal

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CONFIG = Config(cores=4, lanes=32)


def list_passes(bench, configure, shape, *, strip=64, tile=2, groups=1, unicast=False):
    """Blocks have four channels, and a pass sums two of them, or one under unicast."""
    channels, height, width = shape
    sweep = {"groups": groups, "planes": 1, "depth": 1, "strip_width": strip, "tile_rows": tile}
    convolution = {"out_channels": channels, "block_log2": 2, "cores_log2": 2, "unicast": unicast}
    configure(
        bench,
        sweep=sweep | {"x.output": width, "y.output": height},
        convolution=convolution | {"core.pass_channels": 1 if unicast else 2},
    )
    sink, passes = Sink(bench, bench.dut.o, pause=0.2), []
    while not passes or not (passes[-1]["unit.last"] and passes[-1]["closes_unit"]):
        passes.append(bench.run(sink.receive()))
    return passes


def pixels_of(one):
    """A unit's segments follow each other in raster order within its strip."""
    start, stop, size = one["unit.strip.start"], one["unit.strip.stop"], CONFIG.segment_lanes
    y, x = one["unit.start.y"], one["unit.start.x"]
    for _ in range(one["unit.segments"]):
        yield from ((y, column) for column in range(x, min(x + size, stop)))
        y, x = (y, x + size) if x + size < stop else (y + 1, start)


@pytest.mark.parametrize("unicast", [False, True])
@pytest.mark.parametrize(("shape", "strip"), [((22, 3, 20), 64), ((3, 1, 41), 16), ((16, 5, 1), 8)])
def test_every_output_once(open_bench, configure, shape, strip, unicast):
    bench, outputs = open_bench(lambda: Sequencer(CONFIG)), []
    for one in list_passes(bench, configure, shape, strip=strip, unicast=unicast):
        pixels, channel = list(pixels_of(one)), one["channel"]
        assert len(pixels) == one["unit.pixels"] == one["unit.occupied"].bit_count()
        for core in range(CONFIG.cores):
            if block := one[f"blocks.{core}"]:
                count = min(block - one["offset"], 1 if unicast else 2)
                outputs += [(core, channel + n, pixel) for n in range(count) for pixel in pixels]
                channel += block
    assert sorted(outputs) == sorted(
        (core, channel, pixel)
        for core, block in deal(shape[0], CONFIG.cores, 4)
        for channel in block
        for pixel in itertools.product(*map(range, shape[1:]))
    )


def test_each_pass_seeks_its_block(open_bench, configure):
    """Two groups of two tiles of two rounds. The first round has two passes."""
    passes = list_passes(open_bench(lambda: Sequencer(CONFIG)), configure, (17, 4, 8), groups=2)
    tile = [Seek.SAME_BLOCK, Seek.NEXT_BLOCK]
    expected = 2 * [Seek.NEXT_GROUP, *tile, Seek.SAME_GROUP, *tile]
    assert [Seek(one["unit.seek"]) for one in passes] == expected
    assert [one["unit.revisits_group"] for one in passes] == 2 * [1, 1, 1, 0, 0, 0]
    assert [one["unit.complete_rows"] for one in passes] == 2 * [0, 0, 2, 2, 2, 4]
