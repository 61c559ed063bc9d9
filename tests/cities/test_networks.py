import numpy as np
import plain_kan
import pytest
import torch
from scipy.interpolate import BSpline
from torch import nn

from campaign_models.kan import KAN, KANLayer
from campaign_models.recurrent import Bidirectional, Ensemble, Recurrent
from campaign_models.tkan import TKAN

SIZES = [(5, 3), (1, 3), (5, 1), (5, 2), (5, 4), (5, 5), (12, 3)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(("grid", "degree"), SIZES)
def test_bases_sum_to_one_inside_the_range(grid, degree):
    sums = KANLayer(1, 1, grid, degree).bases(torch.linspace(-1, 1, 601)[:-1]).sum(1)
    torch.testing.assert_close(sums, torch.ones(600))


@pytest.mark.parametrize(("grid", "degree"), SIZES)
def test_bases_equal_scipys_inside_and_outside_the_knots(grid, degree):
    x = torch.cat([torch.linspace(-9, 9, 901), torch.tensor([-1e20, 1e20])])
    knots = -1 + (np.arange(grid + 2 * degree + 1) - degree) * 2 / grid
    splines = [BSpline.basis_element(knots[c : c + degree + 2], False) for c in range(grid + degree)]
    expected = np.nan_to_num(np.stack([spline(x.numpy()) for spline in splines], axis=1))
    np.testing.assert_allclose(KANLayer(1, 1, grid, degree).bases(x), expected, atol=2e-6)


@pytest.mark.parametrize(("grid", "degree"), SIZES)
def test_a_layer_has_the_stated_number_of_parameters(grid, degree):
    assert size(KANLayer(9, 19, grid, degree)) == 9 * 19 * (grid + degree + 2)


def test_a_layer_starts_as_a_fit_to_small_noise():
    layer = KANLayer(16, 21)
    curves = layer.bases(torch.linspace(-1, 1, 6)) @ layer.C
    assert curves.abs().max().item() == pytest.approx(0.05 / 5, rel=0.01)
    assert layer.W.abs().max().item() == pytest.approx(0.25, rel=0.03)


@pytest.mark.parametrize(
    "build",
    [
        lambda: KAN(10, 14),
        lambda: KAN(10, 1),
        lambda: TKAN(10),
        lambda: TKAN(10, [3], 1, "gelu"),
        lambda: TKAN(10, [3], 1, "mish"),
        lambda: TKAN(10, [1], 4, "silu", units=3),
    ],
)
def test_outputs_and_gradients_equal_the_plain_recursion(build):
    model = build().double()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(("C", "b", "bo")):  # these start too small to show an error
                parameter.normal_(0, 0.5)
    window = (1.5 * torch.randn(7, 14, 10, dtype=torch.double)).requires_grad_()
    weights = torch.randn(7, 1, dtype=torch.double)
    ours, plain = (
        [output, *torch.autograd.grad(output, [window, *model.parameters()], weights)]
        for output in (model(window), plain_kan.forecast(model, window))
    )
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("build", [lambda: KAN(10, 14), lambda: TKAN(10)])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_non_finite_input_shows_in_its_own_forecast_alone(build, value):
    window = torch.rand(3, 14, 10)
    window[1, 4, 2] = value
    assert build()(window).isfinite().flatten().tolist() == [True, False, True]


def test_one_unit_confines_the_forecast():
    forecast = TKAN(10)(5 * torch.randn(50, 14, 10))
    assert ((forecast >= 0) & (forecast <= 1)).all()


@pytest.mark.parametrize(("cell", "kind"), [("lstm", nn.LSTM), ("gru", nn.GRU)])
def test_bidirectional_equals_two_full_layers(cell, kind):
    model, full = Bidirectional(cell, 10).eval(), kind(10, 94, 2, batch_first=True, bidirectional=True)
    state = model.first.state_dict()
    for layer, suffix in ((model.forwards, "l1"), (model.backwards, "l1_reverse")):
        state |= {name.replace("l0", suffix): value for name, value in layer.state_dict().items()}
    full.load_state_dict(state)
    window = torch.rand(4, 14, 10)
    torch.testing.assert_close(model(window), model.readout(full(window)[0][:, -1]))


def test_the_ensemble_starts_as_the_mean_and_learns_its_weights():
    members = [Recurrent("lstm", 8, 21, hidden=16, layers=2), Recurrent("gru", 8, 21)]
    model, window = Ensemble(members).eval(), torch.rand(4, 6, 8)
    torch.testing.assert_close(model(window), (members[0](window) + members[1](window)) / 2)
    model(window).sum().backward()
    assert model.weights.grad.abs().min() > 0
