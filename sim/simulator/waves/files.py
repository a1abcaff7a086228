"""Waveform files in either format. An older file is lost only to a finished one."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import IO, Self
from weakref import WeakSet

from ....hdl.errors import InputError
from ....toolchain.formats.files import check_writable, naming, replacing

__all__ = ["WaveFile", "read_waveform"]

_UNFINISHED: "WeakSet[WaveFile]" = WeakSet()


class WaveFile:
    """Holds text back until `commit`, so that Ctrl-C cannot leave half of a cycle in the file.

    Leaving its `with` block finishes it, unless it is `abandoned`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_fst = _is_fst(path, "vcd2fst")
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)
        self._open = ExitStack()
        self._file: IO[bytes] | None = None
        self._staged: list[str] = []
        self.write = self._staged.append
        self.size = 0
        self._failed = False
        _UNFINISHED.add(self)

    @property
    def abandoned(self) -> bool:
        """Whoever presses Ctrl-C, or sees a failure, wants the cycles so far. Nobody else does."""
        error = sys.exception()
        if type(error) is KeyboardInterrupt or isinstance(error, InputError):
            return self._failed or not self.size
        return self._failed or isinstance(error, KeyboardInterrupt | SystemExit)  # as for SIGTERM

    def commit(self) -> None:
        data = "".join(self._staged).encode()
        self._staged.clear()
        try:
            self._file = self._file or self._open.enter_context(self._draft())
            self.size += len(data)
            self._file.write(data)
        except OSError as error:
            raise self._failure(error) from None

    def flush(self) -> None:
        """pyvcd calls this, and only `commit` may decide."""

    def __enter__(self) -> Self:
        self._staged.clear()
        return self

    def __exit__(self, *exception: object) -> None:
        _UNFINISHED.discard(self)
        abandoned = self.abandoned or exception[0]
        try:
            with self._open:
                if abandoned:
                    raise _Abandoned
                if self._is_fst:
                    self._convert()
        except _Abandoned:
            pass
        except (InputError, OSError) as error:  # on a full disk, even closing a draft fails
            if not abandoned:
                raise self._failure(error) from None

    def _failure(self, error: InputError | OSError) -> InputError:
        self._failed = True
        if isinstance(error, InputError):  # `replacing` has named the file
            return error
        return InputError(f"{self.path}: {error.strerror}")

    def _draft(self) -> AbstractContextManager[IO[bytes]]:
        return tempfile.NamedTemporaryFile(suffix=".vcd") if self._is_fst else replacing(self.path)

    def _convert(self) -> None:
        assert self._file is not None
        with tempfile.TemporaryDirectory() as folder, replacing(self.path) as file:
            self._file.flush()
            draft = Path(folder, "draft.fst")
            _convert("vcd2fst", "-v", self._file.name, "-f", draft)
            _convert("fst2vcd", "-f", draft, "-o", os.devnull)  # vcd2fst overlooks a full disk
            with draft.open("rb") as source:
                shutil.copyfileobj(source, file)


class _Abandoned(Exception):
    """Makes `replacing` drop its draft."""


def read_waveform(path: Path, limit: int) -> str:
    """The text of a VCD file, or of an FST file as VCD, of at most `limit` bytes."""
    if any(file.path.resolve() == path.resolve() for file in _UNFINISHED):
        raise InputError("its engine is still open")
    with ExitStack() as stack:
        path.stat()
        if _is_fst(path, "fst2vcd"):
            text = Path(stack.enter_context(tempfile.TemporaryDirectory()), "waveform.vcd")
            _convert("fst2vcd", "-e", "-f", path.absolute(), "-o", text)  # -e keeps comments
            path = text
        if path.stat().st_size > limit:
            raise InputError(f"it is larger than {limit} bytes")
        return path.read_text(encoding="utf-8-sig")


def _is_fst(path: Path, converter: str) -> bool:
    if (is_fst := path.suffix.lower() == ".fst") and not shutil.which(converter):
        raise InputError(f"{path} needs GTKWave's {converter} on PATH")
    return is_fst


def _convert(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        reason = " ".join(result.stderr.split()) or f"exit status {result.returncode}"
        raise InputError(f"{command[0]} failed: {reason}")
