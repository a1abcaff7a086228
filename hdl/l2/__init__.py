"""The shared L2 memory, and the readers and writers that see tensors in it."""
