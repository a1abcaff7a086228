"""`Model`: a program on an engine, from arrays in to arrays out."""

import warnings
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np

from ..hdl.config import PROFILES, Config
from ..hdl.errors import InputError
from ..toolchain.analysis.accuracy import TOLERANCE, check_tolerance, measure
from ..toolchain.formats.host import PLACEMENTS
from ..toolchain.formats.split import AnyProgram
from ..toolchain.frontends import ModelSource, OpenModel, Shapes, is_model, open_model
from ..toolchain.frontends.signature import by_name
from .compiled import Compiled
from .runners.arrays import Arrays, Inputs, as_arrays, shapes_of, suits
from .runners.base import RunOptions
from .runners.installed import Installed, Run, open_runner
from .verdict import Judgement, Output, Verdict

__all__ = ["Model", "Run"]


class Model:
    """A model or a program, ready to run on an engine.

    A model is the path of an ONNX or Core ML file, a `ModelProto`, an `MLModel` or a PyTorch
    module. It is read whole at once, so later edits do not reach it. It is compiled at the first
    run, with its symbolic dimensions taken from `shapes` or from the inputs, and again when those
    change or an input that is needed at compile time does. Each run compares its outputs with the
    model's FP32 evaluation, and is wrong if their relative error passes `tolerance`. The host runs
    the layers that the chip cannot, or with the `placement` "apple" those that a Mac's would.

    A program is a `Program` or its path, and `layout` describes a bare image. `engine` is
    "amaranth", "verilator", "native", "reference", or "auto" for the fastest RTL engine at hand.
    `profile` names one of `PROFILES`, in place of a `config`.

    The simulation starts at the first run and lasts until `close`, or the end of a `with` block.
    The weights stay in its memory meanwhile. A state is zero at every run: `Session` keeps it.
    """

    def __init__(
        self,
        program: AnyProgram | Compiled | ModelSource,
        engine: str = "auto",
        config: Config | None = None,
        *,
        profile: str | None = None,
        layout: str | PathLike[str] | None = None,
        shapes: Shapes | None = None,
        tolerance: float = TOLERANCE,
        placement: str = "chip",
    ) -> None:
        is_path = isinstance(program, str | PathLike)
        if layout and not is_path:
            raise InputError("a layout describes a file; give it to load_program")
        check_tolerance(tolerance)
        self._runner = open_runner(engine, _configuration(config, profile))
        self.engine, self.config, self.tolerance = self._runner.name, self._runner.config, tolerance
        self._current: tuple[Compiled, Installed] | None = None
        self._source: OpenModel | None = None
        self._shapes, self._placement = dict(shapes or {}), placement
        self._compiled_for: object = None  # the shapes of the inputs, as they were given
        if isinstance(program, Compiled):
            self._install(program)
        elif isinstance(program, AnyProgram):
            self._install(Compiled(program))
        elif isinstance(program, str | PathLike) and not is_model(program):
            self._install(Compiled.load(program, layout))
        else:
            self._source = open_model(program)
            self._source.hold()
        if placement not in (PLACEMENTS if self._source else PLACEMENTS[:1]):
            raise InputError(
                f"a model's placement is {' or '.join(PLACEMENTS)}, and a program keeps its own, "
                f"so it cannot be {placement!r}"
            )

    @property
    def program(self) -> AnyProgram:
        compiled, _ = self._current or self._compile({})
        return compiled.program

    def predict(self, inputs: Inputs) -> list[np.ndarray]:
        """The outputs for `inputs`: a list in the program's order, or a mapping by name.

        It warns if they are wrong, or rest on bits whose meaning is unknown.
        """
        run = self.run(inputs)
        if run.report.verdict == Verdict.WRONG or run.report.unknown_bits:
            advice = run.report.headline.replace("--check", "run(inputs, check=True) or --check")
            warnings.warn(advice, stacklevel=2)
        return [run.outputs[port.name] for port in self.program.plan.outputs]  # one may come twice

    def run(self, inputs: Inputs, *, check: bool = False, **options: Any) -> Run:
        """The outputs and the report. The options are those of `RunOptions`.

        `check` also holds the RTL to the reference and each layer to FP32, and finds the causes.
        """
        watching, arrays = RunOptions(**options), as_arrays(inputs)
        (program, network, labels), installed = self._for(arrays)
        if check and not network:
            raise InputError("only a model can be checked: a program has no network")
        prepared, checked = installed.prepare(arrays), None
        named = by_name(arrays, [port.name for port in program.plan.inputs])
        if check:
            from .check.lockstep import run_in_lockstep  # slow to import, and often not needed

            run, difference = run_in_lockstep(self._runner, program, prepared, watching)
        else:
            run = installed.run(prepared, watching)
        on_chip = {place.layer for place in run.report.placement if place.on == "chip"}
        accuracy = measure(network, named, run.outputs, on_chip) if network else None
        if check and network and accuracy:
            from .check.examination import examine

            checked = examine(network, named, self.config, accuracy, self.tolerance, difference)
        outputs = [Output.of(name, array, labels) for name, array in run.outputs.items()]
        judgement = Judgement(outputs, accuracy, self.tolerance, checked)
        return replace(run, report=replace(run.report, judgement=judgement))

    def close(self) -> None:
        self._runner.close()
        if self._current:
            self._current[1].free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _for(self, arrays: Arrays) -> tuple[Compiled, Installed]:
        if self._current and (
            not self._source or suits(self.program.plan, arrays, self._compiled_for)
        ):
            return self._current
        return self._compile(arrays)

    def _compile(self, samples: Arrays) -> tuple[Compiled, Installed]:
        assert self._source is not None
        compiled = Compiled.of(self._source, self.config, self._shapes, samples, self._placement)
        current = self._install(compiled)
        self._compiled_for = shapes_of(samples)
        return current

    def _install(self, compiled: Compiled) -> tuple[Compiled, Installed]:
        if self._current:
            self._current[1].free()
        self._current = compiled, Installed(self._runner, compiled.program)
        return self._current


def _configuration(config: Config | None, profile: str | None) -> Config | None:
    if profile is None:
        return config
    if config is not None:
        raise InputError("give a config or a profile, not both")
    if profile not in PROFILES:
        raise InputError(f"there is no profile {profile!r}; choose from {', '.join(PROFILES)}")
    return PROFILES[profile]
