"""The six leakage rules. Each check is also run with its rule broken, where it must fail."""

import contextlib

import numpy as np
import pytest
import torch
from synthetic_planet import FIELDS, atmosphere, graph_of, network_on
from torch import nn

from campaign_jobs.planets import build
from campaign_jobs.planets.periods import Period
from campaign_jobs.training.trainer import finish
from campaign_models import magma_graph
from campaign_models.magma_graph import Edge, Lattice, require_causal

DATA = atmosphere(120)
both_ways = pytest.mark.parametrize("broken", [False, True], ids=["kept", "broken"])


def verdict(broken):
    return pytest.raises(AssertionError) if broken else contextlib.nullcontext()


def altered(steps):
    data = DATA.copy(deep=True)
    for name in FIELDS:
        data[name][steps] = 1.5 * atmosphere(120, seed=1)[name][steps]
    return data


def forecasts(graph, period, **settings):
    return finish(network_on(graph, **settings).forecast(graph.periods[period])).values


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return graph_of(DATA, tmp_path_factory.mktemp("graph"))


@pytest.fixture(scope="module")
def other_future(tmp_path_factory):
    """The same data up to the test period's slice 5."""
    return graph_of(altered(slice(96 + 12, None)), tmp_path_factory.mktemp("future"))


@both_ways
def test_1_later_data_leaves_a_forecast_unchanged(graph, other_future, monkeypatch, broken):
    if broken:
        causal = Lattice._sum
        undirected = lambda self, kind, h: causal(self, kind, h) + (kind is Edge.TEMPORAL) * h.roll(-1, 0)  # noqa: E731
        monkeypatch.setattr(Lattice, "_sum", undirected)
    one, other = forecasts(graph, 1), forecasts(other_future, 1)
    assert not np.allclose(one[6], other[6])
    with verdict(broken):
        np.testing.assert_array_equal(one[:6], other[:6])


def test_1_a_graph_with_a_reversed_edge_is_rejected_before_training(graph, monkeypatch):
    require_causal(torch.tensor([[0, 7, 3], [8, 0, 3]]), nodes=8)
    with pytest.raises(ValueError, match="from slice 1 to slice 0"):
        require_causal(torch.tensor([[0, 8], [8, 7]]), nodes=8)
    monkeypatch.setitem(magma_graph.LAGS, Edge.MULTI_STEP, (1, -1))
    monkeypatch.setattr(Lattice, "_sum", lambda self, kind, h: h)
    with pytest.raises(ValueError, match="would leak the future"):
        next(network_on(graph).fit())


@both_ways
def test_2_statistics_come_from_training_slices_alone(tmp_path, monkeypatch, broken):
    if broken:
        every = build.Spool._ranges
        monkeypatch.setattr(build.Spool, "_ranges", lambda self, stop: every(self, self.period.slices))
    one, other = (
        graph_of(data, tmp_path / name, regime_quantile=0.8)
        for name, data in {"one": DATA, "other": altered(slice(72, None))}.items()
    )
    with verdict(broken):
        assert one.statistics == other.statistics
    # The test period is scaled by them too, so its shift shows.
    assert other.slices(other.periods[1])["features"][..., 0].mean() > 1


@both_ways
def test_3_no_training_target_lies_in_a_validation_slice(tmp_path, monkeypatch, broken):
    if broken:
        monkeypatch.setattr(Period, "reach", lambda self: np.full(self.slices, self.slices))
    graph = graph_of(DATA, tmp_path)
    valid = ~np.isnan(graph.slices(graph.periods[0])["targets"][:, 0, :, 0])
    assert valid[36:].sum(axis=0).tolist() == [11, 9, 6]
    with verdict(broken):
        assert valid[:36].sum(axis=0).tolist() == [35, 33, 30]


@both_ways
def test_4_similarity_stays_inside_a_slice(tmp_path, monkeypatch, broken):
    if broken:
        scaled = build._scaled

        def across_slices(*arguments):
            slices = scaled(*arguments)
            nodes = slices["features"].reshape(-1, slices["features"].shape[-1])
            slices["similar"] = build.most_similar(nodes).reshape(slices["similar"].shape)
            return slices

        monkeypatch.setattr(build, "_scaled", across_slices)
    graph = graph_of(DATA, tmp_path)
    slices = graph.slices(graph.periods[1])
    with verdict(broken):
        assert slices["similar"].max() < 8
        unit = slices["features"] / np.linalg.norm(slices["features"], axis=-1, keepdims=True)
        distance = 1 - unit @ unit.transpose(0, 2, 1) + 9 * np.eye(8)
        np.testing.assert_array_equal(slices["similar"], distance.argsort(kind="stable")[..., :5])


@both_ways
def test_4_nothing_normalises_across_a_batch_even_in_training(graph, broken):
    network = network_on(graph, dropout=0.0)
    model = network.model.train()
    if broken:
        model.history.convolutions.append(nn.BatchNorm1d(64))
    (batch,) = network.batches(graph.periods[0], torch.arange(8), 0)
    whole = model(batch.features, batch.column, network.lattice(batch.similar)).forecast
    half = model(batch.features[:4], batch.column[:4], network.lattice(batch.similar[:4])).forecast
    with verdict(broken):
        torch.testing.assert_close(half, whole[:4])


@both_ways
def test_5_evaluation_does_not_depend_on_batch_boundaries(graph, monkeypatch, broken):
    if broken:
        monkeypatch.setattr("campaign_jobs.planets.networks.CONTEXT", 7)
    small, large = (network_on(graph, eval_batch_size=size) for size in (5, 64))
    for network in (small, large):
        for block in network.model.experts[-1]:  # so that the farthest slice has a visible effect
            block.mix.data[:, Edge.MULTI_STEP] = 5.0
        network.model.eval()
    one, other = (finish(network.forecast(graph.periods[0])).values for network in (small, large))
    with verdict(broken):
        np.testing.assert_allclose(one, other, atol=2e-5)
        assert small.loss(torch.tensor([36])).item() == pytest.approx(large.loss(torch.tensor([36])).item())


def test_6_the_regime_label_is_an_input(graph):
    slices = graph.slices(graph.periods[1])
    assert 0 < slices["flag"].mean() < 1
    np.testing.assert_array_equal(slices["features"][..., 12 + 5] > 0, slices["flag"])
