"""`Session`: a model whose weights and state stay in the device's memory between jobs."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...toolchain.analysis.accuracy import Accuracy, measure
from ...toolchain.frontends import ModelSource, Shapes, is_model, open_model
from ...toolchain.frontends.signature import as_arrays, by_name
from ..runners.arrays import Arrays, Inputs
from ..runners.base import RunOptions
from ..runners.installed import Installed, Run, open_runner
from ..runners.totals import joined
from ..verdict import Judgement, Output, Verdict
from .cache import Block, Cache
from .host_states import HostStates
from .opening import open_cache
from .ports import Ports
from .programs import Programs
from .states import StateMemory

__all__ = ["Session"]


class _Checkpoint(NamedTuple):
    """The host's copy of the states after the last step that ended well."""

    states: Mapping[str, np.ndarray]
    length: int = 0


class Session:
    """A decoder or another stateful model, ready to run step by step.

        with Session("decoder.onnx", capacity=256) as session:
            (logits,) = session.predict([prompt])
            (logits,) = session.predict([[logits[0, -1].argmax()]])

    `model` is a Core ML model with states, or a model with its KV cache as past inputs and present
    outputs. The session keeps such a cache of up to `capacity` tokens, leaves it out of the inputs
    and outputs, and supplies the attention mask and the positions. `mask` and `positions` name
    those inputs if their names contain no "mask" and "pos". A step may bring any number of tokens,
    which go through the chip in jobs of `block`. The other arguments are those of `Model`.

    Each job is compared with the model as written, in FP32 and from the same states.
    A step that fails or is interrupted changes nothing, and can be repeated.
    """

    def __init__(
        self,
        model: ModelSource,
        engine: str = "auto",
        config: Config | None = None,
        *,
        capacity: int | None = None,
        block: int = 16,
        shapes: Shapes | None = None,
        mask: str | None = None,
        positions: str | None = None,
    ) -> None:
        if isinstance(model, str | PathLike) and not is_model(model):
            raise InputError(
                f"{model}: a session compiles its own programs from .onnx or .mlpackage"
            )
        self._runner = open_runner(engine, config)
        self.engine, self.config = self._runner.name, self._runner.config
        self._model, self._shapes = open_model(model), shapes or {}
        self._model.hold()
        self._cache: Cache | None = None
        if not self._model.states:
            ports = Ports(self._model, self._shapes, mask, positions)
            self._cache = open_cache(ports, capacity, block)
        elif capacity is not None:
            raise InputError("a model with states of its own has its own capacity")
        self._programs = Programs(self._runner)
        self._checkpoint = _Checkpoint({})
        self._memory: StateMemory | HostStates | None = None
        self._memory_is_current = False

    @property
    def capacity(self) -> int | None:
        """The tokens that the cache can hold. It is None for Core ML's states."""
        return self._cache.capacity if self._cache else None

    @property
    def length(self) -> int:
        """The tokens in the cache. It stays 0 for Core ML's states."""
        return self._checkpoint.length

    @property
    def states(self) -> dict[str, np.ndarray]:
        """A copy of each state by name, or of each cache by the name of its past input."""
        states = {name: array.copy() for name, array in self._checkpoint.states.items()}
        return self._cache.as_pasts(states) if self._cache else states

    def predict(self, inputs: Inputs) -> list[np.ndarray]:
        """One step's outputs for `inputs`: a list in the model's order, or a mapping by name.

        It warns if they are wrong.
        """
        run = self.run(inputs)
        if run.report.verdict == Verdict.WRONG:
            warnings.warn(run.report.headline.partition("; --check")[0], stacklevel=2)
        return list(run.outputs.values())

    def run(self, inputs: Inputs, **options: Any) -> Run:
        """Like `predict`, but with the report too. The options apply to each job of the step."""
        watching, arrays = RunOptions(**options), as_arrays(inputs)
        if self._cache:
            run, accuracy, length = self._decode(self._cache, arrays, watching)
        else:
            network, length = self._model.network(shapes=self._shapes, inputs=arrays), 0
            installed = self._programs.get(arrays, lambda: network)
            run = self._job(installed, arrays, watching)
            named = by_name(arrays, [port.name for port in installed.program.plan.inputs])
            accuracy = measure(network, {**named, **self._checkpoint.states}, run.outputs)
        assert self._memory
        states = self._memory.read(length)
        self._checkpoint = _Checkpoint(states, length)
        self._memory_is_current = True
        outputs = [Output.of(name, array) for name, array in run.outputs.items()]
        judgement = Judgement(outputs, accuracy)
        return replace(run, report=replace(run.report, judgement=judgement))

    def reset(self, states: Mapping[str, Any] | None = None) -> None:
        """Starts again, from empty states or from a copy such as `states` gives."""
        names = self._cache.names if self._cache else [state.name for state in self._model.states]
        given = by_name(states or {}, names)
        for name, array in given.items():
            if array.dtype.kind not in "biuf":
                raise InputError(f"state {name!r} must hold real numbers, not {array.dtype}")
        given = {name: array.astype(np.float16) for name, array in given.items()}
        checkpoint = _Checkpoint(given)
        if self._cache and given:
            checkpoint = _Checkpoint(*self._cache.from_pasts(given))
        for declared in self._model.states:
            if declared.name in given and given[declared.name].shape != declared.shape:
                raise InputError(f"state {declared.name!r} must have shape {declared.shape}")
        self._memory_is_current = False
        self._checkpoint = checkpoint

    def close(self) -> None:
        """Ends the simulation. Another step would start one, with the states as they are."""
        self._runner.close()
        self._programs.free()
        self._memory, self._memory_is_current = None, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _decode(
        self, cache: Cache, arrays: Arrays, options: RunOptions
    ) -> tuple[Run, Accuracy, int]:
        tokens, length = cache.tokens(arrays, self.length), self.length
        blocks, runs = list(cache.blocks(tokens)), list[Run]()
        states, accuracies = self._checkpoint.states, []
        if not length:  # compiling takes memory, so both programs come ahead of the upload
            self._program_for(cache, cache.block(tokens._replace(end=1), 0))
        for block in blocks:
            installed, end = self._program_for(cache, block), length + block.size
            if runs and self._memory:
                states = self._memory.read(length)
            midway = _Checkpoint(states, length) if runs else None
            runs.append(self._job(installed, block.inputs, options, end, midway))
            accuracies.append(cache.accuracy(tokens, length, states, runs[-1].outputs))
            length = end - block.padding
        outputs = cache.joined([run.outputs for run in runs], blocks)
        run = Run(
            outputs,
            joined([run.report for run in runs], self.engine, self.config),
            runs[-1].buffers,
        )
        worst = max(accuracies, key=lambda accuracy: accuracy.error)
        return run, replace(worst, nans=sum(accuracy.nans for accuracy in accuracies)), length

    def _program_for(self, cache: Cache, block: Block) -> Installed:
        return self._programs.get(block.inputs, partial(cache.network, block), block.past)

    def _job(
        self,
        installed: Installed,
        inputs: Arrays,
        options: RunOptions,
        tokens: int = 0,
        midway: _Checkpoint | None = None,
    ) -> Run:
        """`tokens` will be in the cache after it. A step's later jobs start `midway`."""
        plan, hosted = installed.program.plan, self._programs.hosted_states
        layout = plan.inputs[-hosted:] if hosted else plan.states
        if not (
            self._memory and self._memory.layout == layout and (midway or self._memory_is_current)
        ):
            memory = (
                HostStates(plan.inputs[-hosted:], self.capacity)
                if hosted
                else StateMemory(self._runner, plan.states, self.capacity)
            )
            memory.write(*(midway or self._checkpoint))
            old, self._memory = self._memory, memory
            if old:
                old.free()
        self._memory_is_current = False  # until the step has ended well
        return self._memory.run(installed, inputs, options, tokens)
