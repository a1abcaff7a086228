"""A simulator for any Amaranth design. It knows nothing of the Neural Engine."""
