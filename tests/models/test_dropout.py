import pytest
import torch

from campaign_models.dropout import Dropout


@pytest.mark.parametrize("training", [True, False])
def test_dropout_folded_into_a_layer_is_the_plain_one(training):
    dropout = Dropout(0.3).train(training)
    torch.manual_seed(0)
    shapes = [(2, 50, 4), (2, 4, 5), (2, 1, 5)]
    leaves = rows, weight, bias = [torch.randn(shape).double().requires_grad_() for shape in shapes]
    found = []
    for layer in (
        lambda: dropout.of_relu(rows, weight, bias),
        lambda: dropout((rows @ weight + bias).relu()),
    ):
        torch.manual_seed(1)
        y = layer()
        found.append((y, torch.autograd.grad(y.sin().sum(), leaves)))
    torch.testing.assert_close(*found)
