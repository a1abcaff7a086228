"""Running the chip. `Model` is the way in, and `Session` for models with a state."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .device.driver import Driver
    from .errors import JobError, JobFault, JobTimeout
    from .model import Model, Run
    from .report import Report
    from .session import Session

__all__ = ["Driver", "JobError", "JobFault", "JobTimeout", "Model", "Report", "Run", "Session"]

_HOMES = dict.fromkeys(__all__, "errors")
_HOMES |= {"Driver": "device.driver", "Model": "model", "Run": "model", "Report": "report"}
_HOMES |= {"Session": "session"}


def __getattr__(name: str) -> Any:
    """Imports on demand, so that the bench of one block need not load the toolchain."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
