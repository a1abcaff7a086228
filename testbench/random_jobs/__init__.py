"""Random valid jobs, and their comparison between the RTL and the reference model.

`draw_job` takes a `random.Random`: a seeded one, or Hypothesis's, which shrinks a failure.
"""

from .chips import SMALL_CHIP, draw_chip
from .compare import Difference, compare
from .features import features, summary
from .job import RandomJob, draw_job

__all__ = [
    "SMALL_CHIP",
    "Difference",
    "RandomJob",
    "compare",
    "draw_chip",
    "draw_job",
    "features",
    "summary",
]
