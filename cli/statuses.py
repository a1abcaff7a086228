"""The command's exit statuses. A signal that stops it gives 128 plus its number, as in a shell."""

__all__ = ["BAD_INPUT", "FAILED", "STOPPED"]

FAILED, BAD_INPUT, STOPPED = 1, 2, 128
