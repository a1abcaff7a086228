"""An open `Model` keeps the package that it was given, whatever becomes of the files."""

import shutil

import numpy as np
import pytest

from anesim.sim import Model


@pytest.mark.parametrize("in_memory", [False, True])
def test_new_weights_in_the_package_reach_no_open_model(ct, mb, convert, save, in_memory):
    def package(weight):
        weights = np.full((16, 16), weight, np.float32)
        return save(convert(lambda x: mb.linear(x=x, weight=weights), (1, 16)))

    path = package(1)
    source = ct.models.MLModel(str(path), skip_model_load=True) if in_memory else path
    model = Model(source, "reference")
    shutil.copytree(package(2) / "Data", path / "Data", dirs_exist_ok=True)
    assert (model.predict([np.ones(16)])[0] == 16).all()
    assert (Model(path, "reference").predict([np.ones(16)])[0] == 32).all()
