"""The two operators that only a quantised network has."""

from ...assembly.tasks import NeuralTask
from ...formats.kernel import Kernel, table_kernel
from ..activations import RELU
from ..integers import Blend, Recode
from ..moves import Moves, Tensor
from ..views import View
from .registry import lower_operator

__all__: list[str] = []


@lower_operator.register
def _recode(recode: Recode, s: Moves, x: Tensor) -> View:
    """Only the cores write integers."""
    view = s.view(x)
    source = s.solid(view, view.inner)
    result = View.dense(source.shape, source.inner, recode.dtype)
    table, gain = recode.activation or (None, 1.0)
    operation = NeuralTask(
        kernel=table_kernel(table) if table else Kernel(),
        accumulator_bias=-recode.offset,
        post_scale=recode.scale * gain,
        relu=recode.activation == RELU,
    )
    s.pointwise(operation, [source], result)
    return result


@lower_operator.register
def _blend(blend: Blend, s: Moves, a: Tensor, b: Tensor) -> View:
    return s.planar(a, b, **vars(blend))
