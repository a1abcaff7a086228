"""Everything between the host's doorbell and the datapath's tasks."""

from .top import Control

__all__ = ["Control"]
