"""Proofs about the RTL, by k-induction with SymbiYosys and Z3. Run `python -m tools.formal`."""

from . import accumulator, axi, kmem_ring, parser, word_counter

__all__ = ["PROOFS"]

PROOFS = {
    "parser": parser,
    "word_counter": word_counter,
    "accumulator": accumulator,
    "axi": axi,
    "kmem_ring": kmem_ring,
}
