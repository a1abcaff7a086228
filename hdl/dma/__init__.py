"""The DMA engines for coefficients, sources and results."""
