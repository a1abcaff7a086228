"""Apple's programs with random words damaged end in a result or a named fault."""

import pytest

from anesim.hdl.config import Config
from anesim.sim.system.engines import open_engine
from anesim.testbench import Mismatch, corruption
from anesim.toolchain.assembly.article import article_program

ARTICLE = [article_program([[1] * 8] * 3)]


@pytest.fixture
def engine():
    with open_engine("native", Config()) as opened:
        yield opened


def test_no_job_hangs_strays_or_spoils_the_next(engine, corpus):
    endings = corruption.campaign(engine, corruption.small_programs(corpus), range(300))
    assert endings.total() == 300
    assert {"result", "BUS_ERROR", "BURST_OVERRUN", "OUTSIDE_L2", "SHORT_KERNEL"} < set(endings)


def test_a_byte_outside_the_buffers_is_noticed(engine):
    engine.memory.write(0x7000_0000, b"\1")
    with pytest.raises(Mismatch, match="outside its buffers"):
        corruption.campaign(engine, ARTICLE, [])


def test_a_stall_is_noticed(engine, monkeypatch):
    monkeypatch.setattr(corruption, "Config", lambda: Config(memory_latency=2000))
    monkeypatch.setattr(corruption, "LONGEST_STALL", 1000)
    with pytest.raises(Mismatch, match="has not moved"):
        corruption.campaign(engine, ARTICLE, [])
