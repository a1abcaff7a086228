import random

import pytest

from anesim.hdl.l2.ring import SEQUENCE_BITS, RingCursor

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])


@pytest.mark.parametrize("rows", [1, 3, 7, 5000, 32767])
def test_the_slot_is_the_row_modulo_the_ring(open_bench, rows):
    """The larger rings take the sequence numbers several times through their wrap."""
    bench, rng = open_bench(RingCursor), random.Random(rows)
    dut = bench.dut

    async def main():
        dut.rows.value, dut.follow.value = rows, 1
        oldest = 0
        for _ in range(200):
            oldest += rng.randrange(2 * rows + 1)
            wanted = oldest + rng.randrange(rows)
            dut.oldest.value = oldest % (1 << SEQUENCE_BITS)
            dut.sequence.value = wanted % (1 << SEQUENCE_BITS)
            with bench.timeout(3):
                await bench.until(dut.known)
            assert dut.slot.value == wanted % rows
            await bench.tick(2)

    bench.run(main())
