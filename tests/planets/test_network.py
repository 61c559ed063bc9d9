"""The network against its plain form, its edges, and its loss."""

import itertools

import numpy as np
import pytest
import torch
from plain_magma import PlainMagma

from campaign_jobs.planets import loss
from campaign_models.magma import Magma, Output, Persistence, Sizes
from campaign_models.magma_graph import Edge, Lattice
from campaign_models.tcn import TCN

SIZES = Sizes(variables=2, window=3, features=10, channels=2, horizons=3, outputs=3, regime=True)


def make(form=Magma, sizes=SIZES, width=8):
    torch.manual_seed(0)
    count = sizes.variables
    return form(sizes, Persistence(sizes, torch.full([count], 2.0), torch.ones(count)), width, dropout=0.1)


def inputs(slices=4, nodes=12):
    similar = (torch.rand(slices, nodes, nodes) - torch.eye(nodes)).topk(5).indices
    return torch.randn(slices, nodes, 10), torch.randn(slices, 2, 4, nodes), similar


@pytest.mark.parametrize(
    ("rows", "wrap", "slices", "without"),
    [
        (3, True, 4, []),
        (3, False, 4, []),
        (1, True, 1, []),
        (12, False, 2, []),
        (4, True, 4, [Edge.SPATIAL]),
        (3, True, 4, [Edge.TEMPORAL, Edge.MULTI_STEP]),
        (3, True, 4, list(Edge)),
    ],
)
def test_outputs_and_gradients_equal_the_per_edge_form(rows, wrap, slices, without, monkeypatch):
    monkeypatch.setattr("campaign_models.magma.CPU_ROWS", 4 * 7)
    fast, plain = make().double(), make(PlainMagma).double()
    features, column, similar = inputs(slices)
    lattice = Lattice(rows, wrap, similar, without)
    found = []
    for model, graph in ((fast, lattice), (plain, lattice.edges())):
        torch.manual_seed(1)
        output = model(features.double(), column.double(), graph)
        sum(part.square().sum() for part in output).backward()
        found.append(
            [*output, *(torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters())]
        )
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-5)


def test_edges_follow_their_rules():
    similar = inputs(3)[2]
    edges = {
        kind: set(map(tuple, pairs.T.tolist())) for kind, pairs in Lattice(3, True, similar).edges().items()
    }
    sources = {kind: sorted(a for a, b in pairs if b == 24) for kind, pairs in edges.items()}
    assert sources[Edge.SPATIAL] == [25, 27, 28, 29, 31]  # longitude wraps, latitude does not
    assert (sources[Edge.TEMPORAL], sources[Edge.MULTI_STEP]) == ([12], [0, 12])
    assert sorted(b for a, b in edges[Edge.SIMILARITY] if a == 24) == sorted((similar[2, 0] + 24).tolist())


def test_the_sizes_are_the_papers():
    model = make(sizes=Sizes(6, 8, 81, 5, 3, 7, True), width=256)
    count = lambda module: sum(p.numel() for p in module.parameters())  # noqa: E731
    assert count(model.history) == (6 * 3 + 1) * 32 + (32 * 3 + 1) * 64 + 65 * 256
    assert count(model.static) == 46 * 256 + 512
    assert count(model.column) == 6 * 128 + (6 + 2 + 4) * 129 * 128 + 512 + 129 * 256 + 512
    assert [count(part) for part in (model.gamma, model.regime)] == [257 * 64 + 65, 257 * 128 + 129]
    assert count(model.router) == 258 * 128 + 129 * 3
    assert [count(expert) for expert in model.experts] == [n * (3 * 256**2 + 8 + 768) for n in (1, 2, 4)]


def test_with_silent_heads_the_forecast_is_the_last_value():
    model = make()
    torch.nn.init.zeros_(model.heads.weight), torch.nn.init.zeros_(model.heads.bias)
    features, column, similar = inputs()
    last = torch.stack([2 * features[..., 2] + 1, 2 * features[..., 5] + 1, torch.zeros(4, 12)], dim=-1)
    forecast = model(features, column, Lattice(3, True, similar)).forecast
    torch.testing.assert_close(forecast, last[:, :, None].expand(-1, -1, 3, -1))


