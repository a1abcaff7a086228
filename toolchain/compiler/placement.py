"""Places each layer on the chip or on the host, and compiles the chip's segments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ..formats.host import PLACEMENTS
from ..formats.program import Program
from ..formats.split import AnyProgram, SplitProgram
from ..network import Blocker, Builder, Network, Node, Origin, Refusal, Value
from ..network.folding import distinct
from ..network.foreign import MAX_HOST_ELEMENTS
from .apple import against_the_rules, not_worth_a_job
from .canonical import canonicalize
from .fused import Magnitude
from .layer_places import layer_places
from .partition import ChipSegment, Partition
from .passes import Compilation
from .sides import host_reasons, suits_host

__all__ = ["Placed"]

_TOO_LARGE = "it also passes the host's limit of 2^27 elements"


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
        large = {node.origins[0] for node in network.nodes if _is_too_large(node)}
        movable = {node.origins[0] for node in network.nodes} - large
        movable -= {node.origins[0] for node in network.nodes if not suits_host(node)}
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
        self.blockers = found[: len(network.blockers)] + [
            each._replace(reason=f"{each.reason}; {_TOO_LARGE}")
            if _origin(each, canonical) in large
            else each
            for each in found[len(network.blockers) :]
        ]
        self.on_host = network.on_host | canonical.on_host
        self.places = layer_places(network, canonical, reasons)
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
            "host_layers": self._partition.host_layers,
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


def _is_too_large(node: Node) -> bool:
    """For the host to take it, if the chip does not. Stored weights can have any size."""
    built = [v for v in (node.output, *node.inputs) if not v.is_constant or _repeats(v)]
    padded = math.prod(
        1 + each.before + each.after for each in getattr(node.operator, "sweeps", ())
    )
    return max(padded, *(v.size for v in built)) > MAX_HOST_ELEMENTS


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
