"""The generator reaches every mode with valid jobs, and the comparison can fail."""

import itertools
from random import Random

import pytest

from anesim.hdl.registers import PaddingMode, Placement, PlanarOpMode, Reduction, TaskType
from anesim.testbench.random_jobs import SMALL_CHIP, draw_job, features
from anesim.testbench.random_jobs.compare import differences, run_on_reference
from anesim.testbench.random_jobs.gaps import Gaps
from anesim.testbench.random_jobs.job import L2_AFTER_BAR

FEATURES = {
    *("dense", "unicast", "no weights", "bias", "table", "sparse", "transpose", "groups"),
    *("integer MAC", "integer operand", "integer result", "stride 2", "strips"),
    *("uneven last round", "longer than KMem", "larger than L2", "run-time kernel"),
    *("kernel from L2", "broadcast", "reciprocal", "rsqrt", "epsilon", "square", "negated first"),
    *("maximum", "unit weights", "binary point 0", "masks only", "small source", "phases"),
    *("scales", "narrow plane", "narrowest strips", "depth", "in place", "loads ahead"),
    *("interleaved source", "interleaved result", "transposed source", "integer source"),
    *(f"{bits}-bit palette" for bits in (1, 4, 8)),
    *(f"padding {mode.name}" for mode in PaddingMode),
    *(f"{side} {placement.name}" for side in ("from", "to", "second") for placement in Placement),
    *(kind.name for kind in TaskType if kind != TaskType.NEURAL),
    *(operation.name for operation in PlanarOpMode),
    *(f"reduce {kind.name}" for kind in Reduction),
}


def jobs():
    return (draw_job(Random(seed), SMALL_CHIP) for seed in itertools.count())


def test_jobs_are_valid_and_reach_every_feature_and_event():
    reached = set()
    for job in itertools.islice(jobs(), 150):
        for counters in run_on_reference(job).counters:
            reached |= {name for name, count in vars(counters).items() if count}
        reached.update(*(features(task, SMALL_CHIP) for task in job.tasks))
    assert reached == FEATURES | {"macs", "saturated", "vanished", "overflowed", "infinities"}


@pytest.mark.parametrize("in_l2", [False, True])
@pytest.mark.parametrize(("offset", "kind"), [(0, "result"), (-1, "stray write")])
def test_one_wrong_bit_is_found_in_a_result_and_in_its_guard(in_l2, offset, kind):
    job, region = next(
        (job, region)
        for job in jobs()
        for region in job.regions
        if region.tensor and region.writer is not None and (region.bar is None) == in_l2
    )
    got, expected = run_on_reference(job), run_on_reference(job)
    assert list(differences(job, got, expected)) == []
    got.buffers[L2_AFTER_BAR if in_l2 else region.bar][region.start + offset] ^= 1
    (difference,) = differences(job, got, expected)
    assert (difference.kind, difference.task) == (kind, region.writer if offset == 0 else None)
    assert offset or "; 1 of " in difference.detail


def test_a_wrong_count_is_found():
    job = next(jobs())
    got, expected = run_on_reference(job), run_on_reference(job)
    got.counters[job.first].vanished += 1
    assert [(d.kind, d.task) for d in differences(job, got, expected)] == [("vanished", 0)]


def test_gaps_name_what_was_never_drawn_and_close_with_more_jobs():
    gaps, drawn = Gaps(), jobs()
    first = next(job for job in drawn if len(job.tasks) == 1 and "dense" in modes(job))
    gaps.note(first)
    kinds = ", ".join(kind.name for kind in TaskType if kind != TaskType.NEURAL)
    assert {f"Common.Cfg.TaskType: {kinds}", "PE.Cfg.OpMode: any"} < set(gaps.values())
    assert list(gaps.pairs()) == []

    for job in itertools.islice(drawn, 40):
        gaps.note(job)
    assert not any(line.startswith("Common.Cfg.TaskType") for line in gaps.values())
    never = {line.split(": ")[0]: line.split(": ")[1].split(", ") for line in gaps.pairs()}
    assert "to CHAINED" in never["from CHAINED"]  # a chain has two tasks
    assert not {"from DMA", "to DMA"} & set(never["from CHAINED"])


def modes(job):
    return features(job.tasks[0], job.config)
