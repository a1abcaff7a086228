"""The model that ends a detector's pipeline: of the boxes that overlap, it keeps the best."""

from typing import Any

import numpy as np

from ...network.operators import require
from ..model import Declaration
from .features import described
from .host import suppressed
from .reading import Reading
from .stage import Stage, Values

__all__ = ["Suppression"]

_ANY_NUMBER = 1 << 30


class Suppression(Stage):
    """It gives the scores and the coordinates of the boxes that are left, with the best first."""

    def __init__(self, description: Any, settings: Any) -> None:
        self.description, self._settings = description, settings
        self._names = settings.confidenceOutputFeatureName, settings.coordinatesOutputFeatureName
        stated = [feature for feature in description.output if feature.name in self._names]
        dtypes = {feature.name: described(feature).dtype for feature in stated}
        self.outputs = [Declaration(n, dtypes.get(n) or np.dtype(float), None) for n in self._names]
        self._fewest, self._most = 0, _ANY_NUMBER  # rows of zeros make up the fewest
        for array in (feature.type.multiArrayType for feature in stated):
            if rows := next(iter(array.shapeRange.sizeRanges), None):
                self._fewest = rows.lowerBound
                self._most = rows.upperBound if rows.upperBound >= 0 else _ANY_NUMBER
            elif array.shape and array.shape[0] > 0:
                self._fewest = self._most = array.shape[0]

    def read(self, reading: Reading, inputs: Values) -> Values:
        p, results = self._settings, dict.fromkeys(self._names)
        if None in inputs.values():
            return results
        with reading.b.source(reading.prefix + "boxes", "nonMaximumSuppression"):
            names = p.confidenceInputFeatureName, p.coordinatesInputFeatureName
            require(set(names) <= set(inputs), f"it needs the inputs {list(names)}")
            with reading.hosted() as g:
                scores, boxes = (g.cast(inputs[name], "float32") for name in names)
                overlap = inputs.get(p.iouThresholdInputFeatureName, p.iouThreshold)
                least = inputs.get(p.confidenceThresholdInputFeatureName, p.confidenceThreshold)
                per_class = p.pickTop.perClass
                kept = suppressed(g, boxes, scores, overlap, least, self._most, per_class=per_class)
                spare = g.Concat([0], g.Max(g.Sub(self._fewest, g.Shape(kept)), 0), axis=0)
                rows = self._most if self._fewest == self._most else None
                tensors = [
                    g.stating(g.Pad(g.Gather(x, kept), spare, 0.0, [0]), (rows, x.shape[1]))
                    for x in (scores, boxes)
                ]
            values = g.finish(reading.b, tensors, "which boxes are left depends on the data")
            results.update(zip(self._names, values, strict=True))
        return results
