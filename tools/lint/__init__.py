"""Checks of the whole design that Amaranth does not make."""
