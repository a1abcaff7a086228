import json
from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.hdl.interface import Cause
from anesim.sim import JobFault, JobTimeout, Model
from anesim.sim.simulator.engines.store import ByteStore
from anesim.testbench import Trace
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.formats.host import HostPlan, HostStep, Port

WEIGHTS = np.arange(24).reshape(3, 8) - 8
X = np.arange(32).reshape(8, 4) - 12
ARTICLE = article_program(WEIGHTS)

on_both = pytest.mark.parametrize("engine", ["reference", "native"])


@on_both
def test_predict_can_be_repeated(engine):
    with Model(ARTICLE, engine) as model:
        for x in (X, -X):
            (y,) = model.predict([x])
            assert (y.dtype, y.shape) == (np.float16, (1, 3, 4, 1))
            assert np.array_equal(y.squeeze(), WEIGHTS @ x)


@on_both
def test_an_apple_file_runs_from_its_path(corpus, engine):
    model = Model(corpus.path("tinygrad/conv_3to3_twos.hwx"), engine)
    assert model.predict({"image": [1, 2, 3]})[0].ravel().tolist() == [12, 12, 12]


@on_both
def test_a_fault_names_its_task_layer_and_field(engine):
    program = replace(ARTICLE.patched(0, "Common.Cin.Cin", 0), layers=("stem",))
    with pytest.raises(JobFault, match=r"task 0 \(layer 'stem'\).* at Common\.Cin") as caught:
        Model(program, engine).predict([X])
    assert caught.value.cause == Cause.ZERO_DIMENSION


def test_the_report_adds_up_and_repeats():
    layers = [Conv(np.ones((16, 8, 3, 3)) / 8, padding=1), Conv(np.ones((4, 16)) / 8)]
    with Model(build_program((8, 8, 32), layers), "native") as model:
        report, again = (model.run([np.ones((8, 8, 32))]).report for _ in range(2))
    assert [task.macs for task in report.tasks] == [256 * 16 * 72, 256 * 4 * 16]
    assert report.cycles == sum(task.cycles for task in report.tasks)
    assert all(
        sum(each.cycles_by_cause.values()) == each.cycles for each in (report, *report.tasks)
    )
    assert report.device_seconds == report.cycles / 2.686e9
    assert (report.source_bytes, report.dram_write_bytes) == (8 * 8 * 64, 4 * 8 * 64)
    assert again.tasks == report.tasks


def test_every_run_takes_the_cycles_of_the_first():
    with Model(build_program((8, 16, 16), [Affine(2)]), "native") as model:
        assert [model.run([np.ones((8, 16, 16))]).report.cycles for _ in range(3)] == [1350] * 3


def test_a_model_outlives_a_job_that_ran_out_of_cycles():
    with Model(ARTICLE, "native") as model:
        with pytest.raises(JobTimeout):
            model.run([X], max_cycles=100)
        assert np.array_equal(model.predict([X])[0].squeeze(), WEIGHTS @ X)


def test_progress_foresees_the_length_of_a_job():
    calls = []
    program = build_program((64, 16, 32), [Conv(np.ones((64, 64, 3, 3)) / 512, padding=1)] * 3)
    with Model(program, "native") as model:
        run = model.run([np.ones((64, 16, 32))], progress=lambda *call: calls.append(call))
    assert len(calls) > 5
    assert all(done < total and 0.5 < total / run.report.cycles < 2 for done, total in calls)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["amaranth", "native"])
def test_timeline_waveform_and_counters_tell_one_story(engine, tmp_path):
    vcd, timeline = tmp_path / "run.vcd", tmp_path / "run.json"
    model = Model(ARTICLE, engine, Config(cores=4, lanes=8, memory_latency=8))
    report = model.run([X], vcd=vcd, trace=["irq"], timeline=timeline).report
    events = json.loads(timeline.read_text())["traceEvents"]
    rows = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}

    def busy(row):
        return sum(
            e["args"]["busy_cycles"] for e in events if e["ph"] == "X" and e["tid"] == rows[row]
        )

    for cause, cycles in report.cycles_by_cause.items():
        if cause != "compute":
            assert busy("ControlDMA" if cause == "descriptor" else f"Stall: {cause}") == cycles
    assert 64 * busy("TileDMASrc") == report.source_bytes
    assert 64 * busy("KernelDMA") == report.kernel_bytes
    assert [busy(f"Core {core}") > 0 for core in range(4)] == [True, True, True, False]
    assert len((Trace(vcd)["irq"] == 1).rises()) == 1


