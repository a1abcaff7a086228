"""A resumed run is the unbroken run, wherever its checkpoint was taken."""

import json
import random
import re

import numpy as np
import onnx
import pytest

from anesim.hdl import Config, InputError
from anesim.sim import Driver, Model
from anesim.testbench import AxiMonitor, Bench, Trace, Trigger, open_engine, resumable
from anesim.toolchain.builder import Conv, build_program

RANDOM = np.random.default_rng(0).standard_normal
NETWORKS = {
    "many short tasks": ((4, 1, 8), [(4, 4)] * 12),
    "convolutions": ((8, 24, 24), [(32, 8, 3, 3), (16, 32, 3, 3)]),
    "long weights": ((512, 1, 1), [(512, 512), (64, 512)]),
}


def network(name):
    shape, layers = NETWORKS[name]
    program = build_program(shape, [Conv(RANDOM(layer) / 8) for layer in layers])
    return program, [RANDOM(shape)]


def results(run):
    report = re.sub(r'"sim_seconds": [^,]*', "", json.dumps(run.report.as_json()))
    return report, {bar: buffer.tobytes() for bar, buffer in run.buffers.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_resuming_at_random_cycles_gives_the_unbroken_run(name, tmp_path):
    program, inputs = network(name)
    with Model(program, "native") as model:
        unbroken = model.run(inputs)
        cycles = random.Random(name).sample(range(unbroken.report.cycles), 20)
        checkpoints = {cycle: tmp_path / str(cycle) for cycle in cycles}
        assert results(model.run(inputs, checkpoints=checkpoints)) == results(unbroken)
        for path in checkpoints.values():
            assert results(model.run(inputs, resume=path)) == results(unbroken)


def test_a_resumed_run_has_the_same_waveform_and_can_be_saved_again(tmp_path):
    program, inputs = network("many short tasks")
    whole, part, first, second = (tmp_path / name for name in ("a.vcd", "b.vcd", "1", "2"))
    with Model(program, "native") as model:
        model.run(inputs, vcd=whole, window=range(900, 1200), checkpoints={40: first})
        model.run(inputs, resume=first, checkpoints={900: second})
        model.run(inputs, resume=second, vcd=part, window=range(1200))
    assert Trace(part).cycles == range(900, 1200)
    assert part.read_text() == whole.read_text()


@pytest.mark.slow
def test_a_checkpoint_of_anything_else_is_refused_and_spoils_no_waveform(tmp_path):
    program, inputs = network("many short tasks")
    other, _ = network("many short tasks")
    path, vcd = tmp_path / "saved", tmp_path / "older.vcd"
    vcd.write_text("older")
    Model(program, "native").run(inputs, checkpoints={500: path})
    for model, arrays in [
        (Model(other, "native"), inputs),
        (Model(program, "native"), [inputs[0] + 1]),
        (Model(program, "native", Config(memory_latency=77)), inputs),
    ]:
        with pytest.raises(InputError, match="saved: it is from another program, input or conf"):
            model.run(arrays, resume=path, vcd=vcd)
    model = Model(program, "native")
    with pytest.raises(InputError, match="ends before the checkpoint's cycle 500"):
        model.run(inputs, resume=path, vcd=vcd, window=range(10))
    assert vcd.read_text() == "older"
    with pytest.raises(InputError, match="starts at cycle 500, so it cannot save cycle 9"):
        model.run(inputs, resume=path, checkpoints={9: tmp_path / "early"})
    with pytest.warns(UserWarning, match="of cycle 999999 is not saved"):
        model.run(inputs, checkpoints={999_999: tmp_path / "late"})


@pytest.mark.slow
def test_a_bench_resumes_with_its_driver_and_its_monitors(tmp_path):
    program, inputs = network("many short tasks")

    def bench_run(**options):
        with open_engine("native", Config(), watch=["chip.m_axi"]) as engine:
            bench = Bench(resumable(engine, **options))
            driver = Driver(bench.engine, Config(), stall_rate=0.2)
            bus = AxiMonitor(bench, bench.dut.chip.m_axi)
            loaded = driver.load(program, inputs)
            job = loaded.submit()
            bench.run(bench.tick(600))
            result = driver.wait(job)
            return bus.r.transfers, result, loaded.outputs()[0].tobytes()

    assert bench_run(checkpoints={500: tmp_path / "a"}) == bench_run(resume=tmp_path / "a")


SPLIT = """<ir_version: 8, opset_import: ["": 17]>
split (float[4, 8] x) => (float[4, 8] y) {
    a = MatMul(x, weights)
    b = Hardmax(a)
    y = MatMul(b, weights)
}"""


def test_the_jobs_of_a_split_model_are_watched_and_resumed_as_one_run(tmp_path):
    graph = onnx.parser.parse_model(SPLIT)
    weights = onnx.numpy_helper.from_array(np.float32(RANDOM((8, 8))), "weights")
    graph.graph.initializer.append(weights)
    onnx.save(graph, tmp_path / "split.onnx")
    inputs, vcd, late = [RANDOM((4, 8))], tmp_path / "a.vcd", tmp_path / "late"
    with Model(tmp_path / "split.onnx", "native") as model:
        unbroken = results(model.run(inputs))
        assert results(model.run(inputs, vcd=vcd, trace=["irq"])) == unbroken
        _, second = Trace(vcd)["irq"].rises()
        model.run(inputs, checkpoints={second - 50: late})
        trigger = Trigger({"irq": 1})
        assert results(model.run(inputs, resume=late, vcd=vcd, window=trigger)) == unbroken
    assert (trigger.cycle, Trace(vcd).cycles.start) == (second, second - 50)
