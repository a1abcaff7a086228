"""Files that each release wrote still give the bits that they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.containers import load_program, write_anec
from anesim.toolchain.containers.migration import from_version_1

HERE = Path(__file__).parent
VERSIONS = sorted(path.name for path in HERE.glob("version*"))
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in HERE.glob("*/*.anec"))
FOLDER = HERE / "version1"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def check(program, name, engine="reference"):
    with np.load(HERE / f"{name}.npz") as stored, Model(program, engine) as model:
        (output,) = model.predict([stored[key] for key in sorted(stored) if key != "output"])
        np.testing.assert_array_equal(output, stored["output"], strict=True)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_program_gives_its_old_bits(name, engine):
    check(HERE / f"{name}.anec", name, engine)


@pytest.mark.parametrize("name", NAMES)
def test_a_program_that_is_saved_again_is_not_migrated_twice(name, tmp_path):
    write_anec(load_program(HERE / f"{name}.anec"), tmp_path / "again.anec")
    check(tmp_path / "again.anec", name)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_layouts_kernel_is_migrated_with_its_container(version):
    name = f"{version}/int8"
    check(load_program(HERE / f"{name}.anec", layout=HERE / f"{name}.json"), name)


def test_a_bare_image_of_version_2_needs_no_migration():
    name = "version2/int8"
    check(load_program(HERE / f"{name}.descriptors", layout=HERE / f"{name}.json"), name)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_report_has_every_key_of_a_stored_one(version, tmp_path):
    def keys(report):
        inner = {"": report, "config.": report["config"], "task.": report["tasks"][0]}
        return {prefix + key for prefix, part in inner.items() for key in part}

    stored, new = HERE / version / "report.json", tmp_path / "report.json"
    main(["run", str(HERE / version / "strided.anec"), "--random", "0", "--report", str(new)])
    assert keys(json.loads(stored.read_bytes())) <= keys(json.loads(new.read_bytes()))


def test_a_bare_image_is_migrated_if_its_layout_asks(tmp_path):
    image, layout = FOLDER / "int8.descriptors", json.loads((FOLDER / "int8.json").read_bytes())
    as_it_is = load_program(image, layout=FOLDER / "int8.json")
    assert as_it_is.descriptors == image.read_bytes()
    with pytest.warns(UserWarning, match="is int8, but the tasks read another type"):
        Model(as_it_is, "reference")

    shutil.copy(FOLDER / "int8.kernel", tmp_path)
    (tmp_path / "layout.json").write_text(json.dumps({**layout, "migrate_from": 1}))
    check(load_program(image, layout=tmp_path / "layout.json"), "version1/int8")
    (tmp_path / "layout.json").write_text(json.dumps({**layout, "migrate_from": 2}))
    with pytest.raises(InputError, match="migrate_from cannot be 2"):
        load_program(image, layout=tmp_path / "layout.json")


def test_what_cannot_be_migrated_is_named():
    program = load_program(FOLDER / "idle_fields.anec").patched(0, "Common.Cfg.TaskType", 4)
    with pytest.warns(UserWarning, match="task 0 may not compute .* biases ahead of its scales"):
        from_version_1(program)
