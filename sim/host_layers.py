"""The layers that the host runs, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ..toolchain.formats.host import NO_WORK, LayerPlace
from .text import counted, printable

__all__ = ["host_lines", "layer_lines"]

_NAME_WIDTH = 48
_NAMES_WIDTH = 72
_REASON_WIDTH = 200


def host_lines(places: Sequence[LayerPlace], most: int | None = None) -> Iterator[str]:
    if hosted := [place for place in places if place.on == "host" and place.why != NO_WORK]:
        yield (
            f"on the host: {len(hosted):,} of {counted(len(places), 'layer')}; "
            "the host's own arithmetic is not predicted"
        )
        yield from layer_lines(hosted, most)


def layer_lines(places: Sequence[LayerPlace], most: int | None = None) -> Iterator[str]:
    """A line for each layer. If they are more than `most`, those of one reason share a line."""
    groups: dict[object, list[LayerPlace]] = defaultdict(list)
    for place in places:
        groups[place if most is None or len(places) <= most else place.why].append(place)
    shown = list(groups.values())[:most]
    for group in shown:
        names = [
            f"{printable(repr(layer), most and _NAME_WIDTH)} ({printable(operator, _NAME_WIDTH)})"
            for layer, operator, _, _ in group
        ]
        fitting = max(sum(n <= _NAMES_WIDTH for n in accumulate(map(len, names))), 1)
        more = f" and {len(names) - fitting:,} more" * (fitting < len(names))
        why = printable(group[0].why, most and _REASON_WIDTH)
        yield f"  {', '.join(names[:fitting])}{more}: {why}"
    if left := len(places) - sum(map(len, shown)):
        yield f"  and {left:,} more; --full lists them all"
