"""A run is `done` only if it was compared with the model as written, and came close."""

import json
import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from anesim.hdl import Config, InputError
from anesim.sim import Model
from anesim.sim.check import check_model
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.containers import write_anec

LOG_SOFTMAX = "(float[3] x) => (float[3] y) { p = Softmax(x) y = Log(p) }"
AREAS = """(float[1] w, float[1] h) => (float[1] y) {
    third = Constant<value_float = 3.0>() part = Div(w, third)
    small = Mul(part, h) [area] whole = Mul(w, h) y = Div(small, whole)
}"""
THIRDS = "(float[64] x) => (float[64] y) { c = Constant<value_float = 0.333>() y = Mul(x, c) }"
MASKED = """(float[2, 2] x) => (float[2, 2] y) {
    mask = Constant<value = float[2, 2] {0, -1e9, 0, 0}>() scores = Add(x, mask) y = Softmax(scores)
}"""
ARTICLE = article_program(np.ones((3, 8)))


def parsed(graph):
    return onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g ' + graph)


def report_of(graph, *inputs, **options):
    return Model(parsed(graph), "reference").run(list(map(np.float32, inputs)), **options).report


@pytest.fixture
def run(tmp_path, capsys):
    def run(source, *words):
        path = tmp_path / ("m.onnx" if isinstance(source, str) else "p.anec")
        onnx.save(parsed(source), path) if isinstance(source, str) else write_anec(source, path)
        options = ["--random", "0", "--engine", "reference", "--report", str(tmp_path / "r.json")]
        status = main(["run", str(path), *options, *words])
        text = (tmp_path / "r.json").read_text() if status < 2 else "null"
        return status, capsys.readouterr(), json.loads(text, parse_constant=pytest.fail)

    return run


def test_a_close_result_is_done_and_states_its_error(run):
    status, (out, _), report = run(THIRDS)
    assert (status, report["verdict"], report["findings"]) == (0, "done", [])
    assert 0 < report["error"] < 1e-3
    assert out.startswith(f"done: the outputs' error against FP32 is {report['error']:.2%}")


def test_the_m1s_own_logarithm_of_zero_is_wrong():
    report = report_of(LOG_SOFTMAX, [0, 20, 1])
    assert report.verdict == "wrong" and report.error > 1000
    assert str(report).splitlines()[0].endswith("--check finds the cause")
    with pytest.warns(UserWarning, match="wrong: the outputs' error"):
        Model(parsed(LOG_SOFTMAX), "reference").predict([[0, 20, 1]])
    with warnings.catch_warnings(action="error"):
        Model(parsed(LOG_SOFTMAX), "reference").predict([[0, 2, 1]])


def test_only_the_infinities_of_a_mask_are_excused():
    overflowed, masked = report_of(AREAS, [400], [300]), report_of(MASKED, np.ones((2, 2)))
    assert overflowed.verdict == "wrong" and "mask" not in str(overflowed)
    assert ", first in 'area'" in str(overflowed)
    assert masked.verdict == "done" and "attention masks make on purpose" in str(masked)
    assert "first in" not in str(masked)


def test_an_overflow_on_the_way_to_a_softmax_is_no_mask():
    graph = "(float[2] a, float[2] b) => (float[2] y) { s = Mul(a, b) y = Softmax(s) }"
    report = report_of(graph, [-400, 1], [300, 1])
    assert report.overflowed and "mask" not in str(report)


@pytest.mark.parametrize(("a", "reader"), [(-300, "Softmax"), (30000, "Sigmoid"), (-300, "Exp")])
def test_an_output_that_overflowed_is_no_mask_whatever_else_reads_it(a, reader):
    graph = "(float[2] a, float[2] b) => (float[2] s, float[2] y) { s = Mul(a, b) y = %s(s) }"
    assert report_of(graph % reader, [a, 1], [30000, 1]).verdict == "wrong"


def test_masks_in_an_output_are_counted():
    report = report_of(MASKED.replace("] y)", "] y, float[2, 2] scores)"), np.ones((2, 2)))
    assert report.verdict == "done" and "apart from 1 infinite mask value" in report.headline


@pytest.mark.parametrize(
    ("numbers", "factors", "problem"),
    [([2049, 2048], [1, -1], "whole numbers up to 2,048"), ([10**5, 0], [1e-3, 0], "beyond 65504")],
)
@pytest.mark.filterwarnings("ignore:input")
def test_integers_that_the_chip_rounds_are_named(numbers, factors, problem):
    graph = """(int64[1, 2] n, float[2, 1] w) => (float[1, 1] y) {
        x = Cast<to = 1>(n) y = MatMul(x, w)
    }"""
    model = Model(parsed(graph), "reference")
    report = model.run([numbers, np.float32(factors)], check=True).report
    assert "large integers that 'y' reads" in report.headline
    assert problem in report.findings[0].problem
    assert "integers" not in model.run([[2000, 2000], [100.0, 100.0]]).report.headline


