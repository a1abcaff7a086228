"""Apple's programs, of both corpora, on the whole chip."""

import os

import numpy as np
import pytest

from anesim.hdl.config import PROFILES, Config
from anesim.hdl.errors import InputError
from anesim.sim import Driver, Model
from anesim.sim.simulator.engines import available_engines
from anesim.sim.system.engines import open_engine
from anesim.testbench.events import event_counts

# Some cases patch a program so that it no longer fits its tensors.
pytestmark = pytest.mark.filterwarnings("ignore:(input|output) .* spans")
needs_verilator = pytest.mark.skipif(
    "verilator" not in available_engines(), reason="Verilator 5 is not installed"
)
# Amaranth's simulator is too slow to take the small cases of every mode on each commit.
EVERY_CASE = bool(os.environ.get("ANESIM_EVERY_CASE"))


def run(case, engine, config=None):
    with Model(case.program, engine=engine, config=config) as model:
        return model.run(case.inputs())


def check(case, engine, config=None):
    """The case's own expectation holds, and every byte of every buffer is the reference's."""
    got, expected = run(case, engine, config), run(case, "reference", config)
    assert case.misses(got.buffers) == []
    for bar, buffer in expected.buffers.items():
        np.testing.assert_array_equal(got.buffers[bar], buffer, err_msg=f"BAR {bar}")
    counted, wanted = (event_counts(case.program, r.report.tasks) for r in (got, expected))
    assert counted == wanted
    return got.report


@pytest.mark.cases(slow=lambda case: case.size == "large")
def test_native(case):
    check(case, "native")


@pytest.mark.slow
@pytest.mark.cases(where=lambda case: EVERY_CASE or case.size == "small")
def test_the_fpga_chip_runs_whatever_fits_its_l2(case):
    config = PROFILES["fpga"]
    try:
        run(case, "reference", config)
    except InputError:
        with pytest.raises(InputError, match="needs more L2"):
            run(case, "native", config)
    else:
        check(case, "native", config)


@pytest.mark.slow
@needs_verilator
@pytest.mark.cases(where=lambda case: case.size != "large")
def test_verilator_takes_the_cycles_of_native(case):
    assert check(case, "verilator").tasks == run(case, "native").report.tasks


@pytest.fixture(scope="module")
def narrow_chips():
    """Shared by the cases, as Amaranth's simulator takes longer to start than to run one."""
    config = Config(lanes=8)
    with open_engine("amaranth", config) as slow, open_engine("verilator", config) as fast:
        yield Driver(slow, config), Driver(fast, config)


@pytest.mark.slow
@needs_verilator
@pytest.mark.cases(where=lambda case: case.size == "small" and (EVERY_CASE or not case.needs))
def test_amaranth_takes_the_cycles_of_verilator(case, narrow_chips):
    expected, counters = run(case, "reference").buffers, []
    for driver in narrow_chips:
        loaded = driver.load(case.program, case.inputs())
        counters.append(driver.wait(loaded.submit()).tasks)
        assert case.misses({bar: loaded.read(bar) for bar in expected}) == []
        assert all(np.array_equal(loaded.read(bar), expected[bar]) for bar in expected)
        loaded.free()
    assert counters[0] == counters[1]


@pytest.mark.slow
@needs_verilator
def test_amaranth_runs_the_articles_descriptor_at_full_width(corpus):
    case = corpus.cases["article_conv_distinct"]
    assert check(case, "amaranth").tasks == run(case, "verilator").report.tasks
