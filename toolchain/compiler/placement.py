"""Places each layer on the chip or on the host, and compiles the chip's segments."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ..formats.host import PLACEMENTS, LayerPlace
from ..formats.program import Program
from ..formats.split import AnyProgram, SplitProgram
from ..network import Blocker, Builder, Network, Node, Origin, Refusal, Value
from ..network.folding import distinct
from ..network.foreign import MAX_HOST_ELEMENTS
from .apple import against_the_rules, not_worth_a_job
from .canonical import canonicalize
from .fused import Magnitude
from .partition import ChipSegment, Partition
from .passes import Compilation
from .sides import host_reasons, suits_host

__all__ = ["Placed", "layer_places"]


class Placed:
    """A network, placed and lowered as far as its `blockers` allow.

    A layer that a pass refuses goes to the host with that reason, and the passes start again. So
    the `blockers` are what the host cannot run either. There is one of the `compilations` for each
    job, and one of the `images`, which maps the network's values to that job's.
    """

    def __init__(
        self, network: Network, config: Config, placement: str = "chip", *, tiled: bool = True
    ) -> None:
        if placement not in PLACEMENTS:
            raise InputError(f"the placement is {' or '.join(PLACEMENTS)}, not {placement!r}")
        if placement == "apple":
            network = replace(network, on_host=against_the_rules(network) | network.on_host)
        # Behind a blocker, a layer may be known by its operator alone.
        read = {origin for node in network.nodes for origin in node.origins}
        unseen = network.on_host.items() if network.blockers else ()
        unread = [LayerPlace(*origin, "host", why) for origin, why in unseen if origin not in read]
        movable = {node.origins[0] for node in network.nodes}
        movable -= {node.origins[0] for node in network.nodes if not _can_fall(node)}
        while True:
            canonical, values = canonicalize(network)
            reasons = host_reasons(canonical)
            self._partition = Partition(canonical, reasons)
            chips = self._partition.chips
            self.compilations = [_compiled(chip, config, tiled) for chip in chips]
            found = [*canonical.blockers, *(b for each in self.compilations for b in each.blockers)]
            refused = {
                origin: blocker.why
                for blocker in reversed(found[len(network.blockers) :])
                if (origin := _origin(blocker, canonical)) in movable
                and origin not in network.on_host
            }
            if placement == "apple" and not refused:
                refused = not_worth_a_job(canonical, config)
                refused = {each: refused[each] for each in refused if each not in network.on_host}
            if not refused:
                break
            network = replace(network, on_host=refused | network.on_host)
        self.blockers = found
        self.on_host = network.on_host | canonical.on_host
        self.places = layer_places(network, canonical, reasons) + unread
        self._notes = canonical.notes
        self.images = [
            _composed(values, chip.values, compilation.values)
            for chip, compilation in zip(chips, self.compilations, strict=True)
        ]

    def program(self, share: Program | None = None) -> AnyProgram:
        """The program, or a `Refusal`. That of one job opens its kernel with that of `share`."""
        self.require()
        alone = len(self.compilations) == 1
        jobs = [each.finish(share=share if alone else None)[0] for each in self.compilations]
        return self.linked(jobs)

    def require(self) -> None:
        if self.blockers:
            raise Refusal(self.blockers)

    def linked(self, jobs: Sequence[Program]) -> AnyProgram:
        """The finished `compilations`, with the host's steps around them."""
        plan = self._partition.plan
        notes = [*self._notes, *(note for job in jobs for note in job.metadata["notes"])]
        metadata = {
            "notes": list(dict.fromkeys(notes)),
            "placement": [place._asdict() for place in self.places],
        }
        if len(jobs) != 1:
            plain = tuple(replace(job, host=None) for job in jobs)
            between = self._partition.between
            return SplitProgram(plan=plan, jobs=plain, between=between, metadata=metadata)
        (job,) = jobs
        plan = replace(plan, states=job.plan.states, cursors=job.plan.cursors)
        return replace(job, host=plan, metadata={**job.metadata, **metadata})


def _compiled(chip: ChipSegment, config: Config, tiled: bool) -> Compilation:
    """One driver numbers unread inputs last, so a task reads an element of any that is not."""
    compilation = Compilation(chip.network, config, tiled=tiled)
    read = compilation.network.readers()
    inputs = [terminal.value for terminal in chip.network.inputs]
    last = max((index for index, value in enumerate(inputs) if read[value]), default=0)
    skipped = [value for value in inputs[:last] if not read[value]]
    if compilation.blockers or not skipped:
        return compilation
    b = Builder()
    b.network = replace(chip.network, nodes=[*chip.network.nodes], stranded=[])
    for value in skipped:
        with b.source(value.name, "unread input"):
            for axis in range(value.rank):
                value = b.slice(value, axis, 0, 1)
            b.network.stranded.append(b.apply(Magnitude(), value))
    return Compilation(b.network, config, tiled=tiled)


def _can_fall(node: Node) -> bool:
    """Whether the host may take a node that is refused. Stored weights can have any size."""
    built = [v for v in (node.output, *node.inputs) if not v.is_constant or _repeats(v)]
    padded = math.prod(
        1 + each.before + each.after for each in getattr(node.operator, "sweeps", ())
    )
    return suits_host(node) and max(padded, *(v.size for v in built)) <= MAX_HOST_ELEMENTS


def _repeats(value: Value) -> bool:
    return isinstance(value.stored, np.ndarray) and distinct(value.stored).size < value.size


def _origin(blocker: Blocker, network: Network) -> Origin:
    """The layer at fault. For an output that cannot be delivered, that is the one that makes it."""
    if blocker.operator == "output":
        for value in network.results():
            if value.name == blocker.node and value.node:
                return value.node.origins[0]
    return Origin(blocker.node, blocker.operator)


def _composed(
    first: Mapping[Value, Value], second: Mapping[Value, Value], last: Mapping[Value, Value]
) -> dict[Value, Value]:
    """No pass replaces an input of the job."""
    inner = {old: second[new] for old, new in first.items() if new in second}
    return {old: last.get(new, new) for old, new in inner.items() if new in last or not new.node}


def layer_places(
    network: Network, canonical: Network, reasons: Mapping[Value, str]
) -> list[LayerPlace]:
    """Where each layer of `network` runs, given the host's `reasons` in its `canonical` form."""
    why: dict[Origin, str] = {}
    computing: set[Origin] = set()
    for node in canonical.nodes:
        for origin in node.origins:
            why[origin] = why.get(origin) or reasons.get(node.output, "")
        if node.output not in reasons and not node.operator.moves:
            computing.update(node.origins)
    reader: dict[Value, Origin] = {}
    for node in reversed(network.nodes):  # a layer that another has absorbed runs where that does
        origin = node.origins[0]
        if origin not in why:
            absorber = reader.get(node.output)
            why[origin] = "" if absorber is None or absorber in computing else why[absorber]
        reader |= dict.fromkeys(node.inputs, origin)
    origins = dict.fromkeys(origin for node in network.nodes for origin in reversed(node.origins))
    return [_place(origin, why.get(origin, ""), computing) for origin in origins]


def _place(origin: Origin, why: str, computing: Collection[Origin]) -> LayerPlace:
    if why and origin in computing:
        return LayerPlace(*origin, "chip", f"the host does a part: {why}")
    return LayerPlace(*origin, "host" if why else "chip", why)
