import warnings

import numpy as np
import pytest

from anesim.sim import Model
from anesim.toolchain.frontends import read_model
from anesim.toolchain.network import Weights

RANDOM = np.random.default_rng(0)
WEIGHTS = (RANDOM.standard_normal((32, 64)) / 8).astype(np.float32)

UNIFORM = {"mode": "uniform", "nbits": 4}
INT8, HALF = {"mode": "linear_symmetric"}, {"target_sparsity": 0.5}
STEPS = {
    "palettize": "OpPalettizerConfig",
    "linear_quantize": "OpLinearQuantizerConfig",
    "prune": "OpMagnitudePrunerConfig",
}


@pytest.fixture(scope="module")
def compressed(ct, mb, convert):
    """A linear layer after each of coremltools' `steps`."""
    import coremltools.optimize.coreml as cto

    def compressed(target, weights, **steps):
        model = convert(
            lambda x: mb.linear(x=x, weight=weights),
            (2, weights.shape[1]),
            target=target,
            fp16=True,
        )
        for index, (step, settings) in enumerate(steps.items()):
            config = getattr(cto, STEPS[step])(weight_threshold=weights.shape[0], **settings)
            with warnings.catch_warnings(action="ignore"):
                model = getattr(cto, f"{step}_weights")(
                    model, cto.OptimizationConfig(config), joint_compression=index > 0
                )
        return model

    return compressed


def matrix(model):
    (weights,) = read_model(model).constants()
    return weights


@pytest.mark.parametrize(
    ("target", "steps", "form"),
    [
        ("iOS16", {"palettize": UNIFORM}, "4-bit palette"),
        ("iOS16", {"palettize": {**UNIFORM, "nbits": 6}}, "6-bit palette"),
        ("iOS16", {"linear_quantize": INT8}, "int8"),
        ("iOS17", {"linear_quantize": {"mode": "linear", "dtype": "uint8"}}, "int8"),
        ("iOS16", {"prune": HALF}, "sparse float16"),
        ("iOS18", {"palettize": {**UNIFORM, "nbits": 3}}, "3-bit palette"),
        (
            "iOS18",
            {"palettize": {**UNIFORM, "granularity": "per_grouped_channel", "group_size": 8}},
            "4-bit palette",
        ),
        ("iOS18", {"palettize": {**UNIFORM, "enable_per_channel_scale": True}}, "4-bit palette"),
        (
            "iOS18",
            {"palettize": UNIFORM, "linear_quantize": {"granularity": "per_tensor"}},
            "4-bit palette",
        ),
        ("iOS18", {"linear_quantize": INT8}, "int8"),
        (
            "iOS18",
            {"linear_quantize": {"dtype": "int4", "granularity": "per_block", "block_size": 16}},
            "int4",
        ),
        ("iOS18", {"prune": HALF}, "sparse float16"),
        ("iOS18", {"prune": HALF, "palettize": UNIFORM}, "sparse 4-bit palette"),
        ("iOS18", {"prune": HALF, "linear_quantize": {"mode": "linear"}}, "sparse int8"),
    ],
)
def test_compressed_weights_keep_their_form_and_their_values(ct, compressed, target, steps, form):
    model = compressed(target, WEIGHTS, **steps)
    with warnings.catch_warnings(action="ignore"):
        expected = matrix(ct.optimize.coreml.decompress_weights(model)).data
    weights = matrix(model)
    assert isinstance(weights.stored, Weights)
    assert weights.stored.form == form
    np.testing.assert_allclose(weights.data, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.slow
def test_a_4_bit_package_reads_under_a_third_of_the_kernel_bytes(compressed, save):
    weights = (RANDOM.standard_normal((512, 1024)) / 32).astype(np.float32)
    x, reports = RANDOM.standard_normal((2, 1024)).astype(np.float16), []
    for steps in ({}, {"palettize": UNIFORM}):
        path = save(compressed("iOS16", weights, **steps))
        with Model(path, "native") as model:
            run = model.run([x])
        np.testing.assert_allclose(*run.outputs.values(), x @ matrix(path).data, atol=0.01)
        reports.append(run.report)
    assert reports[1].kernel_bytes <= 0.3 * reports[0].kernel_bytes
