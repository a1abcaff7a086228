"""Runs the passes in their order."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ...hdl.config import Config
from ..formats.program import Program
from ..network import Network, Refusal, Value
from .allocate import allocate
from .chain import chain
from .channel_scales import scale_on_cores
from .copies import drop_copies
from .emit import emit
from .fuse import fuse
from .integers import Coded, hold_grids, use_codes
from .layouts import choose_layouts
from .lower import lower
from .ports import Binding, bind
from .regroup import regroup
from .schedule import Schedule
from .simplify import simplify
from .staging import stage_all
from .tile import tile
from .verify import verify_chains, verify_places, verify_staging, verify_tasks
from .views import Buffer

__all__ = ["Compilation"]


class Compilation:
    """The network of one job, lowered as far as its `blockers` allow.

    `values` maps each of its results to the one that stands for it in the lowered `network`. Of
    those that are `coded`, the job computes only the codes.
    """

    def __init__(self, network: Network, config: Config, *, tiled: bool = True) -> None:
        self.values = {node.output: node.output for node in network.nodes}
        self.network = network
        self.coded: Mapping[Value, Coded] = {}
        if quantised := hold_grids(self.network):
            self._advance(*quantised)
        self._advance(*simplify(self.network))
        self._advance(*fuse(self.network))
        self._advance(*scale_on_cores(self.network))
        self._advance(*regroup(self.network))
        if tiled:
            self._advance(*tile(self.network, config))
        if quantised:
            network, new, coded = use_codes(self.network)
            self._advance(network, new)
            computed = {node.output for node in network.nodes}
            self.coded = {value: codes for value, codes in coded.items() if value not in computed}
        self.schedule = lower(self.network, choose_layouts(self.network), config)
        self.blockers = self.network.blockers
        self.notes = list(dict.fromkeys(self.network.notes))

    def held(self, value: Value) -> Value:
        """What the job holds for one of the lowered network's results: that, or its codes."""
        return self.coded[value].codes if value in self.coded else value

    def complete(
        self, *, share: Program | None = None, observed: Collection[Buffer] = ()
    ) -> tuple[Schedule, Binding]:
        """The schedule with its places and tiles, which is all but the packing."""
        if self.blockers:
            raise Refusal(self.blockers)
        binding = bind(verify_tasks(self.schedule), len(share.kernel) if share else 0)
        schedule = verify_tasks(
            drop_copies(replace(self.schedule, places=binding.places), observed)
        )
        schedule = verify_chains(chain(schedule, observed))
        schedule = verify_places(allocate(schedule, observed))
        return verify_staging(stage_all(schedule)), binding

    def finish(
        self, *, share: Program | None = None, observed: Collection[Buffer] = ()
    ) -> tuple[Program, Schedule]:
        schedule, binding = self.complete(share=share, observed=observed)
        return emit(schedule, binding, self.notes, share), schedule

    def _advance(self, network: Network, new: Mapping[Value, Value]) -> None:
        self.network = network
        self.values = {old: new[value] for old, value in self.values.items() if value in new}
