"""Files that release 0.1 wrote still give the bits that they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.containers import load_program, write_anec
from anesim.toolchain.containers.migration import from_version_1

FOLDER = Path(__file__).parent / "programs"
NAMES = sorted(path.stem for path in FOLDER.glob("*.anec"))

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def check(program, name, engine="reference"):
    with np.load(FOLDER / f"{name}.npz") as stored, Model(program, engine) as model:
        (output,) = model.predict([stored[key] for key in sorted(stored) if key != "output"])
        np.testing.assert_array_equal(output, stored["output"], strict=True)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_program_gives_its_old_bits(name, engine):
    check(FOLDER / f"{name}.anec", name, engine)


@pytest.mark.parametrize("name", NAMES)
def test_a_program_that_is_saved_again_is_not_migrated_twice(name, tmp_path):
    write_anec(load_program(FOLDER / f"{name}.anec"), tmp_path / "again.anec")
    check(tmp_path / "again.anec", name)


def test_a_layouts_kernel_is_migrated_with_its_container():
    check(load_program(FOLDER / "int8.anec", layout=FOLDER / "int8.json"), "int8")


def test_a_bare_image_is_migrated_if_its_layout_asks(tmp_path):
    image, layout = FOLDER / "int8.descriptors", json.loads((FOLDER / "int8.json").read_bytes())
    as_it_is = load_program(image, layout=FOLDER / "int8.json")
    assert as_it_is.descriptors == image.read_bytes()
    with pytest.warns(UserWarning, match="is int8, but the tasks read another type"):
        Model(as_it_is, "reference")

    shutil.copy(FOLDER / "int8.kernel", tmp_path)
    (tmp_path / "layout.json").write_text(json.dumps({**layout, "migrate_from": 1}))
    check(load_program(image, layout=tmp_path / "layout.json"), "int8")
    (tmp_path / "layout.json").write_text(json.dumps({**layout, "migrate_from": 2}))
    with pytest.raises(InputError, match="migrate_from cannot be 2"):
        load_program(image, layout=tmp_path / "layout.json")


def test_what_cannot_be_migrated_is_named():
    program = load_program(FOLDER / "idle_fields.anec").patched(0, "Common.Cfg.TaskType", 4)
    with pytest.warns(UserWarning, match="task 0 may not compute .* biases ahead of its scales"):
        from_version_1(program)
