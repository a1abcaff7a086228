"""Measurements that others made on real chips, replayed on the model as programs."""

from .probes import Probe, load_probes
from .rig import Rig

__all__ = ["Probe", "Rig", "load_probes"]
