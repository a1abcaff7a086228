"""What others measured on real chips. docs/predictions.md names the source of each figure.

A row is either one to fit settings to, or a check, by which nothing may be chosen.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...sim.energy import AWAKE_WATTS
from ...sim.report import Report
from ...toolchain.network import Network
from . import networks
from .lab import seconds

__all__ = ["CHECK", "COUNTERS", "FIT", "LATENCIES", "POWERS", "WORKLOADS", "Latency", "Power"]

FIT, CHECK = "fit", "check"

_stack = networks.convolution_stack
WORKLOADS: dict[str, Callable[[], Network]] = {
    "GEMM 64×256×256": partial(networks.gemm, 64, 256, 256),
    "GEMM 128×1024×1024": partial(networks.gemm, 128, 1024, 1024),
    "GEMM 256×4096×4096": partial(networks.gemm, 256, 4096, 4096),
    "3×3, 16 to 64 channels": partial(_stack, [16, 64], 32, relu=False),
    "3×3, 128 channels": partial(_stack, [128, 128], 64, batch=8, relu=False),
    "3×3, 512 channels": partial(_stack, [512, 512], 64, batch=2, relu=False),
    "16 layers of 3×3": partial(_stack, [64] + [256] * 16, 32),
    "layer norm": partial(networks.layer_norm, 197, 768),
    "self-attention": partial(networks.self_attention, 197, 768, 12),
    "Whisper tiny's encoder": networks.whisper_tiny_encoder,
    "ResNet-50": networks.resnet50,
    "MobileNetV1": networks.mobilenet_v1,
    "MobileNetV2": networks.mobilenet_v2,
    "MobileOne-S0": partial(networks.mobileone, (0.75, 1, 1, 2)),
    "MobileOne-S1": partial(networks.mobileone, (1.5, 1.5, 2, 2.5)),
    "RepVGG-A0": partial(networks.repvgg, (2, 4, 14, 1), (0.75, 0.75, 0.75, 2.5)),
    "RepVGG-A1": partial(networks.repvgg, (2, 4, 14, 1), (1, 1, 1, 2.5)),
    "RepVGG-B1": partial(networks.repvgg, (4, 6, 16, 1), (2, 2, 2, 4)),
}


class Latency(NamedTuple):
    """The host's wall-clock time for one call. It includes `copies` unless its source says not."""

    workload: str
    profile: str
    ms: float
    role: str
    copies: bool = True

    def predicted_ms(self, report: Report) -> float:
        host = report.host_dispatch_seconds + self.copies * report.host_copy_seconds
        return (seconds(report) + host) * 1e3


LATENCIES = (
    Latency("GEMM 64×256×256", "m1", 0.164, FIT),  # the dispatch floor
    Latency("16 layers of 3×3", "m1", 1.918, CHECK),
    Latency("GEMM 128×1024×1024", "m1", 0.405, CHECK),
    Latency("3×3, 16 to 64 channels", "m1", 0.191, CHECK),
    Latency("ResNet-50", "m1", 2.068, CHECK, copies=False),
    Latency("MobileNetV2", "m1", 0.876, CHECK, copies=False),
    Latency("Whisper tiny's encoder", "m1", 10.89, CHECK),
    Latency("self-attention", "m1", 0.613, CHECK),
    Latency("layer norm", "m1", 0.321, CHECK),
    Latency("MobileOne-S0", "a14", 0.79, FIT),
    Latency("RepVGG-B1", "a14", 3.73, FIT),
    Latency("MobileOne-S1", "a14", 0.89, CHECK),
    Latency("RepVGG-A0", "a14", 1.23, CHECK),
    Latency("RepVGG-A1", "a14", 1.68, CHECK),
    Latency("MobileNetV1", "a14", 0.95, CHECK),
    Latency("MobileNetV2", "a14", 0.98, CHECK),
    Latency("ResNet-50", "a14", 2.69, CHECK),
)


class Power(NamedTuple):
    """The mean power on an M1 Max's Neural Engine rail, while a loop repeats one call."""

    workload: str
    loop_ms: float
    milliwatts: float
    role: str

    @property
    def millijoules(self) -> float:
        return self.loop_ms * self.milliwatts / 1e3

    def predicted_millijoules(self, report: Report) -> float:
        """The job's energy, and that of staying awake for the rest of the loop."""
        assert report.energy_joules is not None
        return report.energy_joules * 1e3 + AWAKE_WATTS * (self.loop_ms - seconds(report) * 1e3)


POWERS = (
    Power("GEMM 64×256×256", 0.197, 780, FIT),
    Power("16 layers of 3×3", 2.051, 3507.5, FIT),
    Power("GEMM 256×4096×4096", 2.510, 3110, FIT),
    Power("3×3, 512 channels", 5.995, 4342.5, FIT),
    Power("layer norm", 0.380, 1211.5, FIT),
    Power("GEMM 128×1024×1024", 0.297, 1292, CHECK),
    Power("3×3, 128 channels", 3.379, 2331, CHECK),
    Power("self-attention", 0.632, 2580, CHECK),
)


class HardwareCounters(NamedTuple):
    """An M1's own counters for one inference. What each one counts is our reading."""

    busy_cycles: int  # of all 16 cores together, each of which does 256 MACs in one
    lines_read: int
    lines_written: int


COUNTERS = {
    "ResNet-50": HardwareCounters(21_764_999, 884_576, 43_936),
    "MobileNetV2": HardwareCounters(2_955_382, 127_440, 12_576),
}