def test_a_tolerance_turns_a_miss_into_a_status(run):
    assert run(THIRDS, "--tolerance", "0.01")[0] == 0
    status, (out, err), report = run(THIRDS, "--tolerance", "1e-6")
    assert (status, report["verdict"]) == (1, "wrong") and "wrong" in out and "wrong" in err
    for bad in ("nan", "-1", "5%"):
        assert run(THIRDS, "--tolerance", bad)[0] == 2
    assert run(ARTICLE, "--tolerance", "0.01")[0] == 2


def test_an_infinite_error_and_its_findings_are_plain_json(run):
    graph = "(float[8] x) => (float[8] y) { c = Constant<value_float = 40.0>() s = Mul(x, c) "
    status, _, report = run(graph + "a = Mul(s, s) [big] y = Mul(a, a) }", "--check")
    assert (status, report["verdict"]) == (0, "wrong") and report["error"] > 1e300
    assert [finding["layer"] for finding in report["findings"]] == ["big"]
    assert report["layer_errors"].keys() == {task["layer"] for task in report["tasks"]}


def test_a_nan_that_became_a_number_is_wrong():
    assert report_of("(float[2] x) => (float[2] y) { y = Sqrt(x) }", [-1, 4]).verdict == "wrong"


def test_a_nan_is_not_fixed(tmp_path, capsys):
    onnx.save(parsed("(float[1] x) => (float[1] y) { y = Sqrt(x) }"), path := tmp_path / "m.onnx")
    words = ["fix", str(path), "-i", "x=-1", "-o", str(tmp_path / "f.onnx"), "--tolerance", "0.1"]
    assert main(words) == 1 and "1 NaN" in capsys.readouterr().err


def test_a_neighbouring_class_is_as_wrong_as_any():
    x = np.zeros(1000)
    x[998:] = 1, 1.0001
    graph = "(float[1000] x) => (int64[1] y) { r = Relu(x) y = ArgMax(r) }"
    report = report_of(graph, x, check=True)
    assert report.error == 1 and "near ties" in report.findings[0].problem


def test_a_saved_program_is_not_compared_and_repeats_its_warnings(run):
    program = compile_model(parsed(THIRDS))
    program = replace(program, metadata={**program.metadata, "notes": ["mind the gap"]})
    status, (out, err), report = run(program)
    assert (status, report["verdict"], report["error"]) == (0, "not compared", None)
    assert out.startswith("not compared: 64 output values") and "warning: mind the gap" in err
    with pytest.raises(InputError, match="only a model can be checked"):
        Model(program, "reference").run([np.ones(64)], check=True)


def test_only_unusual_unknown_bits_are_suspect(run):
    assert "unknown bits" not in run(ARTICLE)[1].out
    _, (out, _), report = run(ARTICLE, "--patch", "0:Common.InDim=0x48001")
    assert report["verdict"] == "suspect" and "Common.InDim 0x8000 (task 0)" in out


@pytest.mark.parametrize("external", [False, True])
def test_an_open_model_keeps_one_version_of_its_file(tmp_path, external):
    def save(weight):
        model = parsed("(float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }")
        weights = np.eye(2, dtype=np.float32) * weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        (tmp_path / "weights").unlink(missing_ok=True)
        options = {"save_as_external_data": external, "location": "weights", "size_threshold": 0}
        onnx.save(model, tmp_path / "m.onnx", **options)

    save(2)
    model = Model(tmp_path / "m.onnx", "reference")
    for rows in (1, 3):
        save(5 + rows)
        assert (model.predict([np.ones((rows, 2))])[0] == 2).all()


def test_a_profile_goes_by_name():
    assert Model(ARTICLE, "reference", profile="a14").config.profile == "a14"
    with pytest.raises(InputError, match="no profile 'm9'"):
        Model(ARTICLE, profile="m9")


@pytest.mark.parametrize(
    ("settings", "terms", "problem"),
    [
        ({}, [1000] * 33, "a running sum ends at 32768"),
        ({"sum_integer_bits": 17}, [1000] * 33, None),
        ({"sum_integer_bits": 17}, [3e4] * 3 + [-3e4] * 2, "a running sum ends at 65536"),
        ({"sum_integer_bits": 24}, [3e4] * 3, "FP16 overflow in the cores"),
        ({"sum_fraction_bits": 17}, [1e-6] * 33, "the accumulator's step of 2^-17"),
        ({"sum_fraction_bits": 24}, [2**-18] * 33, None),
    ],
)
def test_the_check_follows_the_accumulators_format(settings, terms, problem):
    model = parsed(f"(float[1, {len(terms)}] x) => (float[1, 1] y) {{ y = MatMul(x, w) }}")
    ones = np.ones((len(terms), 1), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(ones, "w"))
    check = check_model(model, [terms], engine="reference", config=Config(**settings))
    assert [problem in finding.problem for finding in check.findings] == [True] * bool(problem)
