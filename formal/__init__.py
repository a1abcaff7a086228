"""Proofs about the RTL, by k-induction with SymbiYosys and Z3. Run `python -m formal`."""
