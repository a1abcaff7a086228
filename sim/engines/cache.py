"""The folder of finished builds, safe against concurrent and interrupted builders."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from ...hdl.errors import InputError

__all__ = ["cached", "edited_since_start", "source_digest"]

MAX_BUILDS = 400  # the least recently used go first

_SOURCE_SUFFIXES = {".py", ".c", ".cpp", ".h"}
_STARTED = time.time()


def cached(key: Iterable[str], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for a key. It runs only if no one has finished it before."""
    root = _root()
    entry = root / hashlib.sha256(repr(list(key)).encode()).hexdigest()[:32]
    if entry.is_dir():
        entry.touch()
        return entry

    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = entry.with_suffix(".lock").open("w")
    except OSError as error:
        raise InputError(f"cannot use {root} as ANESIM_CACHE: {error.strerror}") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.is_dir():
            for abandoned in root.glob(f"{entry.name}.partial*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            scratch = Path(tempfile.mkdtemp(dir=root, prefix=f"{entry.name}.partial"))
            try:
                build(scratch)
                scratch.rename(entry)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            _evict(root)
    return entry


def source_digest(*paths: Path) -> str:
    """A hash of source files, and of those under folders, that is the same wherever they lie."""
    digest = hashlib.sha256()
    for file in _sources(paths):
        digest.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def edited_since_start(*paths: Path) -> bool:
    """Whether the sources on disk may differ from those that this process imported."""
    return any(file.stat().st_mtime > _STARTED for file in _sources(paths))


def _sources(paths: Iterable[Path]) -> list[Path]:
    files = (file for path in paths for file in sorted(path.rglob("*")) or [path])
    return [file for file in files if file.suffix in _SOURCE_SUFFIXES and file.is_file()]


def _root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "anesim"
    return Path(os.environ.get("ANESIM_CACHE") or default).absolute()


def _evict(root: Path) -> None:
    """Removes old builds, and nothing that the cache did not make."""
    with (root / "evict.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = [
            each for each in root.glob("[0-9a-f]" * 32) if each.with_suffix(".lock").exists()
        ]
        for entry in sorted(entries, key=lambda each: each.stat().st_mtime)[:-MAX_BUILDS]:
            # Renamed first, so that an interruption cannot leave half of a build in its place.
            doomed = entry.rename(entry.with_suffix(f".partial{os.getpid()}"))
            shutil.rmtree(doomed, ignore_errors=True)
            entry.with_suffix(".lock").unlink()
