import itertools
import warnings

import pytest

from anesim.toolchain.frontends import read_model


@pytest.fixture(scope="session")
def ct():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("coremltools", reason="needs the coreml extra")


@pytest.fixture(scope="session")
def mb(ct):
    return ct.converters.mil.Builder


@pytest.fixture(scope="session")
def convert(ct, mb):
    """An MLModel of `body`. Without `fp16`, its operations are saved exactly as they were built."""

    def convert(body, *specs, target="iOS18", fp16=False, **options):
        specs = [mb.TensorSpec(spec) if isinstance(spec, tuple) else spec for spec in specs]
        version = ct.target[target]
        if not fp16:
            options |= {"pass_pipeline": ct.PassPipeline.EMPTY}
        with warnings.catch_warnings(action="ignore"):
            program = mb.program(input_specs=specs, opset_version=version)(body)
            return ct.convert(
                program, minimum_deployment_target=version, skip_model_load=True, **options
            )

    return convert


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("packages"), itertools.count()

    def save(model):
        model.save(str(path := folder / f"model{next(numbers)}.mlpackage"))
        return path

    return save


@pytest.fixture(scope="session")
def evaluated():
    """The outputs of a model's network, in FP32."""

    def evaluated(model, **inputs):
        network = read_model(model, inputs=inputs)
        assert network.blockers == []
        values = network.evaluate(inputs)
        return [values[output.value] for output in network.outputs]

    return evaluated
