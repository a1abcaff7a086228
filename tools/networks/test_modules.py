"""`Model` takes a PyTorch module as it is."""

import numpy as np
import pytest
import torch
import transformers

from anesim.hdl import InputError
from anesim.sim import Model


def test_a_module_runs_as_in_evaluation_and_keeps_its_version():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Dropout(), torch.nn.Tanh())
    model, batches = Model(module, "reference"), [torch.randn(rows, 8) for rows in (1, 3)]
    assert module.training
    with torch.no_grad():
        wanted = [module.eval()(x) for x in batches]
        module[0].weight.zero_()
    for x, y in zip(batches, wanted, strict=True):
        np.testing.assert_allclose(model.predict([x])[0], y, atol=5e-3)
    with pytest.raises(InputError, match="PyTorch cannot export the module"):
        model.predict([np.ones((1, 7))])


def test_inputs_go_by_name_and_structured_results_are_flattened():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    inputs = {"attention_mask": np.array([[1, 1, 0]]), "input_ids": np.array([[5, 6, 7]])}
    run = Model(transformers.BertModel(config), "reference").run(inputs)
    assert [array.shape for array in run.outputs.values()] == [(1, 3, 32), (1, 32)]
    assert run.report.verdict == "done"
