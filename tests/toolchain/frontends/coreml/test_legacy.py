"""Legacy networks. What the converter writes must mean the same as the ML program of the same
source, and the layers that only older tools wrote are compared with NumPy.
"""

import warnings

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.frontends import open_model, read_model
from anesim.toolchain.network import Weights

RANDOM = np.random.default_rng(0)


def random(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


X, W, V, B = random(2, 4, 6, 5), random(6, 2, 3, 2), random(4, 3, 3, 2), random(4)
CUBE, DENSE = random(3, 2, 2, 3, 2), random(3, 5)
PADS = {"pad_type": "custom", "pad": [1, 0, 2, 1]}


def cube(mb, x):
    return mb.reshape(x=x, shape=[1, 2, 4, 6, 5])


FAMILIES = {
    "convolutions": lambda mb, x: [
        mb.conv(x=x, weight=W, bias=W[:, 0, 0, 0], groups=2, strides=[2, 1], **PADS),
        mb.conv(x=x, weight=W, groups=2, dilations=[2, 1], pad_type="same"),
        mb.conv(x=x, weight=W, groups=2, pad_type="same_lower"),
        mb.conv_transpose(x=x, weight=V, groups=2, strides=[2, 3], **PADS),
        mb.conv_transpose(x=x, weight=V, strides=[2, 2], pad_type="same"),
        mb.conv(x=cube(mb, x), weight=CUBE, strides=[1, 2, 1], pad_type="same"),
        mb.conv_transpose(x=cube(mb, x), weight=CUBE[:2], strides=[1, 2, 1]),
    ],
    "products": lambda mb, x: [
        mb.linear(x=mb.reshape(x=x, shape=[8, 6, 5]), weight=DENSE, bias=B[:3]),
        mb.matmul(x=x, y=DENSE.T),
        mb.matmul(x=x, y=mb.relu(x=x), transpose_x=True),
        mb.gather(x=DENSE, indices=mb.reduce_argmax(x=mb.reduce_sum(x=x, axes=[1]), axis=0)),
    ],
    "pools": lambda mb, x: [
        mb.max_pool(x=x, kernel_sizes=[3, 2], strides=[2, 2], pad_type="same"),
        mb.avg_pool(x=x, kernel_sizes=[3, 3], exclude_padding_from_average=True, **PADS),
        mb.avg_pool(x=x, kernel_sizes=[3, 2], strides=[2, 2], pad_type="valid", ceil_mode=True),
        mb.l2_pool(x=x, kernel_sizes=[2, 2], pad_type="valid"),
        mb.avg_pool(x=cube(mb, x), kernel_sizes=[2, 3, 2], strides=[1, 2, 2], pad_type="same"),
        mb.reduce_max(x=x, axes=[2, 3], keep_dims=True),
    ],
    "normalisations": lambda mb, x: [
        mb.batch_norm(x=x, mean=B, variance=B * B, gamma=B + 1, beta=-B),
        mb.instance_norm(x=x, gamma=B, beta=-B),
        mb.layer_norm(x=x, axes=[3], gamma=DENSE[0], beta=DENSE[1]),
        mb.layer_norm(x=mb.reshape(x=x, shape=[48, 5]), axes=[1], gamma=DENSE[0], beta=DENSE[1]),
        mb.l2_norm(x=x),
        mb.local_response_norm(x=x, size=3, alpha=0.5),
        mb.softmax(x=x, axis=2),
    ],
    "activations": lambda mb, x: [
        *(getattr(mb, name)(x=x) for name in ("relu6", "silu", "softsign", "softplus", "gelu")),
        *(getattr(mb, name)(x=x) for name in ("abs", "exp", "exp2", "erf", "sin", "floor", "tanh")),
        *(getattr(mb, name)(x=x, alpha=0.3) for name in ("elu", "leaky_relu", "thresholded_relu")),
        *(getattr(mb, name)(x=x, alpha=0.3, beta=0.7) for name in ("scaled_tanh", "sigmoid_hard")),
        *(getattr(mb, name)(x=x, alpha=0.3, beta=0.7) for name in ("clip", "clamped_relu")),
        *(getattr(mb, name)(x=mb.abs(x=x), epsilon=0.1) for name in ("log", "rsqrt", "inverse")),
        mb.prelu(x=x, alpha=B),
        mb.softplus_parametric(x=x, alpha=B, beta=B / 2),
    ],
    "arithmetic": lambda mb, x: [
        *(
            getattr(mb, name)(x=x, y=y)
            for name in ("add", "sub", "mul", "real_div", "maximum", "minimum", "floor_div")
            for y in (0.7, DENSE[0])
        ),
        mb.pow(x=x, y=2.0),
        mb.select(
            cond=mb.logical_xor(x=mb.less(x=x, y=0.5), y=mb.greater(x=x, y=-1.0)), a=x, b=1.0
        ),
        mb.cast(x=mb.cast(x=mb.mul(x=x, y=3.0), dtype="int32"), dtype="fp32"),
        *(getattr(mb, f"reduce_{n}")(x=x, axes=[0, 2]) for n in ("l2_norm", "log_sum_exp", "min")),
        mb.cumsum(x=x, axis=2, exclusive=True, reverse=True),
    ],
    "resizing": lambda mb, x: [
        mb.upsample_nearest_neighbor(x=x, scale_factor_height=2, scale_factor_width=3),
        mb.upsample_bilinear(x=x, scale_factor_height=2, scale_factor_width=2),
        mb.upsample_bilinear(x=x, scale_factor_height=1.5, align_corners=False),
        *(
            mb.resize_bilinear(x=x, target_size_height=4, target_size_width=7, sampling_mode=mode)
            for mode in ("DEFAULT", "ALIGN_CORNERS", "OFFSET_CORNERS", "STRICT_ALIGN_CORNERS")
        ),
        mb.pixel_shuffle(x=x, upscale_factor=2),
        mb.space_to_depth(x=mb.depth_to_space(x=x, block_size=2), block_size=2),
        mb.crop(x=x, crop_height=[1, 2], crop_width=[0, 1]),
        *(mb.pad(x=x, pad=[1, 2, 0, 1], mode=mode) for mode in ("reflect", "replicate")),
        mb.pad(x=x, pad=[1, 0, 0, 0, 2, 1], constant_val=0.5),
    ],
    "movement": lambda mb, x: [
        mb.transpose(x=x, perm=[2, 0, 3, 1]),
        mb.reshape(x=x, shape=[0, -1, 0, 1]),
        mb.flatten2d(x=x, axis=2),
        mb.squeeze(x=mb.expand_dims(x=x, axes=[1])),
        mb.reverse(x=x, axes=[1, 3]),
        mb.concat(values=[x, mb.relu(x=x)], axis=2, interleave=True),
        mb.stack(values=[x, mb.relu(x=x)], axis=-2),
        *mb.split(x=x, split_sizes=[1, 4], axis=3),
        mb.tile(x=x, reps=[1, 2, 1, 3]),
        mb.slice_by_index(x=x, begin=[0, 1, 4, 0], end=[1, 3, 0, 5], stride=[1, 1, -2, 2]),
        mb.slice_by_size(x=x, begin=[0, 1, 2, 0], size=[1, 2, -1, 3]),
        mb.band_part(x=x, lower=1, upper=2),
        mb.sliding_windows(x=x, axis=2, size=3, stride=2),
        mb.gather(x=x, indices=[3, 0], axis=1),
        mb.gather_nd(x=x, indices=[[1, 2], [0, 3]]),
        mb.one_hot(indices=mb.reduce_argmin(x=x), one_hot_vector_size=5),
    ],
    "control": lambda mb, x: [
        mb.while_loop(
            _cond=lambda i, y: mb.less(x=i, y=3),
            _body=lambda i, y: (mb.add(x=i, y=1), mb.add(x=mb.tanh(x=y), y=x)),
            loop_vars=(0, x),
        )[1]
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_converted_network_means_what_its_program_does(mb, convert, family, evaluated):
    def body(x):
        return FAMILIES[family](mb, x)

    legacy = convert(body, X.shape, target="iOS14")
    assert legacy.get_spec().WhichOneof("Type") == "neuralNetwork"
    program = convert(body, X.shape, target="iOS16")
    pairs = zip(evaluated(legacy, x=X), evaluated(program, x=X), strict=True)
    for output, (got, wanted) in zip(open_model(program).outputs, pairs, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=output.name)


@pytest.fixture
def build(ct):
    """A builder for blobs of five axes, as before iOS 13. The shapes are those of its inputs."""

    def build(outputs="y", mode=None, **shapes):
        arrays = [(name, ct.models.datatypes.Array(*shape)) for name, shape in shapes.items()]
        results = [(name, None) for name in outputs.split()]
        return ct.models.neural_network.NeuralNetworkBuilder(arrays, results, mode)

    return build


@pytest.fixture
def saved(tmp_path):
    def saved(specification):
        (path := tmp_path / "model.mlmodel").write_bytes(specification.SerializeToString())
        return path

    return saved


IMAGE = X[0]
OLD = {
    "permute": (("permute", [0, 3, 1, 2]), {}, IMAGE.transpose(2, 0, 1)),
    "flatten": (("flatten", 1), {}, IMAGE.transpose(1, 2, 0).reshape(-1, 1, 1)),
    "reshape": (
        ("reshape",),
        {"target_shape": (10, 3, 4), "mode": 1},
        IMAGE.transpose(1, 2, 0).reshape(3, 4, 10).transpose(2, 0, 1),
    ),
    "slice": (
        ("slice",),
        {"axis": "height", "start_index": 1, "end_index": -1, "stride": 2},
        IMAGE[:, 1:-1:2],
    ),
    "scale": (
        ("scale", B, X[1, :1], True),
        {"shape_scale": [4], "shape_bias": [1, 6, 5]},
        IMAGE * B[:, None, None] + X[1, :1],
    ),
    "mean": (
        ("mvn",),
        {"across_channels": False, "normalize_variance": False},
        IMAGE - IMAGE.mean((1, 2), keepdims=True),
    ),
    "reduce": (("reduce",), {"axis": "C", "mode": "l1"}, abs(IMAGE).sum(0, keepdims=True)),
    "unary": (("unary",), {"mode": "abs", "shift": 1, "scale": 2}, abs(2 * IMAGE + 1)),
    "softmax": (("softmax",), {}, np.exp(IMAGE) / np.exp(IMAGE).sum(0)),
    "repeat": (("sequence_repeat", 2), {}, np.stack([IMAGE[None]] * 2)),
}


@pytest.mark.parametrize("case", OLD)
def test_a_layer_of_five_axes(build, saved, case, evaluated):
    (kind, *arguments), settings, wanted = OLD[case]
    builder = build(x=IMAGE.shape)
    getattr(builder, f"add_{kind}")("it", *arguments, input_name="x", output_name="y", **settings)
    (y,) = evaluated(saved(builder.spec), x=IMAGE)
    np.testing.assert_allclose(y, np.array(wanted, ndmin=5), 1e-5, 1e-6, strict=True)


def test_tokens_that_come_as_a_sequence_of_doubles_are_not_rounded(build, saved):
    builder, table = build(x=(1,)), np.arange(10000, dtype=np.float32).reshape(2, 5000) % 7
    builder.add_embedding("rows", table, B[:2], 5000, 2, True, "x", "y")
    (y,) = Model(saved(builder.spec), "reference").predict([[[[4097.0]], [[4099.0]]]])
    np.testing.assert_allclose(y.reshape(2, 2), table.T[[4097, 4099]] + B[:2], atol=5e-3)


KERNEL, MATRIX = random(8, 3, 3, 3) / 4, random(5, 8)
PICTURE = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)


@pytest.fixture
def classifier(build):
    builder = build("scores", "classifier", image=(3, 6, 8))
    window = 3, 3, 1, 1, "valid", 1
    builder.add_convolution("conv", 3, 8, *window, KERNEL.transpose(2, 3, 1, 0), None, False)
    builder.spec.neuralNetworkClassifier.layers[0].input[0] = "image"
    builder.add_activation("relu", "RELU", "out", "out")  # in place, as in Caffe
    builder.add_pooling("pool", 0, 0, 1, 1, "AVERAGE", "VALID", "out", "means", is_global=True)
    builder.add_inner_product("dense", MATRIX, None, 8, 5, False, "means", "logits")
    builder.add_softmax("softmax", "logits", "scores")
    builder.set_pre_processing_parameters(["image"], True, -1, 0, 1, image_scale=1 / 128)
    builder.set_class_labels(list("abcde"))
    return builder.spec


def scores_of(picture):
    x = (picture / 128 + [-1, 0, 1])[..., ::-1].transpose(2, 0, 1)
    seen = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    powers = np.exp(MATRIX @ np.einsum("chwyx,ocyx->ohw", seen, KERNEL).clip(0).mean((1, 2)))
    return powers[None] / powers.sum()


def test_a_classifier_scales_its_picture_and_has_labels(classifier, saved):
    (scores,) = Model(saved(classifier), "reference").predict([PICTURE])
    np.testing.assert_allclose(scores, scores_of(PICTURE), atol=3e-3)
    assert open_model(saved(classifier)).labels == list("abcde")


def test_a_mean_image_is_subtracted(classifier, saved, evaluated):
    network = classifier.neuralNetworkClassifier
    scaler, mean = network.preprocessing.pop(), RANDOM.integers(0, 99, PICTURE.shape)
    network.preprocessing.add().meanImage.meanImage.extend(mean[..., ::-1].transpose(2, 0, 1).flat)
    network.preprocessing.append(scaler)
    (scores,) = evaluated(saved(classifier), image=PICTURE)
    np.testing.assert_allclose(scores, scores_of(PICTURE - mean), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bits", "mode", "form"),
    [
        (16, "_linear_quantization", None),
        (8, "_linear_quantization", "int8"),
        (8, "_linear_quantization_symmetric", "int8"),
        (5, "_linear_quantization", "int5"),
        (3, "_lookup_table_quantization_linear", "3-bit palette"),
    ],
)
def test_quantised_weights_keep_their_form(ct, mb, convert, saved, bits, mode, form, evaluated):
    tools, flat = ct.models.neural_network.quantization_utils, W.copy()
    flat[1], flat[2] = 0, 0.5  # channels with no range to scale

    def body(x):
        up = mb.conv_transpose(x=x, weight=V)
        return (
            mb.conv(x=x, weight=flat, bias=W[:, 0, 0, 0], groups=2),
            up,
            mb.matmul(x=x, y=DENSE.T),
        )

    specification = convert(body, X.shape, target="iOS14").get_spec()
    everything = tools.QuantizedLayerSelector()
    with warnings.catch_warnings(action="ignore"):
        tools._quantize_spec_weights(specification, bits, mode, selector=everything)
    stored = [value.stored for value in read_model(saved(specification)).constants()]
    assert {each.form for each in stored if isinstance(each, Weights)} == {form} - {None}
    got = evaluated(saved(specification), x=X)
    if form:
        tools._dequantize_nn_spec(specification.neuralNetwork)
    else:
        specification = convert(body, X.shape, target="iOS14").get_spec()
    for ours, theirs in zip(got, evaluated(saved(specification), x=X), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 if form else 1e-2)


def test_a_pipeline_hands_results_on_by_name(ct, build, saved):
    first, second = build("h", x=(5,)), build(mode="regressor", h=(3,), z=(3,))
    first.add_inner_product("layer", DENSE, None, 5, 3, False, "x", "h")
    second.add_elementwise("layer", ["h", "z"], "y", "DOT")
    array = ct.models.datatypes.Array
    pipeline = ct.models.pipeline.PipelineRegressor([("x", array(5)), ("z", array(3))], "y")
    pipeline.spec.pipelineRegressor.pipeline.models.extend([first.spec, second.spec])
    (y,) = Model(saved(pipeline.spec), "reference").predict([DENSE[0], B[:3]])
    assert y.item() == pytest.approx(DENSE @ DENSE[0] @ B[:3], rel=5e-3)
    names = {node.name for node in read_model(saved(pipeline.spec)).nodes}
    assert {"model0/layer", "model1/layer"} <= names


def test_a_pipeline_of_programs_finds_the_weights_of_each(ct, mb, convert, save, evaluated):
    first = convert(lambda x: mb.linear(x=x, weight=DENSE, name="h"), (2, 5))
    second = convert(lambda h: mb.linear(x=h, weight=V[:, :, 0, 0]), (2, 3))
    (y,) = evaluated(save(ct.utils.make_pipeline(first, second)), x=DENSE[:2])
    np.testing.assert_allclose(y, DENSE[:2] @ DENSE.T @ V[:, :, 0, 0].T, 2e-3, 1e-2)


def test_what_cannot_be_read_is_named(classifier, saved):
    classifier.neuralNetworkClassifier.layers[1].custom.className = "Swish"
    (blocker,) = read_model(saved(classifier)).blockers
    assert blocker[:3] == ("custom", "relu", "its code is in the app, not in the model")
    classifier.treeEnsembleClassifier.SetInParent()
    with pytest.raises(InputError, match=r"model.mlmodel: .* kind treeEnsembleClassifier"):
        read_model(saved(classifier))


@pytest.mark.slow
def test_no_changed_byte_gives_anything_but_a_network_or_a_refusal(classifier, tmp_path):
    whole, refused = classifier.SerializeToString(), 0
    weights = range(at := whole.index(KERNEL.tobytes()), at + KERNEL.nbytes)
    for at in sorted(set(range(len(whole))) - set(weights)):
        changed = bytes([whole[at] ^ 1 << RANDOM.integers(8)])
        (tmp_path / "changed.mlmodel").write_bytes(whole[:at] + changed + whole[at + 1 :])
        try:
            refused += bool(read_model(tmp_path / "changed.mlmodel").blockers)
        except InputError:
            refused += 1
    assert refused > 100


def test_a_recurrent_layer_starts_from_zero_and_clips_its_sum(build, saved, evaluated):
    builder, one = build("y last", x=(1,), first=(1,)), np.ones((1, 1))
    builder.add_simple_rnn("sum", one, one, None, 1, 1, "RELU", ["x", "first"], ["y", "last"], True)
    builder.spec.description.input[1].type.isOptional = True
    y, last = evaluated(saved(builder.spec), x=np.full((3, 1, 1), 20.0))
    assert (y.ravel().tolist(), last.item()) == ([20, 40, 50], 50)
