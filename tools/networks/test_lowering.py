"""What the compiler's programs move and how long they take, on networks with random weights."""

import numpy as np

from anesim.cli.experiments import networks
from anesim.hdl.config import PROFILES
from anesim.sim import Model
from anesim.toolchain.compiler import compile_network

APPLES_RESNET50_BYTES = 57_120_648 + 3_213_264  # read and written, by its descriptors


def report_of(network):
    rng, config = np.random.default_rng(0), PROFILES["m1"]
    inputs = [rng.standard_normal(terminal.value.shape) for terminal in network.inputs]
    with Model(compile_network(network, config), "native", config) as model:
        return model.run(inputs).report


def test_resnet50_moves_about_as_much_as_apples():
    report = report_of(networks.resnet50())
    assert report.dram_read_bytes + report.dram_write_bytes <= 1.15 * APPLES_RESNET50_BYTES


def cycles_per_mac(report):
    """Of the scores, the softmax and the weighted sum, without the projections around them."""
    tasks = [task for task in report.tasks if task.operator == "Attention"]
    return sum(task.cycles for task in tasks) / sum(task.macs for task in tasks)


def test_attention_keeps_its_scores_in_l2():
    short, long = (report_of(networks.self_attention(tokens, 768, 12)) for tokens in (197, 1500))
    assert short.dram_write_bytes <= 4e6
    assert long.dram_write_bytes < 12 * 1500 * 1500  # half of what the scores would take
    assert cycles_per_mac(long) <= cycles_per_mac(short)
