"""Holds the RTL to the reference and each layer to FP32, finds causes, and tries remedies."""

from ...hdl.config import Config
from ...toolchain.compiler import compile_network
from ...toolchain.frontends import Arrays, ModelSource, Shapes
from ...toolchain.network import Network
from ..compiled import Compiled
from ..model import Model
from .comparison import LayerCheck
from .diagnosis import Finding
from .examination import Check

__all__ = ["Check", "Finding", "LayerCheck", "check_model"]


def check_model(
    model: ModelSource | Network,
    inputs: Arrays,
    *,
    shapes: Shapes | None = None,
    engine: str = "auto",
    config: Config | None = None,
) -> Check:
    """The check of one run of `model` on `engine`."""
    source = Compiled(compile_network(model, config), model) if type(model) is Network else model
    with Model(source, engine, config, shapes=shapes) as chip:
        check = chip.run(inputs, check=True).report.judgement.check
    assert check
    return check
