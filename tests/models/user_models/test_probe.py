import torch

from bones.models.user_models.modules import TensorFunction
from bones.models.user_models.probe import probe_outputs
from tests.helpers.common import normal


def test_probing_a_function_of_trainable_weights_records_no_gradients():
    """Freezing cannot reach the weights in a closure, so their activations would all be kept."""
    layer, rows, modes = torch.nn.Linear(3, 2).double(), normal(20, 3).double(), []

    def predict(batch):
        modes.append(torch.is_grad_enabled())
        return layer(batch).tanh()

    _, outputs = probe_outputs(TensorFunction(predict), rows)
    assert set(modes) == {False} and not outputs.requires_grad
    torch.testing.assert_close(outputs, layer(rows).tanh())
