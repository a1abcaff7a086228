"""MIL's operations as ONNX nodes, for the host.

Some have no form on the chip. The others come here only if a shape or a setting depends on the
data, or within a loop whose number of turns does.
"""

from . import arithmetic, movement, recurrent, sampling, sorting  # noqa: F401
from .control import branch, loop
from .graph import ON_HOST, Graph, Shape
from .sorting import suppressed

__all__ = ["ON_HOST", "Graph", "Shape", "branch", "loop", "suppressed"]
