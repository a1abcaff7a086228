import json

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.hdl.config import PROFILES
from anesim.sim import Model
from anesim.sim.text import quantity
from anesim.toolchain.builder import Conv, build_program
from anesim.toolchain.containers import write_anec

RANDOM = np.random.default_rng(0)
SHAPE = (16, 4, 32)


def chain(layers):
    weights = RANDOM.standard_normal((layers, 16, 16)) / 3
    return build_program(SHAPE, [Conv(each, activation="relu") for each in weights])


@pytest.fixture
def run(tmp_path, capsys):
    def run(program, *words):
        write_anec(program, tmp_path / "p.anec")
        files = [str(tmp_path / "p.anec"), "--report", str(tmp_path / "r.json")]
        assert main(["run", *files, "--random", "0", *words]) == 0
        return capsys.readouterr().out.splitlines(), json.loads((tmp_path / "r.json").read_text())

    return run


def test_a_long_job_fits_one_screen_unless_all_is_asked_for(run):
    lines, _ = run(chain(40), "--profile", "m1", "--set", "memory_gbps=50")
    assert len(lines) <= 30 and max(map(len, lines)) <= 100
    assert lines[0].startswith("not compared: 2,048 output values from")
    for part in ("profile: m1 with memory_gbps=50.0", "predicted energy", "costliest 5 of 40"):
        assert part in "\n".join(lines)
    assert len(run(chain(40), "--full")[0]) > 40


def test_the_verdict_names_an_overflow(run):
    lines, _ = run(build_program(SHAPE, [Conv(np.full((16, 16), 3e4))]), "--engine", "reference")
    assert lines[0].startswith("overflow: ")


def test_the_host_is_reported_apart_and_follows_the_profile(run):
    m1, a14 = (run(chain(2), "--profile", name)[1] for name in ("m1", "a14"))
    assert (m1["profile"], a14["profile"]) == ("m1", "a14")
    assert m1["host_copy_seconds"] == pytest.approx(2 * 2 * 2048 / 5.2e9)
    assert m1["host_dispatch_seconds"] == pytest.approx(0.164e-3)
    assert a14["host_dispatch_seconds"] > m1["host_dispatch_seconds"]
    assert m1["device_seconds"] == pytest.approx(m1["cycles"] / 2.686e9)


def test_the_energy_of_the_tasks_adds_up(run):
    _, report = run(chain(3))
    for key in ("energy_joules", "dram_energy_joules"):
        assert 0 < report[key] == pytest.approx(sum(task[key] for task in report["tasks"]))
    assert run(chain(1), "--engine", "reference")[1]["energy_joules"] is None


def test_zero_operands_cost_less_energy():
    with Model(chain(1), "native") as model:
        zeros, ones = (model.run([np.full(SHAPE, value)]).report for value in (0, 1))
    assert (zeros.activity["zero_macs"], ones.activity["zero_macs"]) == (zeros.macs, 0)
    assert zeros.cycles == ones.cycles and zeros.energy_joules < ones.energy_joules


@pytest.mark.slow
@pytest.mark.parametrize("layers", [1, 12])
def test_the_forecast_converges_although_its_first_guess_is_far_off(layers):
    weights = RANDOM.standard_normal((layers, 3072 // layers, 256))
    program = build_program((256, 1, 1), [Conv(each / 16) for each in weights])
    config, calls = PROFILES["m1"].with_settings(["memory_gbps=17"]), []
    with Model(program, "native", config) as model:
        inputs = [np.ones(weights.shape[2])]
        cycles = model.run(inputs, progress=lambda *call: calls.append(call)).report.cycles
    later = [total for done, total in calls if done > cycles / 4]
    assert len(later) > 3 and later == pytest.approx([cycles] * len(later), rel=0.1)


def test_quantities_have_three_digits():
    values = {0: "0 s", 1.234e-3: "1.23 ms", 999.9e-6: "1 ms", 57.1e6: "57.1 Ms", 1e-13: "0.1 ps"}
    assert {value: quantity(value, "s") for value in values} == values
