"""`anesim inspect`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import click
import numpy as np

from ..hdl.config import Config
from ..hdl.errors import InputError
from ..sim.text import counted, printable
from ..toolchain.compiler import compile_network
from ..toolchain.formats.program import Program
from ..toolchain.frontends import Declaration, OpenModel, is_model, open_model
from ..toolchain.frontends.signature import OpenShape, Size, bound_symbols
from ..toolchain.network import Network, Refusal, Weights, group_blockers
from ..toolchain.network.folding import distinct
from .compile import beyond_libane, sample_option
from .display import print_table
from .loading import model_inputs
from .options import FILE, config_options, shape_option

__all__ = ["command"]

_BLOCKED = 2  # the exit status of `anesim run` for the same model
_NAME_WIDTH = 60
_MAX_PORTS = 12
_MAX_NOTES = 8
_IMAGE_SIDE, _TOKENS, _SAMPLES = 224, 16, 16_000

Sizes = dict[str, tuple[int, ...]]


def _guesses(ports: Sequence[Declaration], symbols: Mapping[str, int]) -> Iterator[Sizes]:
    """Shapes worth trying for inputs that are open: a batch of 1, and usual sizes on other axes.

    A decoder's mask must cover its cache and its new tokens, which an empty cache makes true.
    """

    def size(shape: Sequence[Size], axis: int, length: int, cached: int) -> int:
        if isinstance(declared := shape[axis], int):
            return declared
        if declared is not None and declared in symbols:
            return symbols[declared]
        if axis == 0 and len(shape) > 1:
            return 1
        if len(shape) != 4:
            return length
        is_image = sum(not isinstance(side, int) for side in shape[1:]) > 1
        return _IMAGE_SIDE if is_image else cached

    shapes = {port.name: port.shape for port in ports if port.shape is not None}
    for lengths in ((_TOKENS, _TOKENS), (_TOKENS, 0), (1, 0), (_SAMPLES, _IMAGE_SIDE)):
        yield {
            name: tuple(size(shape, axis, *lengths) for axis in range(len(shape)))
            for name, shape in shapes.items()
            if not all(isinstance(side, int) for side in shape)
        }


def _read(
    model: OpenModel, shapes: Sizes, inputs: Mapping[str, np.ndarray]
) -> tuple[Network, list[str]]:
    """The network, and the inputs whose shapes had to be guessed."""
    try:
        return model.network(shapes=shapes, inputs=inputs), []
    except OpenShape as error:
        complaint: InputError = error
    given = {name: array.shape for name, array in inputs.items()} | shapes
    symbols = bound_symbols({port.name: port.shape for port in model.inputs}, given)
    tried: list[tuple[Network, list[str]]] = []
    for guess in _guesses([port for port in model.inputs if port.name not in given], symbols):
        with suppress(InputError):
            tried.append((model.network(shapes=shapes | guess, inputs=inputs), list(guess)))
            if not tried[-1][0].blockers:
                break
    if not tried:
        raise complaint
    return min(tried, key=lambda attempt: len(attempt[0].blockers))


def _print_ports(model: OpenModel, network: Network, guessed: Sequence[str]) -> None:
    declared = {port.name for port in model.outputs}
    results = [port for port in network.outputs if port.name in declared or not network.blockers]
    for kind, ports in (("input", network.inputs), ("output", results)):
        for name, value, dtype in ports[:_MAX_PORTS]:
            remark = " (assumed; --shape sets it)" * (kind == "input" and name in guessed)
            print(f"{kind} {printable(repr(name), _NAME_WIDTH)}: {dtype} {value.shape}{remark}")
        if len(ports) > _MAX_PORTS:
            print(f"and {counted(len(ports) - _MAX_PORTS, f'more {kind}')}")
    for state in network.states[:_MAX_PORTS]:
        print(f"state {printable(repr(state.name), _NAME_WIDTH)}: {state.before.shape}")


def _print_weights(network: Network) -> None:
    forms = defaultdict(list)
    for value in network.constants():
        if isinstance(weights := value.stored, Weights):
            forms[weights.form].append((value.size, weights.stored_bytes))
        elif (array := distinct(value.data)).size > 1 and array.dtype.name not in ("bool", "int64"):
            forms[array.dtype.name].append((array.size, array.nbytes))
    rows = [
        [form, f"{len(tensors):,}", *(f"{sum(column):,}" for column in zip(*tensors, strict=True))]
        for form, tensors in sorted(forms.items())
    ]
    if rows:
        print_table(["weights", "tensors", "elements", "bytes"], rows)


def _print_program(program: Program) -> None:
    notes = program.metadata.get("notes", [])
    for note in notes[:_MAX_NOTES]:
        print(f"note: {printable(note, 240)}")
    if len(notes) > _MAX_NOTES:
        print(f"and {counted(len(notes) - _MAX_NOTES, 'more note')}")
    if needs := "; ".join(beyond_libane(program)):
        print(f"note: it needs anesim rather than libane: {needs}")
    print(
        f"it runs: {counted(program.task_count, 'task')}, {len(program.kernel):,} bytes of "
        f"constants, {program.scratch_bytes:,} of scratch"
    )


@click.command("inspect")
@click.argument("path", metavar="MODEL", type=FILE)
@shape_option
@sample_option
@config_options
def command(path: Path, shapes: Sizes, input_files: tuple[str, ...], config: Config) -> int:
    """Say whether MODEL, an .onnx or .mlpackage, runs. Nothing is simulated."""
    if not is_model(path):
        raise InputError(f"{path} is no .onnx or .mlpackage; `anesim disasm` lists a program")
    model = open_model(path)
    network, guessed = _read(model, shapes, model_inputs(model, input_files))
    _print_ports(model, network, guessed)
    _print_weights(network)
    try:
        program = compile_network(network, config)
    except Refusal as refusal:
        groups = group_blockers(refusal.blockers)
        nodes = counted(sum(map(len, groups)), "node")
        print(f"it does not run, because of {nodes}; the count and the first, by operator:")
        for group in groups:
            print(f"  {len(group):,} × {printable(str(group[0]))}")
        return _BLOCKED
    _print_program(program)
    return 0
