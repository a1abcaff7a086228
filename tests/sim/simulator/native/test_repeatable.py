"""A checkpoint copies the model's memory, so it suits a later build only if the C is the same."""

import hashlib

import pytest

from anesim.hdl.config import Config
from anesim.sim.simulator.native import translate
from anesim.sim.system.top import System


@pytest.mark.slow
def test_every_translation_of_the_chip_gives_the_same_c():
    sources = (translate(System(Config())).source for _ in range(2))
    first, second = (hashlib.sha256(source.encode()).hexdigest() for source in sources)
    assert first == second
