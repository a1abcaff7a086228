"""Says of each layer of the user's model where it runs, and why."""

from collections.abc import Mapping

from ..formats.host import NO_WORK, LayerPlace
from ..network import Network, Origin, Value

__all__ = ["layer_places"]


def layer_places(
    network: Network, canonical: Network, reasons: Mapping[Value, str]
) -> list[LayerPlace]:
    """The layers of `network` in order, given the host's `reasons` in its `canonical` form."""
    why: dict[Origin, str] = {}
    computing: set[Origin] = set()  # on the chip
    for node in canonical.nodes:
        for origin in node.origins:
            why[origin] = why.get(origin) or reasons.get(node.output, "")
        if node.output not in reasons and not node.operator.moves:
            computing.update(node.origins)
    reader: dict[Value, Origin] = {}
    for node in reversed(network.nodes):  # a layer that another has absorbed runs where that does
        absorber = reader.get(node.output)
        for origin in node.origins:
            why.setdefault(origin, why[absorber] if absorber and absorber not in computing else "")
        reader |= dict.fromkeys(node.inputs, node.origins[0])
    working = [origin for node in network.nodes for origin in reversed(node.origins)]
    if network.blockers:  # behind which a layer is known by its operator at most
        why = network.on_host | why
        listed = [*(origin for origin in network.layers if origin in why), *working]
    else:
        listed = [*network.layers, *working]
    idle_side = "host" if why and all(why.values()) and not computing else "chip"

    def place(origin: Origin) -> LayerPlace:
        if origin not in why:
            return LayerPlace(*origin, idle_side, NO_WORK)
        if why[origin] and origin in computing:
            return LayerPlace(*origin, "chip", f"the host does a part: {why[origin]}")
        return LayerPlace(*origin, "host" if why[origin] else "chip", why[origin])

    return [place(origin) for origin in dict.fromkeys(listed)]
