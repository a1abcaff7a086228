"""A counter is declared once, and a slip in that is refused by name."""

# amaranth: UnusedElaboratable=no

import pytest
from amaranth.hdl import Module, Signal

from anesim.hdl.counters import Counter, counts_layout, declared, gather
from anesim.hdl.register_map import MAPPED_REGISTERS

COUNTERS = {counter.name: counter for counter in declared()}


def test_released_counters_keep_their_addresses():
    names = "Cycles[0]", "Macs[0]", "Core15Busy[0]", "Job", "Infinities[0]"
    offsets = [MAPPED_REGISTERS[f"Counters.{name}"] - 0x80200 for name in names]
    assert offsets == [0, 0x40, 0x100, 0x108, 0x148]


@pytest.mark.parametrize(
    ("name", "slot", "message"),
    [
        ("Mine", 8, "counter Mine cannot have slot 8, which is Macs"),
        ("Mine", 33, "slot 33, which is no counter's"),
        ("Mine", 64, "slot 64, which is no counter's"),
        ("Macs", 63, "two counters are named Macs"),
    ],
)
def test_a_clash_is_refused(name, slot, message):
    with pytest.raises(ValueError, match=message):
        Counter(name, slot, "")


def test_a_counter_cannot_go_missing():
    counts, m = Signal(counts_layout(in_core=True)), Module()
    COUNTERS["Macs"].add(m, 1)
    with pytest.raises(ValueError, match="nothing adds to the counter of saturated"):
        gather(m, None, counts)

    m = Module()
    COUNTERS["Lookups"].add(m, 1)
    with pytest.raises(ValueError, match="Lookups is counted in a core: declare it per_core"):
        gather(m, None, counts)
