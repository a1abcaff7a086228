"""What others measured on real chips. docs/predictions.md names the source of each figure.

A row is either one to fit settings to, or a check, by which nothing may be chosen.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

from ...hdl.config import PROFILES
from ...sim.energy import AWAKE_WATTS
from ...sim.report import Report
from ...toolchain.network import Network
from . import networks
from .lab import seconds

__all__ = [
    "ANEFORGE",
    "CHECK",
    "COUNTERS",
    "FIT",
    "LATENCIES",
    "POWERS",
    "TIMM",
    "WORKLOADS",
    "Host",
    "Latency",
    "Power",
]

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


# timm's models, and the size of their images. tools/networks/timm_export.py writes their files.
TIMM = {
    "mobilenetv3_large_100": 224,
    "efficientnet_b0": 224,
    "semnasnet_100": 224,
    "fastvit_t8": 256,
    "fastvit_sa12": 256,
    "repvit_m0_9": 224,
    "repvit_m1_5": 224,
    "swiftformer_xs": 224,
    "resnet18": 512,
    "efficientformer_l1": 224,
    "efficientformerv2_s0": 224,
    "nextvit_small": 224,
}


class Host(NamedTuple):
    """The software that timed a call, on the chip of `profile`, with its own stated costs."""

    name: str
    profile: str
    dispatch_us: float
    copy_gbps: float

    @classmethod
    def of_profile(cls, name: str, profile: str) -> Self:
        return cls(name, profile, PROFILES[profile].dispatch_us, PROFILES[profile].copy_gbps)

    def ms(self, copied_bytes: int) -> float:
        return self.dispatch_us / 1e3 + copied_bytes / self.copy_gbps / 1e6


# tools/calibration/hosts.py fits the numbers.
ANEFORGE = Host.of_profile("ANEForge", "m1")
PROFILER = Host("ane_pmu_profiler", "m1", 462, math.inf)  # it copies nothing
WHISPER = Host.of_profile("allbilly/ane", "m1")  # no row fits it
MOBILEONE = Host("MobileOne's app", "a14", 556, ANEFORGE.copy_gbps)
FASTVIT = Host("FastViT's app", "a14", 287, ANEFORGE.copy_gbps)
XCODE = Host("Xcode", "a14", 164, 1.0)
APP = Host.of_profile("EfficientFormer's app", "a14")  # no row fits it


class Latency(NamedTuple):
    """The host's wall-clock time for one call."""

    workload: str
    host: Host
    ms: float
    role: str

    def predicted_ms(self, report: Report) -> float:
        return seconds(report) * 1e3 + self.host.ms(report.host_copy_bytes)

    def host_share(self, report: Report) -> float:
        """The part of the measurement that the stated costs explain, whatever the chip does."""
        return self.host.ms(report.host_copy_bytes) / self.ms


LATENCIES = (
    Latency("GEMM 64×256×256", ANEFORGE, 0.164, FIT),  # the dispatch floor
    Latency("16 layers of 3×3", ANEFORGE, 1.918, CHECK),
    Latency("GEMM 128×1024×1024", ANEFORGE, 0.405, CHECK),
    Latency("3×3, 16 to 64 channels", ANEFORGE, 0.191, CHECK),
    Latency("self-attention", ANEFORGE, 0.613, CHECK),
    Latency("layer norm", ANEFORGE, 0.321, CHECK),
    Latency("ResNet-50", PROFILER, 2.068, FIT),
    Latency("MobileNetV2", PROFILER, 0.876, FIT),
    Latency("Whisper tiny's encoder", WHISPER, 10.89, CHECK),
    Latency("MobileOne-S0", MOBILEONE, 0.79, FIT),
    Latency("RepVGG-B1", MOBILEONE, 3.73, FIT),
    Latency("mobilenetv3_large_100", MOBILEONE, 1.09, FIT),
    Latency("efficientnet_b0", MOBILEONE, 1.72, FIT),
    Latency("fastvit_t8", FASTVIT, 0.815, FIT),
    Latency("MobileOne-S1", MOBILEONE, 0.89, CHECK),
    Latency("RepVGG-A0", MOBILEONE, 1.23, CHECK),
    Latency("RepVGG-A1", MOBILEONE, 1.68, CHECK),
    Latency("MobileNetV1", MOBILEONE, 0.95, CHECK),
    Latency("MobileNetV2", MOBILEONE, 0.98, CHECK),
    Latency("ResNet-50", MOBILEONE, 2.69, CHECK),
    Latency("semnasnet_100", MOBILEONE, 1.00, CHECK),
    Latency("fastvit_sa12", FASTVIT, 1.60, CHECK),
    Latency("repvit_m0_9", XCODE, 0.87, FIT),
    Latency("resnet18", XCODE, 4.4, FIT),
    Latency("efficientformerv2_s0", XCODE, 0.9, FIT),
    Latency("repvit_m1_5", XCODE, 1.5, CHECK),
    Latency("swiftformer_xs", XCODE, 1.0, CHECK),
    Latency("nextvit_small", XCODE, 3.5, CHECK),
    Latency("efficientformer_l1", APP, 1.6, CHECK),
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

    @property
    def awake_millijoules(self) -> float:
        """What the loop takes whatever the job does. It comes from the measured time."""
        return AWAKE_WATTS * self.loop_ms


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
