"""Pooling in FP32. onnx's evaluator takes seconds for one layer, and misplaces some windows."""

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

__all__ = ["POOLS", "pool"]

POOLS = ("AveragePool", "MaxPool")


def pool(proto: onnx.NodeProto, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The node's result, which has `shape`. Either kind of pooling can go axis by axis."""
    settings = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
    rank, mode = x.ndim - 2, settings.get("auto_pad", b"NOTSET")
    for index, taps in enumerate(settings["kernel_shape"]):
        stride, gap = (settings.get(key, [1] * rank)[index] for key in ("strides", "dilations"))
        x = x.swapaxes(2 + index, -1)
        inputs, outputs, reach = x.shape[-1], shape[2 + index], (taps - 1) * gap + 1
        span = (outputs - 1) * stride + reach
        before, after = settings.get("pads", [0] * 2 * rank)[index::rank]
        if mode.startswith(b"SAME"):
            before, after = (max(span - inputs, 0) + (mode == b"SAME_LOWER")) // 2, span
        positions = np.arange(span) - before
        places = sliding_window_view(positions, reach)[::stride, ::gap]  # [output][tap]
        inside, values = (places >= 0) & (places < inputs), x.take(places, -1, mode="clip")
        if proto.op_type == "MaxPool":
            x = values.max(-1, where=inside, initial=-np.inf)
        else:
            counted = places < inputs + after if settings.get("count_include_pad") else inside
            x = values.sum(-1, where=inside) / counted.sum(-1, dtype=np.float32)
        x = x.swapaxes(2 + index, -1)
    return x
