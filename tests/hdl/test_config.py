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