def test_host_steps_run_around_the_job_and_are_reported():
    host = HostPlan(
        inputs=(Port("ids", (8,), "int64"),),
        outputs=(Port("out", (4, 3)),),
        before=(HostStep("gather", ("table", "ids"), "x"),),
        after=(HostStep("transpose", ("y",), "out", {"axes": [0, 2, 1, 3]}),),
        constants={"table": X.astype(np.float16)},
    )
    run = Model(replace(ARTICLE, host=host), "reference").run([np.arange(8)[::-1]])
    assert np.array_equal(run.outputs["out"], (WEIGHTS @ X[::-1]).T)
    assert run.report.host_steps[0] == "x = gather(table, ids)"


@pytest.fixture
def onnx_file(tmp_path):
    parser = pytest.importorskip("onnx.parser", reason="needs the onnx extra")

    def save(graph):
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')
        (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return path

    return save


def test_an_onnx_file_is_compiled_for_the_inputs_that_it_meets(onnx_file):
    model = Model(onnx_file("(float[n,3] x) => (float[n,3] y) {y = Relu(x)}"), "reference")
    for rows in (1, 2):
        assert model.predict([[[-1, 2, 3]] * rows])[0].tolist() == [[0, 2, 3]] * rows


def test_it_is_compiled_again_when_a_compile_time_input_changes_and_only_then(onnx_file):
    graph = "(float[2,2] x, int64[1] axes) => (float[?,?] y) {y = ReduceSum(x, axes)}"
    model = Model(onnx_file(graph), "reference")
    assert model.predict([[[1, 2], [3, 4]], [0]])[0].tolist() == [[4, 6]]
    assert model.predict([[[1, 2], [3, 4]], [1]])[0].tolist() == [[3], [7]]
    program = model.program
    assert model.predict({"axes": [1], "x": [[0, 2], [3, 5]]})[0].tolist() == [[2], [8]]
    assert model.program is program


def test_the_program_that_was_read_is_the_one_that_runs(onnx_file):
    model = Model(onnx_file("(float[3] x) => (float[3] y) {y = Relu(x)}"), "reference")
    program = model.program
    assert model.predict([[-1, 2, 3]])[0].tolist() == [0, 2, 3]
    assert model.program is program


def test_the_weights_are_uploaded_once(monkeypatch):
    program, written = build_program((512, 1, 1), [Conv(np.eye(512))]), []
    write = ByteStore.write

    def spy(store, address, data):
        written.append(memoryview(data).nbytes)
        write(store, address, data)

    monkeypatch.setattr(ByteStore, "write", spy)
    with Model(program, "native") as model:
        for x in (np.ones(512), np.arange(512)):
            written.clear()
            assert np.array_equal(model.predict([x])[0].ravel(), x)
    assert 0 < sum(written) < len(program.kernel) / 4


def test_a_program_that_needs_more_l2_is_bad_input():
    program = ARTICLE.patched(0, "L2.SourceBase.Addr", 0x1000)
    with pytest.raises(InputError, match="task 0 needs more L2 than the configuration's 4096"):
        Model(program, "reference", Config(l2_bytes=4096)).predict([X])


@pytest.mark.parametrize(
    "options", [{"window": range(9)}, {"vcd": "x.vcd", "trace": "irq"}, {"max_cycles": 0}]
)
def test_an_option_that_would_be_misread_is_refused(options):
    with pytest.raises(InputError, match=list(options)[-1]):
        Model(ARTICLE, "native").run([X], **options)


def test_an_unknown_engine_is_refused():
    with pytest.raises(InputError, match=r"unknown engine 'vcs'.*reference"):
        Model(ARTICLE, "vcs")
