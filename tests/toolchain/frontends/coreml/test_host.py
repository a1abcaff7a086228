"""The operations that the host runs, against NumPy and against onnxruntime's own layers."""

import numpy as np
import pytest

from anesim.sim import Model
from anesim.toolchain.frontends import read_model

pytestmark = pytest.mark.slow  # coremltools takes its time over each conversion

RANDOM = np.random.default_rng(0)
BOTH = pytest.mark.parametrize("target", ["iOS14", "iOS16"])  # a legacy network, and a program


def random(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@pytest.fixture
def gives(ct, convert, evaluated):
    """Asserts that `body` of the arrays gives `wanted`."""

    def gives(body, wanted, target="iOS18", **arrays):
        fp32 = {"compute_precision": ct.precision.FLOAT32} if target != "iOS14" else {}
        model = convert(body, *(x.shape for x in arrays.values()), target=target, **fp32)
        for at, pair in enumerate(zip(evaluated(model, **arrays), wanted, strict=True)):
            got, right = (np.atleast_1d(each).astype(float) for each in pair)
            np.testing.assert_allclose(got, right, 1e-4, 1e-5, err_msg=f"result {at}", strict=True)
        for got, right in zip(Model(model, "reference").predict(arrays), wanted, strict=True):
            np.testing.assert_allclose(got.astype(float), right, 1e-2, 1e-2)
        return model

    return gives


X, STEPS, STATE = random(3, 5), random(4, 2, 3), random(2, 2, 5)


def gates(count):
    return random(2, count * 5, 3), random(2, count * 5, 5) / 2, random(2, count * 5)


def reordered(weights, order):
    """From MIL's order of gates to ONNX's, with the second bias that ONNX has."""
    parts = [np.split(each, len(order), 1) for each in weights]
    ih, hh, bias = (np.concatenate([each[at] for at in order], 1) for each in parts)
    return ih, hh, np.concatenate([bias, 0 * bias], 1)


def named(weights, at=0, suffix=""):
    names = ("weight_ih", "weight_hh", "bias", "peephole")
    return {name + suffix: each[at] for name, each in zip(names, weights, strict=False)}


@BOTH
@pytest.mark.parametrize("every_step", [False, True])
def test_a_two_way_lstm_with_peepholes(mb, gives, net, target, every_step):
    weights, peepholes, cells = gates(4), random(2, 15), random(2, 2, 5)
    onnx_peepholes = peepholes.reshape(2, 3, 5)[:, [0, 2, 1]].reshape(2, 15)
    operands = *reordered(weights, [0, 2, 1, 3]), "", STATE, cells, onnx_peepholes
    net.LSTM(
        net.input(values=STEPS), *operands, hidden_size=5, direction="bidirectional", outputs=3
    )
    y, h, c = (np.concatenate(np.moveaxis(each, -3, 0), -1) for each in net.exact())
    given = named((*weights, peepholes)) | named((*weights, peepholes), 1, "_back")
    given |= {"initial_h": np.hstack(STATE), "initial_c": np.hstack(cells)}

    def body(x):
        return mb.lstm(x=x, direction="bidirectional", output_sequence=every_step, **given)

    model = gives(body, [y if every_step else h[None], h, c], target, x=STEPS)
    assert list(read_model(model).on_host.values()) == [
        "each of its steps waits for the one before"
    ]


@BOTH
@pytest.mark.parametrize(("layer", "order"), [("gru", [2, 0, 1]), ("rnn", [0])])
def test_a_reversed_layer_gives_its_steps_as_it_computes_them(mb, gives, net, target, layer, order):
    weights = [each[:1] for each in gates(len(order))]
    operands = net.input(values=STEPS[::-1].copy()), *reordered(weights, order), "", STATE[:1]
    getattr(net, layer.upper())(*operands, hidden_size=5, outputs=2)
    y, h = net.exact()
    given = {"initial_h": STATE[0], "direction": "reverse", "output_sequence": True}
    gives(
        lambda x: getattr(mb, layer)(x=x, **given, **named(weights)),
        [y[:, 0], h[0]],
        target,
        x=STEPS,
    )


@BOTH
def test_an_lstm_limits_its_cell_state(mb, gives, target):
    weights = {"weight_ih": np.ones((4, 1), np.float32), "weight_hh": np.zeros((4, 1), np.float32)}
    weights |= dict.fromkeys(("initial_h", "initial_c"), np.zeros((1, 1), np.float32))
    wanted = [[[[np.tanh(2.5)]]], [[np.tanh(2.5)]], [[2.5]]]
    gives(lambda x: mb.lstm(x=x, clip=2.5, **weights), wanted, target, x=np.full((4, 1, 1), 30.0))


@BOTH
def test_sorting(mb, gives, target):
    def body(x):
        return *mb.topk(x=x, k=2), mb.argsort(x=x, axis=0, ascending=True)

    gives(body, [-np.sort(-X)[:, :2], np.argsort(-X)[:, :2], np.argsort(X, 0)], target, x=X)


@BOTH
def test_a_shape_that_depends_on_the_data_passes_through_later_operations(mb, gives, target):
    def body(x):
        places = mb.non_zero(x=mb.greater(x=x, y=0.0))
        kept = mb.tanh(x=mb.mul(x=mb.gather_nd(x=x, indices=places), y=2.0))
        pairs = mb.transpose(x=mb.stack(values=[kept, mb.exp(x=kept)], axis=0), perm=[1, 0])
        return places, pairs, mb.relu(x=mb.reduce_sum(x=pairs, axes=[0])), mb.shape(x=pairs)

    kept = np.tanh(2 * X[X > 0])
    pairs = np.stack([kept, np.exp(kept)], 1)
    model = gives(body, [np.argwhere(X > 0), pairs, pairs.sum(0), pairs.shape], target, x=X)
    assert [y.value.is_open for y in read_model(model).outputs] == [True, True, False, False]


def test_settings_may_depend_on_the_data(mb, gives):
    def body(x):
        count = mb.reduce_sum(x=mb.cast(x=mb.greater(x=x, y=0.0), dtype="int32"), axes=[1])
        first = mb.slice_by_index(x=count, begin=[0], end=[1], squeeze_mask=[True])
        bounds = mb.concat(values=[[1], mb.expand_dims(x=first, axes=[0])], axis=0)
        masks = {"squeeze_mask": [True, False], "begin_mask": [False, True]}
        return (
            mb.slice_by_index(x=x, begin=[-1, 0], end=bounds, **masks),
            mb.slice_by_size(x=x, begin=bounds, size=[2, -1]),
            mb.range_1d(start=0, end=first, step=1),
            mb.fill(shape=bounds, value=0.5),
            mb.tile(x=x, reps=bounds),
            mb.pad(x=x, pad=mb.concat(values=[[0, 0], bounds], axis=0), constant_val=2.0),
            mb.reshape(x=mb.fill(shape=bounds, value=0.5), shape=[-1, 1, 0]),
            mb.reverse_sequence(x=x, lengths=count, seq_axis=1, batch_axis=0),
        )

    counts = (X > 0).sum(1)
    n, turned = counts[0], [np.r_[row[:k][::-1], row[k:]] for row, k in zip(X, counts, strict=True)]
    wanted = [X[-1, :n], X[1:, n:], np.arange(n), np.full((1, n), 0.5), np.tile(X, (1, n))]
    wanted += [np.pad(X, [(0, 0), (1, n)], constant_values=2)]
    gives(body, [*wanted, np.full((1, 1, n), 0.5), turned], x=X)


@BOTH
@pytest.mark.parametrize(
    ("mode", "function"),
    [("add", np.add), ("sub", np.subtract), ("div", np.divide), ("max", np.maximum)],
)
def test_scattering(mb, gives, target, mode, function):
    rows, updates, wanted = X.argmax(0), random(5, 5), [X.copy() for _ in range(4)]
    function.at(wanted[0], rows, updates)
    function.at(wanted[1], rows, updates)
    function.at(wanted[2], (rows, range(5)), updates[0])
    function.at(wanted[3], [2, 0], updates[:2])

    def body(x):
        at, given = mb.reduce_argmax(x=x, axis=0), {"data": x, "mode": mode}
        across, down = (mb.expand_dims(x=at, axes=[axis]) for axis in (0, 1))
        return (
            mb.scatter(indices=at, updates=updates, **given),
            mb.scatter_nd(indices=down, updates=updates, **given),
            mb.scatter_along_axis(indices=across, updates=updates[:1], **given),
            mb.scatter(indices=[2, 0], updates=updates[:2], **given),
        )

    gives(body, wanted, target, x=X)


BOXES = np.array([[[0, 0, 2, 2], [0.1, 0, 2, 2], [5, 5, 1, 1], [0, 0.1, 2, 2]]], np.float32)
SCORES = np.array([[[0.6, 0.1], [0.9, 0.2], [0.1, 0.3], [0.5, 0.7]]], np.float32)


@pytest.mark.parametrize("target", ["iOS14", "iOS16", "iOS17"])
@pytest.mark.parametrize(
    ("per_class", "least", "kept"), [(False, 0.2, [1, 2]), (True, 0.2, [1, 3, 2]), (True, 1.0, [1])]
)
def test_suppression_pads_what_is_left(mb, gives, target, per_class, least, kept):
    settings = {"iou_threshold": 0.5, "max_boxes": 4, "per_class_suppression": per_class}
    kept = [1, 3, 2] if target == "iOS17" and per_class else kept  # it has no threshold
    indices = np.array([kept + [-1] * (4 - len(kept))])
    boxes, scores = (x[0, indices] * (indices >= 0)[..., None] for x in (BOXES, SCORES))
    arrays, wanted = {"boxes": BOXES, "scores": SCORES}, [boxes, scores, indices, [len(kept)]]
    if target == "iOS17":
        arrays = {name: x.swapaxes(1, 2) for name, x in arrays.items()}
        wanted = [boxes.swapaxes(1, 2), scores.swapaxes(1, 2), indices]
    else:
        settings["score_threshold"] = least

    def body(boxes, scores):
        return mb.non_maximum_suppression(boxes=boxes, scores=scores, **settings)

    gives(body, wanted, target, **arrays)


def test_a_detectors_pipeline_ends_in_suppression(ct, mb, convert, tmp_path, evaluated):
    def body(x):
        return mb.relu(x=x, name="raw"), mb.add(
            x=mb.slice_by_size(x=x, begin=[0, 0], size=[4, 1]), y=BOXES[0], name="boxes"
        )

    detector = convert(body, (4, 2), target="iOS14").get_spec()
    last, whole = type(detector)(), type(detector)()
    last.description.input.extend(detector.description.output)
    whole.description.input.extend(detector.description.input)
    for model in (last, whole):
        least = model.description.input.add(name="least").type
        least.doubleType.SetInParent()
        least.isOptional = True
        for name in ("confidence", "coordinates"):
            model.description.output.add(name=name).type.multiArrayType.SetInParent()
    p = last.nonMaximumSuppression
    p.confidenceInputFeatureName, p.coordinatesInputFeatureName = "raw", "boxes"
    p.confidenceOutputFeatureName, p.coordinatesOutputFeatureName = "confidence", "coordinates"
    p.iouThreshold, p.confidenceThreshold, p.confidenceThresholdInputFeatureName = 0.3, 0.4, "least"
    whole.pipeline.models.extend([detector, last])
    (path := tmp_path / "detector.mlmodel").write_bytes(whole.SerializeToString())
    for given, kept in (
        ({}, [1]),
        ({"least": np.array(0.2)}, [1, 2]),
        ({"least": np.array(2)}, []),
    ):
        scores, boxes = evaluated(path, x=SCORES[0], **given)
        np.testing.assert_array_equal(scores, SCORES[0, kept])
        np.testing.assert_array_equal(boxes, (BOXES + SCORES[..., :1])[0, kept])
        scores, _ = Model(path, "reference").predict({"x": SCORES[0], **given})
        np.testing.assert_allclose(scores, SCORES[0, kept], 1e-3)


RAMP = (np.arange(4.0) + 10 * np.arange(3.0)[:, None])[None, None]  # 10 × row + column


@pytest.mark.parametrize(
    ("padding", "coordinates", "aligned", "points", "wanted"),
    [
        ("constant", "unnormalized", True, [[1.5, 1], [-0.5, 0], [9, 0]], [11.5, 3.5, 7]),
        ("border", "normalized_zero_to_one", True, [[0.5, 0.5], [2, 0], [0, 1]], [11.5, 3, 20]),
        (
            "border",
            "normalized_minus_one_to_one",
            False,
            [[0, 0], [-0.25, 0], [1, 1]],
            [11.5, 11, 23],
        ),
        ("reflection", "unnormalized", False, [[-1, 0], [4, 0], [0, 3]], [1, 2, 10]),
        ("symmetric", "unnormalized", True, [[-1, 0], [5, 0], [0, 3]], [0, 2, 20]),
    ],
)
def test_resampling(mb, gives, padding, coordinates, aligned, points, wanted):
    modes = {"sampling_mode": "bilinear", "padding_mode": padding, "padding_value": 7.0}
    modes |= {"coordinates_mode": coordinates, "align_corners": aligned}
    grid = np.array([[points]], np.float32)
    gives(lambda x: mb.resample(x=x, coordinates=grid, **modes), [[[[wanted]]]], x=RAMP)


def test_an_affine_map_that_mirrors(mb, gives):
    modes = {"sampling_mode": "bilinear", "padding_mode": "constant", "padding_value": 0.0}
    modes |= {"coordinates_mode": "normalized_minus_one_to_one", "align_corners": True}
    modes |= {"transform_matrix": [[-1.0, 0, 0, 0, 1, 0]], "output_height": 3, "output_width": 4}
    gives(lambda x: mb.affine(x=x, **modes), [RAMP[..., ::-1]], x=RAMP)


@pytest.mark.parametrize("target", ["iOS14", "iOS16", "iOS17"])
def test_boxes_are_cut_out_and_resized(mb, gives, target):
    boxes = np.array([[0, 1, 2, 3], [1, 0, 2, 4]], np.float32)
    wanted = np.array([[[[1, 2, 3], [21, 22, 23]]], [[[10, 12, 0], [20, 22, 0]]]])
    given = {"roi": boxes.reshape(2, 1, 4, 1, 1)}
    if target == "iOS17":
        given = {"boxes": boxes, "box_indices": [0, 0]}
    given |= {"target_height": 2, "target_width": 3, "sampling_mode": "ALIGN_CORNERS"}
    wanted = wanted if target == "iOS17" else wanted[:, None]
    gives(lambda x: mb.crop_resize(x=x, **given), [wanted], target, x=RAMP)


@BOTH
def test_random_numbers_have_their_distributions(mb, convert, target, evaluated):
    def body(x):
        return (
            mb.random_normal(shape=[4000], mean=3.0, stddev=2.0),
            mb.random_uniform(shape=[4000], low=1.0, high=2.0),
            mb.random_bernoulli(shape=[4000], prob=0.2),
            mb.random_categorical(x=x, mode="probs", size=4000),
        )

    drawn = evaluated(convert(body, (1, 2), target=target), x=np.array([[0.1, 0.9]]))
    moments = [(each.mean(), each.std()) for each in drawn]
    np.testing.assert_allclose(moments, [(3, 2), (1.5, 0.289), (0.2, 0.4), (0.9, 0.3)], 0.1)


@BOTH
@pytest.mark.parametrize("x", [abs(X), -abs(X)], ids=["taken", "not taken"])
def test_a_branch_on_the_data(mb, gives, target, x):
    def body(x):
        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        return mb.cond(pred=positive, _true_fn=lambda: mb.sqrt(x=x), _false_fn=lambda: mb.abs(x=x))

    gives(body, [np.sqrt(x) if x.sum() > 0 else -x], target, x=x)


def test_a_loop_whose_turns_depend_on_the_data(mb, gives):
    matrix = np.full((5, 5), 0.5, np.float32)

    def turn(count, y):
        return mb.add(x=count, y=1), mb.linear(x=y, weight=matrix)

    def body(x):
        def small(count, y):
            return mb.less(x=mb.reduce_max(x=y), y=100.0)

        return mb.while_loop(_cond=small, _body=turn, loop_vars=(0, x))

    gives(body, [6, np.full((3, 5), 2.5**6)], x=np.ones((3, 5)))


def test_a_loop_of_known_turns_fills_a_list_on_the_chip(mb, gives):
    def body(x):
        def turn(at, items):
            row = mb.tanh(x=mb.list_read(ls=rows, index=mb.sub(x=2, y=at)))
            return mb.add(x=at, y=1), mb.list_write(ls=items, index=at, value=row)

        empty = mb.make_list(init_length=3, elem_shape=(5,))
        rows = mb.list_scatter(ls=empty, indices=[0, 1, 2], value=x)
        loop = {"_cond": lambda at, items: mb.less(x=at, y=3), "_body": turn}
        return mb.list_gather(ls=mb.while_loop(loop_vars=(0, empty), **loop)[1], indices=[0, 1, 2])

    assert not read_model(gives(body, [np.tanh(X[::-1])], x=X)).on_host


def test_a_convolution_between_space_and_batch_is_a_dilated_one(mb, convert, evaluated):
    image, kernel = random(2, 1, 6, 9), random(2, 1, 2, 2)

    def body(x):
        blocks = mb.space_to_batch(x=x, block_shape=[2, 3], paddings=[[0, 2], [0, 0]])
        y = mb.conv(x=blocks, weight=kernel)
        spread = mb.batch_to_space(x=y, block_shape=[2, 3], crops=[[0, 2], [0, 0]])
        return spread, mb.conv(x=x, weight=kernel, dilations=[2, 3])

    np.testing.assert_allclose(*evaluated(convert(body, image.shape), x=image), atol=1e-5)
