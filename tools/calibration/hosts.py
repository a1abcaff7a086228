"""Fits the hosts' costs and the A14's bandwidth: python -m tools.calibration.hosts TIMM_FOLDER

It reads only the rows that are marked for fitting, and takes the chip's time from the estimate.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from anesim.cli.experiments.latencies import network_of
from anesim.cli.experiments.measured import ANEFORGE, FIT, LATENCIES, Host, Latency
from anesim.hdl.config import PROFILES
from anesim.sim.estimate import estimate
from anesim.toolchain.network import Network

_GBPS = (34.0, 38.0, 42.0, 46.0)  # from the DRAM's own rate up


class _Call(NamedTuple):
    row: Latency
    chip_ms: float
    copied_bytes: int

    def error(self, host: Host) -> float:
        return (self.chip_ms + host.ms(self.copied_bytes)) / self.row.ms - 1


def fit(host: Host, calls: list[_Call], *, copies: bool) -> Host:
    """Least squares on the relative errors. No dispatch is faster than the fastest measured."""
    measured = np.array([call.row.ms for call in calls])
    megabytes = np.array([call.copied_bytes for call in calls]) / 1e6
    rest = measured - [call.chip_ms for call in calls] - (not copies) * megabytes / host.copy_gbps
    terms = np.array([np.ones(len(calls)), megabytes][: 1 + copies]) / measured
    least = [ANEFORGE.dispatch_us / 1e3, 0][: 1 + copies]
    dispatch_ms, *slope = lsq_linear(terms.T, rest / measured, (least, np.inf)).x.tolist()
    rate = round(1 / slope[0], 1) if copies else host.copy_gbps
    return host._replace(dispatch_us=round(1e3 * dispatch_ms), copy_gbps=rate)


def _call(row: Latency, network: Network, gbps: float) -> _Call:
    config = PROFILES[row.host.profile]
    config = replace(config, memory_gbps=gbps) if row.host.profile == "a14" else config
    copied = 2 * sum(end.value.size for end in (*network.inputs, *network.outputs))
    return _Call(row, 1e3 * estimate(network, config).device_seconds, copied)


def main(timm: Path) -> None:
    rows = [row for row in LATENCIES if row.role == FIT and row.host != ANEFORGE]
    networks = {row: network_of(row.workload, timm) for row in rows}
    for gbps in _GBPS:
        calls, errors = [_call(row, networks[row], gbps) for row in rows], []
        print(f"With memory_gbps={gbps} on the A14:")
        for host in dict.fromkeys(row.host for row in rows):
            own = [call for call in calls if call.row.host == host]
            sizes = [call.copied_bytes for call in own]  # a rate needs quite different ones
            print("   ", fitted := fit(host, own, copies=max(sizes) > 2 * min(sizes)))
            errors += [call.error(fitted) for call in own]
        pooled = [call for call in calls if call.row.host.profile == "a14"]
        print("   ", fit(Host.of_profile("all together", "a14"), pooled, copies=False))
        print(f"    RMS error: {np.sqrt(np.mean(np.square(errors))):.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
