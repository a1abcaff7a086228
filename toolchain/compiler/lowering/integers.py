"""The two operators that only a quantised network has."""

from ...assembly.tasks import NeuralTask
from ..integers import Blend, Narrow
from ..moves import Moves, Tensor
from ..views import View
from .registry import lower_operator

__all__: list[str] = []


@lower_operator.register
def _narrow(narrow: Narrow, s: Moves, x: Tensor) -> View:
    """Only the cores write integers."""
    view = s.view(x)
    source = s.solid(view, view.inner)
    result = View.dense(source.shape, source.inner, narrow.dtype)
    s.pointwise(NeuralTask(post_scale=narrow.scale), [source], result)
    return result


@lower_operator.register
def _blend(blend: Blend, s: Moves, a: Tensor, b: Tensor) -> View:
    return s.planar(a, b, **vars(blend))
