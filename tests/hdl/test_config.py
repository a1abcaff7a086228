from dataclasses import replace

import pytest

from anesim.hdl.config import PROFILES, Config
from anesim.hdl.errors import InputError


def test_the_default_is_the_m1():
    config = Config()
    assert (config.cores, config.lanes, config.accumulators) == (16, 128, 8)
    assert (config.kmem_bytes, config.l2_bytes) == (64 << 10, 2 << 20)
    assert 2 * config.cores * config.lanes * config.clock_ghz == pytest.approx(11_000, rel=1e-3)
    assert PROFILES["m1"] == config


def test_profiles_share_one_build():
    assert PROFILES["article"].structure() == Config().structure() != Config(lanes=8).structure()


def test_settings_are_parsed_by_type():
    config = Config().with_settings(["lanes=0x20", " memory_gbps = 1e2", "overlap_reads=True"])
    assert config == Config(lanes=32, memory_gbps=100.0, overlap_reads=True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lane=8", "unknown setting 'lane'"),
        ("lanes", "lanes must be a whole number, not ''"),
        ("lanes=8.0", "lanes must be a whole number, not '8.0'"),
        ("lanes=4", "lanes must be from 8 to 256, not 4"),
        ("lanes=24", "lanes must be a power of two, not 24"),
        ("sum_integer_bits=25", "sum_integer_bits must be from 16 to 24, not 25"),
        ("planar_elements=3", "planar_elements must be a power of two, not 3"),
        ("lane_stages=0", "lane_stages must be from 1 to 4, not 0"),
        ("memory_gbps=nan", "memory_gbps must be from 1 to 1000, not nan"),
        ("l2_to_kmem=2", "l2_to_kmem must be true or false, not '2'"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        Config().with_settings([setting])


def test_a_value_of_the_wrong_type_is_refused():
    with pytest.raises(InputError, match="lanes must be of type int, not '8'"):
        Config(lanes="8")


def test_a_width_follows_the_lanes_until_it_is_chosen():
    narrow = replace(Config(planar_elements=8), lanes=32)
    assert (narrow.bus_elements, narrow.planar_elements) == (4, 8)
    assert narrow.departures() == {"lanes": 32, "planar_elements": 8}
    assert replace(narrow, planar_elements=narrow.bus_elements, lanes=64).planar_elements == 4
    assert Config(planar_elements=Config().bus_elements).planar_elements == 32
    with pytest.raises(InputError, match="bus_elements must be at most the 8 lanes, not 16"):
        Config(lanes=8, bus_elements=16)
