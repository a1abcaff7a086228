"""The reference model against what Apple's programs and chips are known to give."""

import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.testbench.silicon import Rig, load_probes

PROBES = load_probes()


@pytest.mark.cases(slow=lambda case: case.size == "large")
@pytest.mark.filterwarnings("ignore:(input|output) .* spans")  # some cases patch their program
def test_corpus(case):
    assert case.misses(Model(case.program, "reference").run(case.inputs()).buffers) == []


def test_a_case_notices_a_wrong_output(corpus):
    case = corpus.cases["conv_fill3"]
    assert case.misses(case.program.buffers(case.inputs())) == ["element 0 is 0.0, not 18.0"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if PROBES[name].is_fingerprint else [])
        for name in PROBES
    ],
)
def test_probe(name):
    probe = PROBES[name]
    assert probe.agrees(probe.simulate(Rig("reference"))) == (not probe.unmatched)


def test_a_tensor_too_large_for_the_host_is_refused(corpus):
    case = corpus.cases["relu_16"]
    program = case.program.patched(0, "Common.OutDim", 0x7FFF7FFF)
    with pytest.raises(InputError, match="at most 134,217,728 elements"):
        Model(program, "reference").run(case.inputs())
