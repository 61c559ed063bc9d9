import pytest
import torch
from small_models import small

from campaign_models.gru import Cell, Recurrence, Weights

SAMPLES, STATIONS, SUPPORTS, INPUTS, WIDTH, STEPS = 3, 4, 2, 5, 6, 4


def by_the_equations(w, inputs, h):
    """Every state's Φ and the last state, one station's product at a time."""

    def spread(v):
        return torch.einsum("nkm,bmc->bnkc", w.supports.view(STATIONS, SUPPORTS, -1), v).flatten(2)

    def mapped(v, weight):
        return torch.einsum("bni,nio->bno", v, weight.expand(STATIONS, -1, -1))

    spreads = []
    for x in inputs:
        gate, cand = (mapped(x, w.on_input) + w.bias[:, 0]).split(2 * WIDTH, -1)
        r, u = (gate + mapped(spread(h), w.gate_on_state)).sigmoid().chunk(2, -1)
        h = u * h + (1 - u) * (cand + mapped(spread(r * h), w.cand_on_state)).tanh()
        spreads.append(spread(h))
    return torch.stack(spreads), h


@pytest.mark.parametrize("used", [[0], [1], [0, 1]], ids=["spreads", "state", "both"])
@pytest.mark.parametrize("groups", [1, STATIONS])
def test_the_tape_gives_autograds_gradients(groups, used):
    torch.manual_seed(0)
    shapes = [
        (STATIONS * SUPPORTS, STATIONS),
        (groups, 1, 3 * WIDTH),
        (groups, SUPPORTS * INPUTS, 3 * WIDTH),
        (groups, SUPPORTS * WIDTH, 2 * WIDTH),
        (groups, SUPPORTS * WIDTH, WIDTH),
        (STEPS, SAMPLES, STATIONS, SUPPORTS * INPUTS),
        (SAMPLES, STATIONS, WIDTH),
    ]
    leaves = [(torch.randn(shape, dtype=torch.float64) / 3).requires_grad_() for shape in shapes]
    *weights, inputs, start = leaves
    layer = Recurrence(Cell(), Weights(*weights), start, STEPS)
    ours = torch.stack([layer(x) for x in inputs]), layer.state
    expected = by_the_equations(Weights(*weights), inputs, start)
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-13)

    def gradients(outputs):
        return torch.autograd.grad(sum(outputs[n].sin().sum() for n in used), leaves, retain_graph=True)

    for _ in range(2):  # a second backward pass finds the tape as the first did
        torch.testing.assert_close(gradients(ours), gradients(expected), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["agcrn", "clcrn"])
def test_cells_left_to_the_compiler_give_the_same_gradients(name, monkeypatch):
    torch.manual_seed(0)
    model, x = small(name).double(), torch.randn(2, 3, 4, 3).double()
    taped = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    monkeypatch.setattr(Cell, "compiled", True)
    plain = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    torch.testing.assert_close(taped, plain, rtol=0, atol=1e-11)
