import os
import stat

import pytest

from anesim.hdl.errors import InputError
from anesim.toolchain.formats.files import check_writable, read_file, replacing


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with replacing(pipe) as file:
        file.write(b"data")
    assert os.read(reader, 8) == b"data"
    os.close(reader)
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    (path := tmp_path / "big").write_bytes(bytes(1 + (1 << 20)))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_file(path, 1 << 20)


def test_a_log_behind_a_descriptor_keeps_its_contents(tmp_path):
    (path := tmp_path / "log").write_bytes(b"old ")
    with path.open("ab") as log, replacing(f"/dev/fd/{log.fileno()}") as file:
        file.write(b"new")
    assert path.read_bytes() == b"old new"


@pytest.mark.parametrize("mode", [0o600, 0o755])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(tmp_path, mode):
    (path := tmp_path / "out").touch()
    path.chmod(mode)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize(
    ("name", "message"),
    [("loop", "Too many levels"), ("loop/out", "Too many levels"), ("far", "does not exist")],
)
def test_a_link_that_leads_nowhere_is_no_destination(tmp_path, name, message):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "far").symlink_to("absent/out")
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / name)


def test_two_writers_in_one_folder_keep_their_own_files(tmp_path):
    with replacing(tmp_path / "a") as first, replacing(tmp_path / "b") as second:
        first.write(b"first")
        second.write(b"second")
    contents = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert contents == {"a": b"first", "b": b"second"}
