"""The one error type for bad input, shared by every layer."""

__all__ = ["InputError"]


class InputError(ValueError):
    """A file, array or setting that anesim refuses. The message is one line and names the cause."""
