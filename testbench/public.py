"""The names that `anesim.testbench` offers."""

from ..sim import reference
from ..sim.simulator.engines import Trigger
from ..sim.simulator.engines.resumable import resumable
from ..sim.system.engines import open_engine
from .axi import AxiLiteManager, AxiMemory
from .axi_monitor import AxiMonitor
from .bench import Bench
from .coverage.bins import Covergroup
from .mismatch import Mismatch
from .scheduler import BenchTimeout
from .scoreboard import Scoreboard
from .stream import Monitor, Sink, Source
from .tables import make_table
from .trace import Trace
from .waits import Event, First

__all__ = [
    "AxiLiteManager",
    "AxiMemory",
    "AxiMonitor",
    "Bench",
    "BenchTimeout",
    "Covergroup",
    "Event",
    "First",
    "Mismatch",
    "Monitor",
    "Scoreboard",
    "Sink",
    "Source",
    "Trace",
    "Trigger",
    "make_table",
    "open_engine",
    "reference",
    "resumable",
]
