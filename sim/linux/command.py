"""Runs a command that finds the device."""

import os
import warnings
from collections.abc import Sequence

from .device import Device
from .library import preload_library
from .processes import ProcessTree
from .server import Server, private_path

__all__ = ["run_command"]

_POLL_SECONDS = 0.02  # how soon the end of the command is noticed


def run_command(arguments: Sequence[str], device: Device) -> int:
    """Serves the command and its descendants until it ends, and returns its exit status."""
    # LD_PRELOAD cannot hold a path with a space or a colon, as the cache's may be.
    with preload_library().open("rb") as library, Server(device) as server:
        environment = os.environ | {
            "ANESIM_DEVICE": server.address,
            "LD_PRELOAD": _ahead_of("LD_PRELOAD", private_path(library.fileno())),
            # AddressSanitizer otherwise refuses to start behind a preloaded library.
            "ASAN_OPTIONS": _ahead_of("ASAN_OPTIONS", "verify_asan_link_order=0"),
        }
        with ProcessTree(arguments, environment) as processes:
            while processes.running():
                server.serve(_POLL_SECONDS, processes.running)
            if left := processes.remaining():
                listed = ", ".join(map(str, sorted(left)))
                warnings.warn(f"killing what the command left running: {listed}", stacklevel=2)
            return processes.status


def _ahead_of(variable: str, item: str) -> str:
    return ":".join(filter(None, [item, os.environ.get(variable)]))
