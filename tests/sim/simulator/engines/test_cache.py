import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from anesim import hdl
from anesim.hdl.errors import InputError
from anesim.sim.simulator.engines import cache
from anesim.sim.simulator.engines.cache import cached, edited_since, source_digest
from anesim.sim.system import engines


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
from anesim.sim.simulator.engines.cache import cached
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


def test_a_file_that_is_restored_with_its_old_time_counts_as_edited(tmp_path):
    (lane := tmp_path / "lane.py").write_text("a")
    os.utime(lane, (0, 0))
    moment = lane.stat().st_ctime
    assert edited_since(moment - 1, tmp_path) and not edited_since(moment, tmp_path)


def test_the_chip_has_no_key_once_its_source_may_differ_from_what_is_imported(monkeypatch):
    monkeypatch.setattr(hdl, "IMPORTED_AT", time.time())
    assert engines._keyed(hdl.Config())[1]
    monkeypatch.setattr(hdl, "IMPORTED_AT", 0)
    assert engines._keyed(hdl.Config())[1] is None


def other_build(entry):
    shutil.rmtree(entry)
    shutil.copytree(cached(["another key"], write), entry)


DAMAGE = {
    "truncated": lambda entry: (entry / "product").write_text("who"),
    "altered": lambda entry: (entry / "product").write_text("whale"),
    "missing": lambda entry: (entry / "product").unlink(),
    "unsealed": lambda entry: (entry / "sha256").unlink(),
    "a file": lambda entry: (shutil.rmtree(entry), entry.write_text("")),
    "a broken link": lambda entry: (shutil.rmtree(entry), entry.symlink_to("nowhere")),
    "another build": other_build,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(damage):
    def write_own(folder):
        (folder / "product").write_text("own")

    DAMAGE[damage](entry := cached(["key"], write_own))
    assert cached(["key"], write_own) == entry
    assert (entry / "product").read_text() == "own"
    assert cached(["key"], pytest.fail) == entry


def test_another_users_entry_is_passed_over(root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    theirs = cached(["key"], write)
    if os.getuid() == 0:
        os.chown(theirs, 12345, 12345)
    else:
        monkeypatch.setattr(cache, "_is_foreign", lambda entry: entry == theirs)
    assert cached(["key"], write).parent == tmp_path / "home" / "anesim"
    assert (theirs / "product").read_text() == "whole"


def test_a_temporary_folder_that_another_user_made_is_not_used(root, tmp_path, monkeypatch):
    theirs = tmp_path / f"anesim-{os.getuid()}"
    theirs.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(cache.tempfile, "gettempdir", lambda: str(tmp_path))
    monkeypatch.setattr(cache, "_is_foreign", lambda path: path.parent != theirs)
    with pytest.raises(InputError, match="set ANESIM_CACHE to a folder of your own"):
        cached(["key"], write)
    assert not any(theirs.iterdir())


def test_a_read_only_cache_serves_what_it_has_and_the_rest_goes_home(root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    entry, opened = cached(["key"], write), os.open

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    def read_only(path, flags, *more, **options):
        writes = flags & os.O_CREAT and root in Path(path).parents
        return (refuse if writes else opened)(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", read_only)
    monkeypatch.setattr(os, "utime", refuse)
    assert cached(["key"], pytest.fail) == entry
    assert cached(["new"], write).parent == tmp_path / "home" / "anesim"
