"""The `anesim` command's entry. It imports nothing slow before it has taken charge of signals."""

import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from .statuses import BAD_INPUT, STOPPED

__all__ = ["main"]

_RETRY_SECONDS = 0.05


class _Terminated(KeyboardInterrupt):
    """Unlike Ctrl-C, which asks for the waveform so far, it leaves an older file as it is."""


class _Interruption:
    """Turns a request to stop into `KeyboardInterrupt`, so that drafts and workers are cleared.

    It notes the signal, since Python may drop its exception, or a library turn it into another.
    """

    def __init__(self) -> None:
        self.number: int | None = None
        self._report_others = sys.unraisablehook

    def handle(self, number: int, frame: object) -> None:
        self.number = self.number or number
        raise KeyboardInterrupt if self.number == signal.SIGINT else _Terminated

    def unraisable(self, event: "sys.UnraisableHookArgs") -> None:
        """The signal struck in a finaliser, which cannot pass it on. It is raised again outside."""
        if not self.number:
            self._report_others(event)
        elif issubclass(event.exc_type, KeyboardInterrupt):
            signal.signal(signal.SIGALRM, self.handle)
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)


def _stopping_signals() -> list[signal.Signals]:
    """What is ignored stays so: Ctrl-C in a background job, and a hang-up under nohup."""
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    return [
        n for n in numbers if signal.getsignal(n) in (signal.default_int_handler, signal.SIG_DFL)
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. Without arguments, it is the whole process."""
    if sys.platform == "win32":
        print("anesim: error: it needs Linux or macOS; on Windows, use WSL", file=sys.stderr)
        return BAD_INPUT
    interruption = _Interruption()
    handled = _stopping_signals() if arguments is None else []
    try:
        try:
            for number in handled:
                signal.signal(number, interruption.handle)
                sys.unraisablehook = interruption.unraisable
            from .commands import run

            return run(arguments, lambda: interruption.number is not None)
        finally:
            while handled:
                with suppress(KeyboardInterrupt):  # from here on there is nothing left to stop
                    signal.signal(handled[-1], signal.SIG_IGN)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    handled.pop()
    except BaseException as error:
        if not (interruption.number or isinstance(error, KeyboardInterrupt)):
            raise
        # Amaranth would complain of each part of a half-built design.
        warnings.filterwarnings("ignore", ".* created but never used")
        print("anesim: error: interrupted", file=sys.stderr)
        return STOPPED + (interruption.number or signal.SIGINT)
