"""Random valid jobs, and their comparison between the RTL and the reference model.

`draw_job` takes a `random.Random`: a seeded one, or Hypothesis's, which shrinks a failure.
"""

from ...hdl.config import Config
from .compare import Difference, compare
from .features import features, summary
from .job import RandomJob, draw_job

__all__ = ["SMALL_CHIP", "Difference", "RandomJob", "compare", "draw_job", "features", "summary"]

# Small memories make a stream longer than KMem, or a tensor larger than L2, cheap.
SMALL_CHIP = Config(cores=4, kmem_bytes=1 << 10, l2_bytes=16 << 10, l2_to_kmem=True)