def test_the_temperature_applies_only_in_training():
    model = make()
    features, column, similar = inputs()
    entropy = {}
    for training, temperature in itertools.product([False, True], [0.7, 1.5]):
        model.temperature.fill_(temperature)
        entropy[training, temperature] = model.train(training)(features, column, Lattice(3, True, similar))[
            2
        ].mean()
    assert entropy[True, 0.7] < entropy[False, 0.7] == entropy[False, 1.5] < entropy[True, 1.5]


def test_mixed_precision_gives_nearly_the_same_loss_and_finite_gradients():
    model = make().eval()
    features, column, similar = inputs(8)
    targets, storm = torch.randn(8, 12, 3, 3), torch.rand(8, 12) < 0.1
    losses = []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            output = model(features, column, Lattice(3, True, similar))
            losses.append(loss.total_loss(output, targets, storm, torch.ones(3), None))
    losses[1].backward()
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.02)
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_the_tcn_is_causal_and_sees_the_whole_window():
    torch.manual_seed(0)
    model, series = TCN(2, 3), torch.randn(1, 2, 8, requires_grad=True)
    (seen,) = torch.autograd.grad(model.blocks(series)[..., 4].sum(), series)
    assert (seen.abs().sum(dim=(0, 1)) > 0).tolist() == [True] * 5 + [False] * 3
    (seen,) = torch.autograd.grad(model(series.transpose(1, 2)).sum(), series)
    assert (seen != 0).all()


def test_the_loss_follows_its_formula():
    random = np.random.default_rng(0)
    forecast, targets = random.normal(size=(2, 100, 3, 3))
    logit, entropy = random.normal(size=100), random.random(100)
    storm, weights = random.random(100) < 0.3, np.array([1.0, 4, 5])
    targets[80:, 1], targets[50:, 2] = np.nan, np.nan
    horizons = np.nanmean((forecast - targets) ** 2 * weights * (1 + storm)[:, None, None], axis=(0, 2)).sum()
    correlation = np.mean((np.corrcoef(forecast[:80, 1].T) - np.corrcoef(targets[:80, 1].T)) ** 2)
    entropy_of_labels = np.mean(np.log1p(np.exp(np.where(storm, -logit, logit))))
    steps = ((forecast[:, None] - forecast) ** 2).mean(axis=-1).sum() / (100 * 99)
    expected = (
        horizons + 0.03 * correlation + 0.15 * entropy_of_labels - 0.001 * entropy.mean() + 0.01 * steps
    )

    forecast, logit, entropy, *rest = (
        torch.tensor(a)[None] for a in (forecast, logit, entropy, targets, storm)
    )
    found = loss.total_loss(Output(forecast, logit.float(), entropy), *rest, torch.tensor(weights), None)
    assert found.item() == pytest.approx(expected, rel=1e-6)
    assert loss.total_loss(Output(forecast), *rest, torch.tensor(weights), 0.25).item() == pytest.approx(
        horizons
    )
    assert loss.correlation_loss(forecast[0, :, 2], rest[0][0, :, 2]) == 0  # 50 valid rows
    torch.manual_seed(0)
    ordered = forecast[0].sort(dim=0).values
    assert np.mean([loss.smoothness(ordered, True) for _ in range(100)]) == pytest.approx(steps, rel=0.05)


@pytest.mark.parametrize(("storms", "drawn"), [(0, 0), (1, 25), (24, 25), (25, 25), (60, 60), (100, 100)])
def test_storms_are_oversampled_but_never_thinned(storms, drawn):
    storm = torch.arange(100) < storms
    rows = loss.oversample(storm, 0.25)
    assert (len(rows), storm[rows].sum()) == (100, drawn)
    assert len(rows[~storm[rows]].unique()) == 100 - drawn
