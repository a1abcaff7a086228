"""The planar engine: elementwise operations, pooling and reductions."""
