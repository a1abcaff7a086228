import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from anesim.hdl.errors import InputError
from anesim.sim.engines import cache
from anesim.sim.engines.cache import cached, edited_since_start, source_digest


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("ANESIM_CACHE", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


def write(folder):
    (folder / "product").write_text("whole")


def test_concurrent_builders_build_once():
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.05)  # so that the others arrive meanwhile
        write(folder)

    with ThreadPoolExecutor(4) as pool:
        products = pool.map(lambda _: (cached(["key"], build) / "product").read_text(), range(4))
        assert list(products) == ["whole"] * 4
    assert len(builds) == 1


def test_keys_are_not_confused_by_where_their_parts_end():
    assert cached(["ab", "c"], write) != cached(["a", "bc"], write)


def test_a_killed_build_is_done_again_and_cleared_away(root):
    script = """
import os
from anesim.sim.engines.cache import cached
cached(["key"], lambda folder: ((folder / "product").write_text("half"), os._exit(9)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert list(root.glob("*.partial*"))
    assert (cached(["key"], write) / "product").read_text() == "whole"
    assert not list(root.glob("*.partial*"))


def test_only_the_least_recently_used_builds_are_evicted(root, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BUILDS", 2)
    foreign = root / ("0" * 32)
    foreign.mkdir(parents=True)
    old, reused = cached(["old"], write), cached(["reused"], write)
    for age, folder in enumerate([foreign, reused, old]):
        os.utime(folder, (age, age))
    cached(["reused"], write)
    new = cached(["new"], write)
    assert [folder.exists() for folder in (foreign, old, reused, new)] == [True, False, True, True]


def test_an_unusable_folder_is_named(root):
    root.write_text("a file")
    with pytest.raises(InputError, match=r"cannot use .*a cache as ANESIM_CACHE"):
        cached(["key"], write)


def test_the_digest_follows_contents_and_not_location(tmp_path):
    for folder in "one", "two":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "lane.py").write_text("a")
        os.utime(tmp_path / folder / "lane.py", (0, 0))
    assert source_digest(tmp_path / "one") == source_digest(tmp_path / "two")
    (tmp_path / "two" / "lane.py").write_text("b")
    assert source_digest(tmp_path / "one") != source_digest(tmp_path / "two")
    assert edited_since_start(tmp_path / "two") and not edited_since_start(tmp_path / "one")
