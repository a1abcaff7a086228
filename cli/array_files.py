"""The arrays of the command line: `-i` reads files and numbers, and `-o` writes an `.npz`."""

import os
import pickle
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..hdl.errors import InputError
from ..toolchain.formats.files import naming, replacing
from .pictures import SIGNATURES, read_picture

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["check_saveable", "input_paths", "read_inputs", "save_arrays"]

_MAX_ARCHIVE_BYTES = 4 << 30  # unpacked
_MAX_NAME_BYTES = 0xFFFF - len(".npy")  # a zip file's limit
_DAMAGED = (
    *(ValueError, TypeError, OverflowError, MemoryError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
)


def _readings(text: str) -> list[tuple[str | None, str]]:
    """Each way to read `[NAME=]FILE`, as both a name and a path may hold a `=`."""
    cuts = (match.start() for match in re.finditer("=", text))
    return [(None, text), *((text[:cut], os.path.expanduser(text[cut + 1 :])) for cut in cuts)]


def input_paths(texts: Sequence[str]) -> list[Path]:
    """The files that these arguments of `-i` may mean."""
    return [Path(path) for text in texts for _, path in _readings(text)]


def read_inputs(
    texts: Sequence[str],
    names: Sequence[str],
    optional: Collection[str] = (),
    picture: Callable[[str, "Image"], np.ndarray] = lambda _, image: np.asarray(image),
) -> dict[str, np.ndarray]:
    """Named arrays go to their inputs, and the others to those of `names` that are left.

    `picture` makes an array of a picture, for the input that it goes to.
    """
    accepted, known = {*names, *optional}, ", ".join(map(repr, names)) or "none"
    arrays, unnamed = {}, []
    for name, array in (pair for text in texts for pair in _read_argument(text, accepted)):
        if name is None:
            unnamed.append(array)
        elif name not in accepted:
            raise InputError(f"there is no input {name!r}; the program has {known}")
        elif name in arrays:
            raise InputError(f"input {name!r} is given twice")
        else:
            arrays[name] = array
    left = [name for name in names if name not in arrays]
    if len(unnamed) > len(left):
        count = len(arrays) + len(unnamed)
        raise InputError(f"{count} inputs given, but the program has {len(names)}: {known}")
    arrays |= dict(zip(left, unnamed, strict=False))
    return {
        n: each if isinstance(each, np.ndarray) else picture(n, each) for n, each in arrays.items()
    }


def _read_argument(
    text: str, names: Collection[str]
) -> list[tuple[str | None, "np.ndarray | Image"]]:
    def likelihood(reading: tuple[str | None, str]) -> tuple[bool, ...]:
        name, path = reading
        found = os.path.exists(path)
        return found and name in (None, *names), name in names, found, name is not None

    name, path = max(_readings(text), key=likelihood)
    if not os.path.exists(path) and (number := _number(path)) is not None:
        return [(name, np.array(number))]
    with naming(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("not a regular file")
        with open(path, "rb") as file:
            start = file.read(2)
        if start.startswith(pickle.PROTO):
            raise InputError("holds pickled objects, which anesim never loads")
        if start in SIGNATURES:
            return [(name, read_picture(path))]
        if start != b"PK":
            with _blaming("an .npy"):  # mapped, so that a header may claim any size at no cost
                return [(name, np.asarray(np.lib.format.open_memmap(path, mode="r")))]
        arrays = _read_archive(path)
        if name is None:  # numpy.savez calls its unnamed arrays arr_0, arr_1, ...
            unnamed = {f"arr_{index}" for index in range(len(arrays))}.difference(names)
            return [(None if key in unnamed else key, array) for key, array in arrays.items()]
        if name not in arrays and len(arrays) > 1:
            raise InputError(f"holds {len(arrays)} arrays, and none is called {name!r}")
        return [(name, arrays[name] if name in arrays else arrays.popitem()[1])]


def _number(text: str) -> bool | int | float | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return None


def _read_archive(path: str) -> dict[str, np.ndarray]:
    arrays = {}
    with _blaming("an .npz"), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_ARCHIVE_BYTES:
            raise InputError(f"its arrays pass the limit of {_MAX_ARCHIVE_BYTES >> 30} GiB")
        for member in archive.namelist():
            with archive.open(member) as file:
                arrays[member.removesuffix(".npy")] = np.lib.format.read_array(file)
    if not arrays:
        raise InputError("holds no array")
    return arrays


@contextmanager
def _blaming(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGED as error:
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            raise InputError("holds pickled objects, which anesim never loads") from None
        raise InputError(f"truncated, or not {kind} file") from None


def check_saveable(names: Collection[str]) -> None:
    """Refuses a name that would not come back from an `.npz` as it went in."""
    for name in names:
        if "\0" in name or len(name.encode()) > _MAX_NAME_BYTES:
            reason = f"a name there has no NUL, and at most {_MAX_NAME_BYTES:,} bytes"
        elif f"{name}.npy" in names:
            reason = "NumPy would return it for the one whose name adds .npy"
        else:
            continue
        shown = repr(name[:40]) + "..." * (len(name) > 40)
        raise InputError(f"an .npz cannot hold the output {shown}: {reason}")


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Like `numpy.savez`, but for names such as "file" too, and with no suffix added."""
    check_saveable(arrays)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
