import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from anesim.cli.array_files import read_inputs, save_arrays
from anesim.cli.loading import check_destinations
from anesim.hdl.errors import InputError

A, B = np.arange(3.0), np.ones((2, 2), int)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.npy", "lr=1.npy"):
        np.save(name, A)
    np.savez_compressed("named.npz", **{"a=b": B, "a": A})
    np.savez("unnamed.npz", A, B)
    np.savez("one.npz", anything=B)


@pytest.mark.parametrize(
    "texts",
    [
        ["named.npz"],
        ["unnamed.npz"],
        ["a=b=one.npz", "lr=1.npy"],
        ["a=lr=1.npy", "a=b=named.npz"],
    ],
)
def test_arrays_find_their_inputs(texts):
    np.testing.assert_equal(read_inputs(texts, ["a", "a=b"]), {"a": A, "a=b": B})


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["one.npz"], "there is no input 'anything'"),
        (["a.npy", "named.npz"], "3 inputs given"),
        (["a=a.npy", "named.npz"], "'a' is given twice"),
        (["a=unnamed.npz"], "holds 2 arrays, and none is called 'a'"),
        (["a=b=absent.npy"], "absent.npy: No such file"),
        (["short.npz"], "truncated, or not an .npz"),
        (["huge.npz"], "truncated, or not an .npz"),
        (["objects.npz"], "pickled"),
        (["loop"], "Too many levels of symbolic links"),
    ],
)
def test_refusals(texts, message):
    Path("short.npz").write_bytes(Path("named.npz").read_bytes()[:-30])
    with zipfile.ZipFile("huge.npz", "w") as archive:
        claim = Path("a.npy").read_bytes().replace(b"3,), }" + b" " * 12, b"3" * 13 + b",), }")
        archive.writestr("a.npy", claim)
    np.savez("objects.npz", a=A.astype(object))
    os.symlink("loop", "loop")
    with pytest.raises(InputError, match=message):
        read_inputs(texts, ["a", "a=b"])


def test_odd_names_come_back_from_an_archive():
    arrays = dict.fromkeys(["file", "../ü:0", "two\nlines", "/root/", "n" * 60_000], A)
    save_arrays(Path("y.npz"), arrays)
    with np.load("y.npz") as saved:
        np.testing.assert_equal(dict(saved), arrays)


@pytest.mark.parametrize("names", [["a\0b"], ["n" * 70_000], ["ü" * 40_000], ["y", "y.npy"]])
def test_a_name_that_an_archive_would_change_is_refused(names):
    with pytest.raises(InputError, match="cannot hold the output") as error:
        save_arrays(Path("y.npz"), dict.fromkeys(names, A))
    assert len(str(error.value)) < 200 and not Path("y.npz").exists()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_source_is_not_overwritten_under_another_name(link):
    link("a.npy", "alias")
    os.symlink("loop", "loop")
    with pytest.raises(InputError, match="would be overwritten"):
        check_destinations([Path("alias")], Path("loop"), [Path("a.npy")])
