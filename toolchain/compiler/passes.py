"""Runs the passes in their order."""

from collections.abc import Collection, Mapping

from ...hdl.config import Config
from ..formats.program import Program
from ..network import Network, Refusal, Value
from .allocate import allocate
from .draft import Places
from .emit import emit
from .fuse import fuse
from .layouts import choose_layouts
from .lower import lower
from .partition import partition
from .ports import bind
from .recognize import recognize
from .simplify import simplify
from .tile import tile
from .views import Buffer

__all__ = ["Compilation"]


class Compilation:
    """A network, lowered as far as its `blockers` allow.

    `values` maps each of its results to the one that stands for it in the lowered `network`.
    """

    def __init__(self, network: Network, config: Config, *, tiled: bool = True) -> None:
        self.values = {node.output: node.output for node in network.nodes}
        self.network = network
        self._advance(*recognize(self.network))
        self._plan, for_chip, new = partition(self.network)
        self._advance(for_chip, new)
        self._advance(*simplify(self.network))
        self._advance(*fuse(self.network))
        if tiled:
            self._advance(*tile(self.network, config))
        self.schedule = lower(self.network, choose_layouts(self.network), config)
        self.blockers = self.network.blockers
        self.notes = list(dict.fromkeys(self.network.notes))

    def finish(
        self, *, share: Program | None = None, observed: Collection[Buffer] = ()
    ) -> tuple[Program, Places]:
        if self.blockers:
            raise Refusal(self.blockers)
        binding = bind(self.schedule, len(share.kernel) if share else 0)
        allocation = allocate(self.schedule, binding.places, observed)
        program = emit(self.schedule, allocation, binding, self._plan, self.notes, share)
        return program, binding.places

    def _advance(self, network: Network, new: Mapping[Value, Value]) -> None:
        self.network = network
        self.values = {old: new[value] for old, value in self.values.items() if value in new}
