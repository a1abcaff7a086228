"""Programs: descriptors, containers, kernels and the compiler."""
