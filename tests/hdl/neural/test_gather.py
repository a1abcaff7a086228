"""The gather asks for rows in the order in which the packer lays out the coefficients."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.core.commands import Term
from anesim.hdl.neural.gather import Gather
from anesim.testbench import Sink, Source
from anesim.toolchain.formats.kernel import pack_kernel

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CONFIG = Config(lanes=32)


def requests_of(bench, **unit):
    """Those of a task's only pass."""
    one = {f"unit.{name}": value for name, value in {"last": 1, **unit}.items()}
    bench.start(Source(bench, bench.dut.i).send(one | {"closes_unit": 1}), background=True)
    sink, requests = Sink(bench, bench.dut.o, pause=0.2), []
    while not requests or not requests[-1]["last"]:
        requests.append(bench.run(sink.receive()))
    return requests


@pytest.mark.parametrize(
    ("size", "stride"), [((3, 3), (1, 1)), ((3, 5), (2, 2)), ((1, 21), (1, 2))]
)
def test_taps_come_in_the_order_of_the_stream(open_bench, configure, size, stride):
    bench = open_bench(lambda: Gather(CONFIG))
    axes = {a: {"kernel": k, "stride2": s == 2} for a, k, s in zip("yx", size, stride, strict=True)}
    configure(bench, sweep=axes, convolution={"in_channels": 2, "has_kernel": 1})
    numbers = np.arange(1, 1 + 2 * np.prod(size), dtype=np.uint8).reshape(2, *size)

    stream = []
    for row in requests_of(bench, segments=1, **{"strip.stop": 1}):
        real, taps = row["tag.window.real_taps"], row["tag.window.taps"]
        stream += [numbers[row["channel"], row["y"], row["x"] + stride[1] * n] for n in range(real)]
        stream += [0] * (taps - real)
    packed = pack_kernel(numbers[None], stride=stride, cores=1).data
    assert bytes(stream).ljust(len(packed), b"\0") == packed


def test_scales_and_biases_come_first_and_neighbours_share_a_read(open_bench, configure):
    bench = open_bench(lambda: Gather(CONFIG))
    openers = {"core.post.per_channel": 1, "has_acc_bias": 1, "has_bias": 1}
    sweep = {"x": {"kernel": 3, "pad": 1}, "y": {"kernel": 1}}
    configure(bench, sweep=sweep, convolution={"in_channels": 1, "has_kernel": 1, **openers})
    rows = requests_of(bench, segments=2, **{"strip.stop": 20})
    assert [(Term(row["tag.window.term"]), row["count"]) for row in rows] == [
        (Term.SCALE, 0),
        (Term.ACC_BIAS, 0),
        (Term.BIAS, 0),
        (Term.TAP, 22),
    ]
    assert (rows[-1]["x"], rows[-1]["tag.pair"]) == (-1, 1)
