import pytest
from matplotlib.figure import Figure

from anesim.cli.experiments import decode, kv_cache, whole_model
from anesim.cli.experiments.lab import Lab
from anesim.cli.experiments.results import Results
from anesim.toolchain.llama import FORMS, PARTS, Dimensions


def test_a_token_streams_every_matrix_once():
    assert round(whole_model.streamed_bytes("int8") / 1e6) == 134
    assert whole_model.streamed_bytes("fp16") == 4 * whole_model.streamed_bytes("4bit")


@pytest.mark.slow
def test_smaller_weights_decode_faster_and_a_longer_cache_slower(monkeypatch):
    monkeypatch.setattr(whole_model, "MODEL", Dimensions(1, 256, 512, 4, 2, 64))
    monkeypatch.setattr(kv_cache, "_CAPACITIES", [whole_model.CAPACITY, 256])
    results = Results()
    try:
        for experiment in (decode, kv_cache):
            for form in FORMS:
                experiment._measure_whole(Lab("native"), form, results)
            experiment._draw_whole(results, Figure().subplots())
    finally:
        whole_model.step.cache_clear()
    rates = [results[f"whole model, {form}"] for form in FORMS]
    assert rates[0].simulated < rates[1].simulated < rates[2].simulated
    for form, rate in zip(FORMS, rates, strict=True):
        times = [results[f"whole model, {form}: {part}"].simulated for part in PARTS]
        assert min(times) > 0
        assert sum(times) == pytest.approx(1e3 / rate.simulated)
        assert rate.simulated < rate.published
        growth = results[f"whole model, {form}: each 1,024 cached tokens"]
        assert growth.simulated > growth.published
