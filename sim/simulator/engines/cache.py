"""The folder of finished builds, safe against concurrent, interrupted and damaged ones."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from ....hdl.errors import InputError

if TYPE_CHECKING:
    import filelock

__all__ = ["cached", "edited_since", "finished", "source_digest"]

MAX_BUILDS = 1000  # a chip takes about 25, with its units; the least recently used go first

_SEAL = "sha256"  # the file in each entry that vouches for its name and for all the others
_SOURCE_SUFFIXES = {".py", ".c", ".cpp", ".h"}


def cached(key: Iterable[str], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for a key. It runs only if no one has finished it before.

    A damaged entry is built again. Where another user's entry or a folder that cannot be written
    stands in the way, the user's own cache serves, or else a folder for temporary files.
    """
    name = _name(key)
    for root in _roots():
        entry = root / name
        if _is_sound(entry):
            return entry
        if _is_foreign(entry):
            continue
        try:
            root.mkdir(parents=True, exist_ok=True)
            lock = _lock(entry).acquire()
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                continue
            raise InputError(f"cannot use {root} as ANESIM_CACHE: {error.strerror}") from None
        with lock:
            if _is_sound(entry):
                return entry
            if os.access(root, os.W_OK) and _clear(entry):
                _fill(entry, build)
                return entry
    raise InputError(f"cannot write to {_roots()[0]}; set ANESIM_CACHE to a folder of your own")


def finished(key: Iterable[str]) -> Path | None:
    """The folder for a key, if it needs no building."""
    entry = _roots()[0] / _name(key)
    return entry if _is_sound(entry) else None


def source_digest(*paths: Path) -> str:
    """A hash of source files, and of those under folders, that is the same wherever they lie."""
    return _digest(_sources(paths))


def edited_since(moment: float, *paths: Path) -> bool:
    """It goes by each file's change time, since `mv` and `cp -p` keep an old modification time."""
    return any(file.stat().st_ctime > moment for file in _sources(paths))


def _sources(paths: Iterable[Path]) -> list[Path]:
    files = (file for path in paths for file in sorted(path.rglob("*")) or [path])
    return [file for file in files if file.suffix in _SOURCE_SUFFIXES and file.is_file()]


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file.name) + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _name(key: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(key)).encode()).hexdigest()[:32]


def _roots() -> list[Path]:
    own = platformdirs.user_cache_path("anesim")
    last = Path(tempfile.gettempdir(), f"anesim-{os.getuid()}")
    roots = [Path(root).absolute() for root in (os.environ.get("ANESIM_CACHE") or own, own)]
    # Anyone can make the last one ahead of us, and its owner could swap the builds in it.
    return roots if _is_foreign(last) else [*roots, last]


def _lock(entry: Path) -> "filelock.BaseFileLock":
    import filelock  # it is slow to import, and a start from the cache takes no lock

    return filelock.FileLock(entry.with_suffix(".lock"))


def _seal(name: str, folder: Path) -> bytes:
    files = sorted(file for file in folder.iterdir() if file.name != _SEAL)
    return f"{name} {_digest(files)}\n".encode()


def _is_foreign(entry: Path) -> bool:
    """A build is code that we run, so it must be the user's own or the administrator's."""
    return os.path.lexists(entry) and entry.lstat().st_uid not in (0, os.getuid())


def _is_sound(entry: Path) -> bool:
    try:
        if _is_foreign(entry) or (entry / _SEAL).read_bytes() != _seal(entry.name, entry):
            return False
    except OSError:
        return False
    with suppress(OSError):  # a cache that is only readable cannot note the use
        os.utime(entry)
    return True


def _clear(entry: Path) -> bool:
    """Removes what is left of earlier builds, and tells whether it could."""
    for leftover in entry, *entry.parent.glob(f"{entry.name}.partial*"):
        shutil.rmtree(leftover, ignore_errors=True)
        with suppress(OSError):
            leftover.unlink()
    return not any(map(os.path.lexists, (entry, entry.with_suffix(".partial"))))


def _fill(entry: Path, build: Callable[[Path], None]) -> None:
    scratch = entry.with_suffix(".partial")
    try:
        scratch.mkdir(0o755)
        build(scratch)
        (scratch / _SEAL).write_bytes(_seal(entry.name, scratch))
        scratch.rename(entry)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    with suppress(PermissionError):  # in a shared folder, some builds are other users' to remove
        _evict(entry.parent)


def _evict(root: Path) -> None:
    """Removes old builds, and nothing that the cache did not make."""
    with _lock(root / "evict"):
        entries = [
            each for each in root.glob("[0-9a-f]" * 32) if each.with_suffix(".lock").exists()
        ]
        for entry in sorted(entries, key=lambda each: each.lstat().st_mtime)[:-MAX_BUILDS]:
            shutil.rmtree(entry, ignore_errors=True)
            entry.with_suffix(".lock").unlink()
