"""`Model`: a program on an engine, from arrays in to arrays out."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..toolchain.containers import load_program
from ..toolchain.formats.files import naming
from ..toolchain.formats.program import Program
from ..toolchain.frontends import is_model
from .runners.arrays import Arrays, Inputs, as_arrays, shapes_of, suits
from .runners.base import RunOptions
from .runners.installed import Installed, Run, open_runner

__all__ = ["Model", "Run"]


class Model:
    """A program, or the path of one, ready to run on an engine.

    `engine` is "amaranth", "verilator", "native", "reference", or "auto" for the fastest RTL
    engine at hand. `layout` describes a bare image. An `.onnx` or `.mlpackage` is compiled at the
    first run, with its symbolic dimensions taken from `shapes` or from the inputs, and again when
    those change or an input that is needed at compile time does.

    The simulation starts at the first run and lasts until `close`, or the end of a `with` block.
    The weights stay in its memory meanwhile. A state is zero at every run: `Session` keeps it.
    """

    def __init__(
        self,
        program: Program | str | PathLike[str],
        engine: str = "auto",
        config: Config | None = None,
        *,
        layout: str | PathLike[str] | None = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        if layout and isinstance(program, Program):
            raise InputError("a layout describes a file; give it to load_program")
        self._runner = open_runner(engine, config)
        self.engine, self.config = self._runner.name, self._runner.config
        self._installed: Installed | None = None
        self._source: Path | None = None
        self._shapes = dict(shapes or {})
        self._compiled_for: object = None  # the shapes of the inputs, as they were given
        if isinstance(program, Program):
            self._installed = Installed(self._runner, program)
        elif not isinstance(program, str | PathLike):
            raise InputError(f"expected a Program or a path, not {type(program).__name__}")
        elif is_model(program):
            self._source = Path(program)
            with naming(program):
                self._source.stat()
        else:
            self._installed = Installed(self._runner, load_program(program, layout=layout))

    @property
    def program(self) -> Program:
        return (self._installed or self._compile({})).program

    def predict(self, inputs: Inputs) -> list[np.ndarray]:
        """The outputs for `inputs`: a list in the program's order, or a mapping by name."""
        outputs = self.run(inputs).outputs
        return [outputs[port.name] for port in self.program.plan.outputs]  # one may come twice

    def run(self, inputs: Inputs, **options: Any) -> Run:
        """Like `predict`, but with the report too. The options are those of `RunOptions`."""
        watching, arrays = RunOptions(**options), as_arrays(inputs)
        installed = self._installed_for(arrays)
        return installed.run(installed.prepare(arrays), watching)

    def close(self) -> None:
        self._runner.close()
        if self._installed:
            self._installed.free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _installed_for(self, arrays: Arrays) -> Installed:
        if self._installed and (
            not self._source or suits(self._installed.program.plan, arrays, self._compiled_for)
        ):
            return self._installed
        return self._compile(arrays)

    def _compile(self, samples: Arrays) -> Installed:
        from ..toolchain.compiler import compile_model  # slow to import, and often not needed

        assert self._source is not None
        program = compile_model(
            self._source, shapes=self._shapes, config=self.config, inputs=samples
        )
        if self._installed:
            self._installed.free()
        self._installed, self._compiled_for = Installed(self._runner, program), shapes_of(samples)
        return self._installed
