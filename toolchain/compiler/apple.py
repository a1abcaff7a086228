"""The layers that Core ML is reported to keep off an M1's Neural Engine.

Apple publishes no rule. "Guide" is sbryngelson/ane-guide, one author's reverse engineering.
"""

from collections.abc import Collection, Iterator

from ...hdl.config import Config
from ..network import Network, Node, Origin, Value
from ..network import operators as op
from ..network.windows import Conv
from .sides import host_reasons, operands_of

__all__ = ["against_the_rules", "not_worth_a_job"]

_MAX_RANK, _MAX_SIDE, _MAX_CHANNELS = 5, 16_384, 65_536
_MAX_KERNEL_HEIGHT, _MAX_KERNEL_WIDTH = 29, 13

# By their names in ONNX and in Core ML, in lower case and without underscores.
_ABSENT = {
    "the engine has no sampler (guide, ch. 4)": (
        "affine affinegrid cropresize gridsample resample roialign"
    ),
    "the engine has no sine or cosine (guide, appendix A)": "cos sin",
    "the engine does not sort (guide, ch. 4)": "argsort topk",
    "recurrent layers leave the engine (coremltools issue 1780)": "gru lstm rnn",
    "logical operations do not compile (guide, ch. 4)": (
        "and not or xor logicaland logicalnot logicalor logicalxor"
    ),
    "it does not compile (guide, ch. 4)": (
        "bandpart mod nonzero onehot reduceprod scatter scatteralongaxis scatterelements scatternd "
        "trilu"
    ),
}
_TOO_SHORT = "reported: a few cheap layers between two on the host stay there (guide, ch. 5)"
_BY_OPERATOR = {name: why for why, names in _ABSENT.items() for name in names.split()}


def against_the_rules(network: Network) -> dict[Origin, str]:
    """The layers that break a reported limit, with the reasons."""
    reasons: dict[Origin, str] = {}
    for node in network.nodes:
        if why := next(_breaches(node, network.fp32_layers), None):
            reasons.setdefault(node.origins[0], f"reported: {why}")
    return reasons


def _breaches(node: Node, fp32_layers: Collection[str]) -> Iterator[str]:
    name, kind = node.origins[0]
    if name in fp32_layers:
        yield 'FP32 runs on the CPU and the GPU only (coremltools, "Typed execution")'
    if why := _BY_OPERATOR.get(kind.lower().replace("_", "")):
        yield why
    match node.operator, node.inputs:
        case Conv(sweeps), (image, weights) if "conv" in kind.lower():
            *depth, height, width = (1, *(sweep.taps for sweep in sweeps))
            if len(depth) > 1:
                yield "3-D convolutions do not compile (guide, ch. 4)"
            if width > _MAX_KERNEL_WIDTH or height > _MAX_KERNEL_HEIGHT:
                limit = f"{_MAX_KERNEL_HEIGHT} × {_MAX_KERNEL_WIDTH}"
                yield f"a kernel of {height} × {width} passes {limit} (guide, ch. 4 and 17)"
            if not weights.is_constant and image.shape[0] > 1:
                yield "weights that are computed at run time need a batch of 1 (guide, ch. 19)"
        case op.MatMul(), (_, weights) if (side := max(weights.shape[-2:])) > _MAX_SIDE:
            yield f"a matrix with a side of {side:,} passes {_MAX_SIDE:,} (guide, ch. 4 and 17)"
        case op.Gather(), (_, indices) if not indices.is_constant:
            yield "the engine has no gather or slice at run-time positions (guide, ch. 4)"
    # Our own expansions add axes, which the model's tensors do not have.
    if not node.operator.moves or kind.lower() in ("reshape", "transpose", "concat", "expand"):
        for value in (node.output, *operands_of(node)):
            yield from _oversize(value, is_own=value.node is None or value.name != name)


def _oversize(value: Value, is_own: bool) -> Iterator[str]:
    """`is_own` says that the model has this tensor, and not just our expansion of a layer."""
    channels, height, width = (1, 1, 1, *value.shape)[-3:]
    if value.rank > _MAX_RANK and is_own:
        yield f"a tensor of {value.rank} axes passes {_MAX_RANK} (guide, ch. 4)"
    if (side := max(height, width)) > _MAX_SIDE and is_own:
        yield f"a width or height of {side:,} passes {_MAX_SIDE:,} (guide, ch. 4 and 17)"
    if channels > _MAX_CHANNELS and is_own:
        yield f"{channels:,} channels pass {_MAX_CHANNELS:,} (guide, ch. 4 and 17)"


def not_worth_a_job(network: Network, config: Config) -> dict[Origin, str]:
    """Connected layers on the chip that lie between the host's, and are too cheap for a job.

    We take that to mean no product, and results that could be copied within one dispatch.
    """
    on_host, stretch = host_reasons(network), dict[Value, list[Node]]()
    reasons: dict[Origin, str] = {}
    for node in (node for node in network.nodes if node.output not in on_host):
        joined = {id(s): s for v in node.inputs if (s := stretch.get(v))}
        whole, *others = sorted(joined.values(), key=len, reverse=True) or [[]]
        added = [*(each for other in others for each in other), node]
        whole += added
        stretch |= {each.output: whole for each in added}
    results, dispatch_bytes = set(network.results()), config.dispatch_us * config.copy_gbps * 1e3
    for nodes in {id(nodes): nodes for nodes in stretch.values()}.values():
        enclosed = any(value in on_host for node in nodes for value in node.inputs)
        enclosed &= not any(node.output in results for node in nodes)
        cheap = not any(isinstance(node.operator, Conv | op.MatMul) for node in nodes)
        if enclosed and cheap and sum(2 * node.output.size for node in nodes) < dispatch_bytes:
            reasons |= {node.origins[0]: _TOO_SHORT for node in nodes}
    return reasons
