"""Measurements that others made on real chips, replayed on the model as programs."""

from .probes import Probe, load_probes

__all__ = ["Probe", "load_probes"]
