import json
import shutil

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Model, Session
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.frontends import open_model, read_model

RANDOM = np.random.default_rng(0)
KERNEL = (RANDOM.standard_normal((4, 3, 3, 3)) / 4).astype(np.float32)
PICTURE = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)
ROOT = "Data/com.apple.CoreML"


@pytest.fixture(scope="module")
def classifier(ct, mb, convert, save):
    def body(image):
        scores = mb.reduce_mean(x=mb.conv(x=image, weight=KERNEL), axes=[2, 3])
        return mb.softmax(x=scores, name="scores")

    image = ct.ImageType("image", (1, 3, 6, 8), 1 / 128, [-1, 0, 1], ct.colorlayout.BGR)
    options = {"inputs": [image], "classifier_config": ct.ClassifierConfig(list("abcd"))}
    return save(convert(body, (1, 3, 6, 8), target="iOS16", fp16=True, **options))


def scores_of(planes):
    x = planes / 128 + np.reshape([-1, 0, 1], (3, 1, 1))
    seen = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    powers = np.exp(np.einsum("chwyx,ocyx->o", seen, KERNEL) / 24)
    return powers[None] / powers.sum()


def test_a_classifier_takes_raw_pixels_as_planes_or_as_a_picture(classifier):
    planes, model = PICTURE[..., ::-1].transpose(2, 0, 1), Model(classifier, "reference")
    for pixels in (planes[None], planes, PICTURE):
        (scores,) = model.predict([pixels])
        np.testing.assert_allclose(scores, scores_of(planes), atol=3e-3)
    assert open_model(classifier).labels == list("abcd")


def test_the_files_of_a_package_are_known(classifier):
    assert {p for p in classifier.rglob("*") if p.is_file()} <= open_model(classifier).files()


def test_a_flexible_input_has_its_default_shape_or_one_in_its_range(ct, mb, convert, save):
    rows = ct.RangeDim(1, 5, default=2)
    spec, inputs = (rows.symbol, 3), [ct.TensorType("x", (rows, 3))]
    path = save(convert(lambda x: mb.reshape(x=mb.relu(x=x), shape=[-1]), spec, inputs=inputs))
    model = Model(path, "reference")
    assert model.program.plan.inputs[0].shape == (2, 3)
    assert model.predict([[[-1, 2, 3]] * 4])[0].tolist() == [0, 2, 3] * 4
    with pytest.raises(InputError, match=r"'x' cannot have the shape \[6, 3\].* from 1 to 5"):
        model.predict([np.ones((6, 3))])


def test_the_chosen_function_runs_or_else_the_default_one(ct, mb, convert, save, tmp_path):
    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(str(save(convert(lambda x: mb.relu(x=x), (2,)))), "main", "main")
    functions.add_function(str(save(convert(lambda x: mb.abs(x=x), (2,)))), "main", "size")
    functions.default_function_name = "size"
    ct.utils.save_multifunction(functions, str(path := tmp_path / "two.mlpackage"))
    assert Model(path, "reference").predict([[-2, 3]])[0].tolist() == [2, 3]
    chosen = ct.models.MLModel(str(path), skip_model_load=True, function_name="main")
    assert Model(compile_model(chosen), "reference").predict([[-2, 3]])[0].tolist() == [0, 3]


@pytest.mark.parametrize("fp32", [False, True])
def test_a_package_says_whether_it_computes_in_fp32(ct, mb, convert, classifier, fp32):
    precision = ct.precision.FLOAT32 if fp32 else ct.precision.FLOAT16
    model = convert(lambda x: mb.relu(x=x), (2,), fp16=True, compute_precision=precision)
    assert open_model(model).computes_in_fp32 == fp32
    assert not open_model(classifier).computes_in_fp32  # though it scales its pixels in FP32


def test_an_integer_input_that_decides_a_shape_is_compiled_in(ct, mb, convert, save):
    end = mb.TensorSpec((1,), ct.converters.mil.mil.types.int32)
    path = save(convert(lambda x, n: mb.slice_by_index(x=mb.abs(x=x), begin=[0], end=n), (4,), end))
    model = Model(path, "reference")
    assert [model.predict([[1, -2, 3, 4], [n]])[0].tolist() for n in (1, 2)] == [[1], [1, 2]]
    assert list(read_model(path).on_host.values()) == ["'n' must be known at compile time"]


