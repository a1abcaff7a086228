"""The command's process and its descendants, none of which may outlive the simulation."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from ...hdl.errors import InputError

__all__ = ["ProcessTree"]

_GRACE_SECONDS = 2.0  # for the processes that the command leaves running
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP)

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = ctypes.c_int, ctypes.c_ulong


class ProcessTree:
    """Runs a command until the end of a `with` block, which kills whatever is left of it.

    Meanwhile this process adopts the command's orphans, and passes on the signals that ask it to
    end. If it is killed outright, so is the command.
    """

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self._unrelated = _children()
        self._deadline: float | None = None
        with ExitStack() as undo:
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)
            undo.callback(_prctl, _PR_SET_CHILD_SUBREAPER, 0)
            undo.callback(self._kill_all)
            try:
                self._command = subprocess.Popen(
                    arguments,
                    env=environment,
                    close_fds=False,  # it inherits what we inherited, such as make's job server
                    preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
                )
            except OSError as error:
                raise InputError(f"cannot run {arguments[0]}: {error.strerror}") from None
            for number in _FORWARDED:
                undo.callback(signal.signal, number, signal.signal(number, self._forward))
            self._undo = undo.pop_all()

    def running(self) -> bool:
        """Whether the command runs, or has only just ended and left other processes running."""
        self._reap_orphans()
        if self._command.poll() is None:
            return True
        self._deadline = self._deadline or time.monotonic() + _GRACE_SECONDS
        return time.monotonic() < self._deadline and bool(self.remaining())

    def remaining(self) -> set[int]:
        return _children() - self._unrelated

    @property
    def status(self) -> int:
        """The command's exit status as a shell gives it: 128 plus the number of a fatal signal."""
        code = self._command.wait()
        return code if code >= 0 else 128 - code

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._command.kill()
        self._command.wait()
        self._undo.close()

    def _forward(self, number: int, frame: object) -> None:
        if not (number in _FROM_KEYBOARD and _in_foreground()):  # or it has had its own
            self._command.send_signal(number)

    def _reap_orphans(self) -> None:
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in (self._command.pid, *self._unrelated):
                    return
                os.waitpid(ended.si_pid, 0)

    def _kill_all(self) -> None:
        while orphans := self.remaining():  # as each dies, its own children become ours
            for process in orphans:
                try:
                    os.kill(process, signal.SIGKILL)
                    os.waitpid(process, 0)
                except PermissionError:  # it has become another user's
                    self._unrelated.add(process)


def _status_fields(process: str) -> list[bytes]:
    """A process's state, parent, group, session, terminal, foreground group and so on."""
    return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()


def _children() -> set[int]:
    found = set()
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has just ended
            if int(_status_fields(process)[1]) == os.getpid():
                found.add(int(process))
    return found


def _in_foreground() -> bool:
    _, _, group, _, _, foreground, *_ = _status_fields("self")
    return group == foreground
