"""The cost model: what a task will take on the RTL, worked out without running it.

It serves the scheduler's choices, the estimate and the progress bar. Its rules follow the loops of
`hdl/`, and tests hold it to the RTL. Nothing in it is fitted to silicon, and no run reports it.
"""

from .turns import Cost, cycles, job_costs
from .work import Work

__all__ = ["Cost", "Work", "cycles", "job_costs"]
