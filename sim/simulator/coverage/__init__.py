"""Measures which branches, states and port bits of a design its simulations exercise."""
