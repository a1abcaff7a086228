"""The NumPy model of the chip: values and event counts, no cycles.

It shares no arithmetic with the RTL and no layout code with the kernel packer, so that it can check
both. `run_job` runs descriptors; `fp16`, `mac`, `post`, `table` and `planar` hold the arithmetic.
"""

from .job import run_job
from .outcome import ReferenceFault, TaskCounters

__all__ = ["ReferenceFault", "TaskCounters", "run_job"]
