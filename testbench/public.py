"""The names that `anesim.testbench` offers."""

from ..sim import reference
from ..sim.system.engines import open_engine
from .axi import AxiLiteManager, AxiMemory, AxiMonitor
from .bench import Bench
from .mismatch import Mismatch
from .scheduler import BenchTimeout
from .scoreboard import Scoreboard
from .stream import Monitor, Sink, Source
from .tables import make_table
from .trace import Trace

__all__ = [
    "AxiLiteManager",
    "AxiMemory",
    "AxiMonitor",
    "Bench",
    "BenchTimeout",
    "Mismatch",
    "Monitor",
    "Scoreboard",
    "Sink",
    "Source",
    "Trace",
    "make_table",
    "open_engine",
    "reference",
]
