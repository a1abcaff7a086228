"""Arithmetic after the MAC lanes: post-processing, the lookup table and the planar engine's."""
