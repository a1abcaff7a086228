"""The greatest elements, and the best of the boxes that overlap."""

from typing import Any

import numpy as np

from ....network import Value
from .graph import Graph, on_host

__all__ = ["suppressed"]

_LOWEST = float(np.finfo(np.float32).min)


@on_host("topk")
def _top(
    g: Graph,
    x: Value,
    k: Any = 1,
    *,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> list[Value]:
    count = k.data.ravel() if (k := g.tensor(k)).is_constant else g.Reshape(k, [1])
    results = g.TopK(x, count, axis=axis, largest=int(not ascending), outputs=2)
    return results[: 1 + return_indices]


@on_host("argsort")
def _argsort(g: Graph, x: Value, *, axis: int = -1, ascending: bool = False) -> Value:
    _, order = _top(g, x, g.Gather(g.Shape(x), axis), axis=axis, ascending=ascending)
    return g.stating(order, x.shape)


def suppressed(
    g: Graph, boxes: Value, scores: Value, overlap: Any, least: Any, most: int, *, per_class: bool
) -> Value:
    """The indices of at most `most` boxes that are left, with the best first.

    `boxes` are [box][x, y, width, height], by their centres, and `scores` are [box][class]. Each
    counts only for its best class. It goes if its score is no more than `least`, or if its
    intersection over union with a better one is more than `overlap`.
    """
    best = g.ReduceMax(scores, [1], keepdims=0)
    rows = g.Unsqueeze(best, [0])
    if per_class:
        classes = g.Range(0, g.Gather(g.Shape(scores), 1), 1)
        own = g.Equal(g.Unsqueeze(classes, [1]), g.ArgMax(scores, axis=1, keepdims=0))
        rows = g.Where(own, best, -np.inf)
    limits = [most], g.Reshape(overlap, [1]), g.Reshape(least, [1])
    found = g.NonMaxSuppression(
        *(g.Unsqueeze(x, [0]) for x in (boxes, rows)), *limits, center_point_box=1
    )
    kept = g.Gather(found, 2, axis=1)
    return g.Gather(kept, g.Slice(_argsort(g, g.Gather(best, kept)), [0], [most]))


@on_host("non_maximum_suppression")
def _suppression(
    g: Graph,
    boxes: Value,
    scores: Value,
    iou_threshold: Value,
    score_threshold: Value | None = None,
    *,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> list[Value]:
    """The boxes, their scores, their indices and their number. If none is left, the best stays.

    From iOS 17 on there is no threshold and no number, and the boxes lie along the last axis.
    """

    def arranged(x: Value) -> Value:
        return x if score_threshold else g.Transpose(x, perm=[0, 2, 1])

    def padded(x: Value, fill: float) -> Value:
        spare = g.Concat([0], g.Sub(max_boxes, g.Shape(x, end=1)), axis=0)
        return g.stating(g.Pad(x, spare, fill, [0]), (max_boxes, *x.shape[1:]))

    images = []
    for image in range(boxes.shape[0]):
        places, marks = (g.Gather(arranged(x), image) for x in (boxes, scores))
        limits = iou_threshold, score_threshold or _LOWEST, max_boxes
        kept = suppressed(g, places, marks, *limits, per_class=per_class_suppression)
        count = g.Max(g.Shape(kept), 1)
        kept = g.Slice(
            g.Concat(kept, g.ArgMax(g.ReduceMax(marks, [1], keepdims=0)), axis=0), [0], count
        )
        rows = [padded(g.Gather(x, kept), 0.0) for x in (places, marks)]
        images.append([*rows, padded(kept, -1), g.Squeeze(count)])
    places, marks, indices, counts = (
        g.Concat(*(g.Unsqueeze(x, [0]) for x in parts), axis=0)
        for parts in zip(*images, strict=True)
    )
    return [arranged(places), arranged(marks), indices, *([counts] if score_threshold else [])]
