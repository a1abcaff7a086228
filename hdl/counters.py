"""Performance counters, each declared once, in the unit that it measures.

    TAPS = Counter("Taps", 42, "Kernel taps that the shifter sent")  # beside the unit's class
    TAPS.add(m, fires(self.o))  # in its `elaborate`

The wires to the control side, the register, the report's key and the manual's row follow.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from amaranth.hdl import Fragment, Module, Signal, Value, ValueLike
from amaranth.lib import data
from amaranth.utils import exact_log2

from .config import MAX_CORES
from .doc import Doc
from .logic import total
from .registers.host import COUNTER_SLOTS, JOB_SLOT

__all__ = ["AMOUNT_BITS", "Counter", "counts_layout", "declared", "gather", "pass_on"]

AMOUNT_BITS = 16  # of what the whole chip adds to a counter in one cycle

_DECLARED: dict[int, "Counter"] = {}
_AMOUNTS: WeakKeyDictionary[Module, list[tuple["Counter", Signal]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Counter:
    """A total over each task and job, in the register `Counters.<name>`.

    `slot` is its place among the registers, which it keeps for good. A report holds `scale` times
    its value under `key`, or under its name in snake case; counters that share a key add up.
    """

    name: str
    slot: int
    meaning: str
    _: KW_ONLY
    per_core: bool = False  # it is counted inside each core, and the cores' amounts are summed
    direct: bool = False  # it is counted in the block that keeps the totals, and needs no wire
    key: str = ""
    scale: int = 1
    cores: int = 1  # it stays zero on a chip with fewer

    def __post_init__(self) -> None:
        free = [slot for slot in range(COUNTER_SLOTS) if slot not in (*_DECLARED, JOB_SLOT)]
        if self.slot not in free:
            holder = _DECLARED[self.slot].name if self.slot in _DECLARED else "no counter's"
            raise ValueError(f"counter {self.name} cannot have slot {self.slot}, which is {holder}")
        if any(other.name == self.name for other in _DECLARED.values()):
            raise ValueError(f"two counters are named {self.name}")
        if not self.key:
            object.__setattr__(self, "key", re.sub(r"\B([A-Z])", r"_\1", self.name).lower())
        _DECLARED[self.slot] = self

    def add(self, m: Module, amount: ValueLike) -> None:
        """Counts `amount` in every cycle in which the enclosing conditions hold."""
        shape = Doc(Value.cast(amount).shape(), self.meaning)
        signal = Signal(shape, name=f"counted_{self.key}")
        m.d.comb += signal.eq(amount)
        _AMOUNTS.setdefault(m, []).append((self, signal))


def declared() -> list[Counter]:
    """All the chip's counters, in the order of their registers."""
    import_module(".chip", __package__)  # and with it every unit
    return [_DECLARED[slot] for slot in sorted(_DECLARED)]


def counts_layout(*, in_core: bool = False) -> data.StructLayout:
    """What one core, or the whole chip, adds to each counter in a cycle."""
    wired = [each for each in declared() if (each.per_core if in_core else not each.direct)]
    bits = AMOUNT_BITS - in_core * exact_log2(MAX_CORES)
    return data.StructLayout({each.key: Doc(bits, each.meaning) for each in wired})


def pass_on(m: Module, cores: Iterable[data.View]) -> None:
    """Counts what the cores have gathered."""
    for counter in declared():
        if counter.per_core:
            counter.add(m, total([counts[counter.key] for counts in cores]))


def gather(m: Module, platform: Any, counts: data.View) -> Fragment:
    """Elaborates `m`, and registers in `counts` what it and the units below it count.

    The amounts cross module boundaries without ports, so no unit in between has to know of them.
    """
    fragment = Fragment.get(m, platform)
    amounts = defaultdict(list)
    for counter, amount in _amounts_in(fragment):
        if counter.key not in counts.shape().members:
            raise ValueError(f"counter {counter.name} is counted in a core: declare it per_core")
        amounts[counter.key].append(amount)
    for key, _ in counts.shape():
        if not amounts[key]:
            raise ValueError(f"nothing adds to the counter of {key}")
        fragment.add_statements("sync", counts[key].eq(total(amounts[key])))
    return fragment


def _amounts_in(fragment: Fragment) -> Iterator[tuple[Counter, Signal]]:
    for origin in fragment.origins or ():
        if isinstance(origin, Module):
            yield from _AMOUNTS.pop(origin, ())
    for child, _, _ in fragment.subfragments:
        yield from _amounts_in(child)