def test_every_layer_on_the_host_is_named_with_its_reason(mb, convert):
    def body(x):
        grid = np.zeros((1, 2, 2, 2), np.float32)
        settings = {"sampling_mode": "bilinear", "padding_mode": "border", "padding_value": 0.0}
        settings |= {"coordinates_mode": "unnormalized", "align_corners": True}
        return mb.argsort(x=mb.relu(x=mb.resample(x=x, coordinates=grid, **settings)))

    hosted = read_model(convert(body, (1, 1, 4, 4))).on_host
    reasons = {origin.operator: why for origin, why in hosted.items()}
    assert reasons == {"resample": "the chip has no sampler", "argsort": "the chip does not sort"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("old.mlmodel", "old.mlmodel: it holds no model"),
        ("built.mlmodelc", "compiled Core ML .mlmodelc .* the .mlpackage"),
        ("zipped.mlpackage", "is a folder, and this is a file"),
    ],
)
def test_another_format_is_named_with_the_way_out(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x08\x04")
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / name)


OUTSIDE = json.dumps({"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "../../x"}}})


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("Manifest.json", None, "Manifest.json: No such file"),
        ("Manifest.json", lambda data: b"[]", "names no root model"),
        ("Manifest.json", lambda data: OUTSIDE.encode(), "outside the package"),
        (f"{ROOT}/model.mlmodel", lambda data: data[:-9], "model.mlmodel: it is damaged"),
        (f"{ROOT}/model.mlmodel", lambda data: b"\xa2\x1f\x00", "it has no outputs"),
        (f"{ROOT}/weights/weight.bin", None, "weight.bin: No such file"),
        (f"{ROOT}/weights/weight.bin", lambda data: data[:-9], "weight.bin: it is truncated"),
        (f"{ROOT}/weights/weight.bin", lambda data: bytes(len(data)), "weight.bin: it is damaged"),
    ],
)
def test_a_damaged_package_is_refused(classifier, tmp_path, file, change, message):
    damaged = shutil.copytree(classifier, tmp_path / "damaged.mlpackage") / file
    damaged.write_bytes(change(damaged.read_bytes())) if change else damaged.unlink()
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "damaged.mlpackage")


@pytest.mark.slow
def test_no_changed_byte_gives_anything_but_a_network_or_a_refusal(classifier, tmp_path):
    package = shutil.copytree(classifier, tmp_path / "changed.mlpackage")
    whole, refused = (package / ROOT / "model.mlmodel").read_bytes(), 0
    for at in RANDOM.choice(len(whole), 400, replace=False):
        changed = bytes([whole[at] ^ 1 << RANDOM.integers(8)])
        (package / ROOT / "model.mlmodel").write_bytes(whole[:at] + changed + whole[at + 1 :])
        try:
            refused += bool(read_model(package).blockers)
        except InputError:
            refused += 1
    assert 100 < refused < 400


def test_token_numbers_that_come_as_floats_are_not_rounded(mb, convert, save):
    table = np.arange(5000, dtype=np.float32)[:, None] % 7

    def body(ids):
        return mb.relu(x=mb.gather(x=table, indices=mb.cast(x=ids, dtype="int32")))

    (rows,) = Model(save(convert(body, (2,))), "reference").predict([[4097, 4099]])
    assert rows.tolist() == [[4097 % 7], [4099 % 7]]


@pytest.mark.parametrize("fp16", [False, True])
def test_a_mac_keeps_an_fp32_package_off_its_engine(ct, mb, convert, fp16):
    precision = ct.precision.FLOAT16 if fp16 else ct.precision.FLOAT32
    model = convert(
        lambda x: mb.conv(x=x, weight=KERNEL), (1, 3, 6, 8), fp16=True, compute_precision=precision
    )
    assert compile_model(model).task_count > 0
    (place,) = compile_model(model, placement="apple").metadata["placement"]
    assert (place["on"], "FP32" in place["why"]) == ("chip" if fp16 else "host", not fp16)


def test_the_host_keeps_a_state_that_it_reads(ct, mb, convert):
    def body(x, total):
        angle = mb.atan(x=mb.read_state(input=total))
        return mb.coreml_update_state(state=total, value=mb.add(x=angle, y=x))

    fp16 = ct.converters.mil.mil.types.fp16
    model = convert(body, mb.TensorSpec((4,), fp16), mb.StateTensorSpec((4,), fp16))
    session, wanted = Session(model, "reference"), np.zeros(4)
    for x in RANDOM.standard_normal((3, 4)):
        np.testing.assert_allclose(
            *session.predict([x]), wanted := np.arctan(wanted) + x, atol=5e-3
        )
    np.testing.assert_allclose(*Model(model, "reference").predict([x]), x, atol=2e-3)
