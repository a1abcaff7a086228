"""The `anesim` command's entry. It imports nothing slow before it has taken charge of Ctrl-C."""

import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

__all__ = ["main"]

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_RETRY_SECONDS = 0.05


class _Interruption:
    """Notes Ctrl-C, since Python may drop its exception, or a library turn it into another."""

    def __init__(self) -> None:
        self.happened = False
        self._report_others = sys.unraisablehook

    def handle(self, *_: object) -> None:
        self.happened = True
        raise KeyboardInterrupt

    def unraisable(self, event: "sys.UnraisableHookArgs") -> None:
        """Ctrl-C struck in a finaliser, which cannot pass it on. It is raised again outside."""
        if not self.happened:
            self._report_others(event)
        elif event.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, self.handle)
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. Without arguments, it is the whole process."""
    interruption = _Interruption()
    # A job in the background ignores Ctrl-C, and goes on doing so.
    in_charge = arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        try:
            if in_charge:
                signal.signal(signal.SIGINT, interruption.handle)
                sys.unraisablehook = interruption.unraisable
            from .commands import run

            return run(arguments, lambda: interruption.happened)
        finally:
            while in_charge and signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
                with suppress(KeyboardInterrupt):  # from here on there is nothing left to stop
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                    signal.setitimer(signal.ITIMER_REAL, 0)
    except BaseException as error:
        if not (interruption.happened or isinstance(error, KeyboardInterrupt)):
            raise
        # Amaranth would complain of each part of a half-built design.
        warnings.filterwarnings("ignore", ".* created but never used")
        print("anesim: error: interrupted", file=sys.stderr)
        return INTERRUPTED
