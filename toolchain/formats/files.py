"""Reading within a size limit, and writing all or nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from ...hdl.errors import InputError

__all__ = ["check_writable", "identity", "naming", "read_file", "replacing"]


@contextmanager
def naming(path: str | PathLike[str]) -> Iterator[None]:
    """Put `path` in front of any complaint about its contents or about access to it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def read_file(path: str | PathLike[str], limit: int) -> bytes:
    size = os.stat(path).st_size
    if not os.path.isfile(path):
        raise InputError("not a regular file")
    if size > limit:
        raise InputError(f"{size} bytes is past the limit of {limit >> 20} MiB")
    if size == 0:
        raise InputError("the file is empty")
    return Path(path).read_bytes()


def identity(path: str | PathLike[str]) -> object:
    """Something that is equal for all the names and links of one file, present or to come."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_writable(path: str | PathLike[str]) -> None:
    """Refuse a hopeless destination now, rather than after a long run."""
    target = Path(path)
    with naming(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            target.stat()  # which objects to a loop of links, or to too long a name
        if target.is_dir():
            raise InputError("is a folder")
        if not target.exists():
            target = target.resolve()  # a link may lead to another folder
        if not target.parent.is_dir():
            raise InputError("its folder does not exist")
        if not os.access(target if target.exists() else target.parent, os.W_OK):
            raise InputError("cannot be written")


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete, and keeps its mode."""
    check_writable(path)
    with naming(path):
        # A pipe or a device stays one, and a file behind standard output keeps what it holds.
        shared = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
        if shared or (os.path.exists(path) and not os.path.isfile(path)):
            with open(path, "ab") as stream:
                yield stream
            return
        target = Path(path).resolve()
        draft = target.with_name(f".anesim-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)  # first, so that a secret is never readable
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
