"""A bench for fixed-latency pipelines, and stimulus that dwells on the corners of FP16."""

import numpy as np
import pytest

CORNERS = [0x0000, 0x0001, 0x03FF, 0x0400, 0x3800, 0x3BFF, 0x3C00, 0x3C01, 0x7BFF, 0x7C00, 0x7E01]


class Stimulus:
    def __init__(self):
        self.rng = np.random.default_rng(2020)

    def words(self, *shape):
        """FP16 words: corners, any bits, values near one, and short fractions, which make ties."""
        rng = self.rng
        anything = rng.integers(1 << 15, size=shape)
        kinds = [
            rng.choice(CORNERS, shape),
            anything,
            rng.integers(0x3000, 0x4800, shape),
            anything & (-1 << rng.integers(5, 11, shape)),
        ]
        return np.choose(rng.integers(4, size=shape), kinds) | rng.integers(2, size=shape) << 15

    def word(self):
        return int(self.words(1)[0])

    def table(self, mode):
        """Arbitrary words under limits that let most inputs through."""
        rng = self.rng
        words = self.words(43)
        if rng.random() < 0.8:
            words[:2] = 0xFC00, 0x7C00
        resolution = rng.integers(-2, 8) if rng.random() < 0.7 else rng.integers(-40, 70)
        words[41] = resolution & 0xFFFF
        words[42] = mode | rng.choice([0, 0, 3, 6]) << 5
        return words


class Beats:
    """Drives a pipeline's `valid`, and checks `done` in every cycle."""

    def __init__(self):
        self.rng = np.random.default_rng(1)

    @staticmethod
    def pack(elements, bits):
        return sum((int(e) & ((1 << bits) - 1)) << (bits * i) for i, e in enumerate(elements))

    @staticmethod
    def unpack(beats, bits, width):
        return np.array([[b >> bits * i & ((1 << bits) - 1) for i in range(width)] for b in beats])

    def run(self, engine, inputs, output, *, latency, idle=0.1):
        """Feeds the lists in `inputs` a beat a cycle, with random gaps; returns the outputs."""
        beats = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
        due, results = set(), []
        beats.reverse()
        while beats or due:
            valid = bool(beats) and self.rng.random() >= idle
            engine.set("valid", int(valid))
            beat = beats.pop() if valid else dict.fromkeys(inputs, 0)
            for name, value in beat.items():
                engine.set(name, int(value))
            if valid and beat.get("last", True):
                due.add(engine.cycle + latency)
            engine.step()
            assert engine.get("done") == (engine.cycle in due)
            if engine.cycle in due:
                due.remove(engine.cycle)
                results.append(engine.get(output))
        return results


@pytest.fixture
def stimulus():
    return Stimulus()


@pytest.fixture
def beats():
    return Beats()
