"""For developers: benchmarks, proofs, planted bugs and synthesis."""
