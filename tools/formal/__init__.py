"""Proofs about the RTL, by k-induction with SymbiYosys and Z3. Run `python -m tools.formal`.

The blocks are those of `hdl/`, unchanged. The solver chooses every input that a proof does not
constrain, anew in each cycle. Each proof also has covers, which demand a real trace through its
interesting cases within 30 cycles.

To add a proof, write a module here with a `DEPTH` for the induction and a `build(h)`, and list it
in `PROOFS`. `word_counter.py` is the shortest example, and `harness.py` describes `h`. The verdict
"not inductive" means that there is a bug deeper than `DEPTH`, or that an invariant is missing: read
`trace_induct.vcd` in build/formal.
"""

from . import accumulator, axi, kmem_ring, parser, word_counter

__all__ = ["PROOFS"]

PROOFS = {
    "parser": parser,
    "word_counter": word_counter,
    "accumulator": accumulator,
    "axi": axi,
    "kmem_ring": kmem_ring,
}
