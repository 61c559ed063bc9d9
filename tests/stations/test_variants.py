import numpy as np
import pytest
import torch
from station_networks import SMALL, execute, network, write

from campaign_jobs.stations import architectures
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.summary import Summary
from campaign_jobs.stations.task import OPTIONS, RegressionParams
from campaign_jobs.stations.variables import SYNTHETIC
from campaign_models import graphs

RANDOM = np.random.default_rng(0)
NETWORKS = {
    "one town": RANDOM.normal([4.9, 52.4], 0.02, (5, 2)),
    "a continent with a far island": np.vstack([RANDOM.normal([-55, -12], 8, (39, 2)), [[37.9, -46.9]]]),
    "the date line, with two on one mast": np.array(
        [[179, -17], [179, -17], [-179, -16], [178, -19], [-175, -21.0]]
    ),
}


def params(model, **given):
    return RegressionParams(data=SYNTHETIC, model=model, **given)


def built(model, lonlat, **given):
    stations = [Station(str(n), "", latitude, longitude) for n, (longitude, latitude) in enumerate(lonlat)]
    profiles = 5 * np.random.default_rng(1).normal(size=(len(lonlat), 24))
    return architectures.build(params(model, **SMALL[model] | given), stations, 3, 1, lambda: profiles)


@pytest.mark.parametrize("model", [*OPTIONS, "mine:Net"])
def test_only_the_geometric_models_are_other_runs_when_corrected(model):
    corrected, published = params(model), params(model, variant="published")
    assert corrected.variant == "corrected"
    assert (corrected.identity() != published.identity()) == (model in ("clcrn", "stgode"))
    assert published.options == OPTIONS.get(model, {})
    assert RegressionParams.model_validate(corrected.model_dump(mode="json")) == corrected


@pytest.mark.parametrize("model", OPTIONS)
def test_a_run_that_was_stored_without_a_variant_is_published_and_keeps_its_identity(model):
    today = params(model, variant="published").model_dump()
    stored = {name: value for name, value in today.items() if name not in RegressionParams.defaults_before}
    read = RegressionParams.model_validate(stored)
    assert read.variant == "published" and read.identity() == stored | {"cuda_graphs": False}


def test_a_corrected_clcrn_is_not_the_published_one_with_its_options_set():
    by_hand = params("clcrn", variant="published", kernel="intended", batch_statistics=True)
    assert by_hand.options == params("clcrn").options and by_hand.identity() != params("clcrn").identity()


@pytest.mark.parametrize("name", NETWORKS)
def test_no_station_of_a_corrected_clcrn_starts_dead_in_100_seeds(name):
    def dead_stations(seed, variant):
        torch.manual_seed(seed)
        kernel = built("clcrn", NETWORKS[name], variant=variant).kernel(stored=False)
        return int((~(kernel > 0).any(1)).sum())

    assert not any(dead_stations(seed, "corrected") for seed in range(100))
    assert any(dead_stations(seed, "published") for seed in range(100))


def test_a_corrected_clcrn_cannot_die_and_evaluates_what_it_trained():
    model, x = built("clcrn", NETWORKS["one town"], horizon=2), torch.randn(2, 3, 5, 3)
    torch.nn.init.constant_(model.kernel.mlp_out.bias, -1000)
    assert model.live_entries() == 25 and not torch.equal(*model(x))
    assert torch.equal(model.eval()(x), model.train()(x))


def test_clcrns_scaled_geometry_ignores_the_networks_size_and_longitude():
    town = NETWORKS["one town"] - NETWORKS["one town"].mean(0)
    small, large = (graphs.to_scale(graphs.local_geometry(each, 4)) for each in (town, 50 * town + [180, 0]))
    np.testing.assert_allclose(small.features, large.features, atol=1e-6)
    np.testing.assert_allclose(small.distance, large.distance, rtol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_corrected_stgodes_graphs_join_every_station_but_not_every_pair(name):
    model, count = built("stgode", NETWORKS[name]), len(NETWORKS[name])
    assert all(count / 2 <= edges < count * (count - 1) / 2 for edges in architectures.edges(model).values())
    assert ((model.graphs > 0).sum(-1) > 1).all() and model.stage1.true_gradient
    assert architectures.edges(built("stgode", NETWORKS[name], variant="published"))["semantic"] == 0


def test_the_scaled_geographic_graph_favours_near_stations_at_any_size():
    line = np.array([[0, 0], [1, 0], [3, 0], [7, 0.0]])
    small, large = (graphs.geographic(size * line, None, None) for size in (0.01, 10))
    np.testing.assert_allclose(small, large)
    assert small[0, 1] > 2 * small[0, 2] > 0 == small[0, 3]


def test_given_scales_hold_and_a_run_counts_its_edges(tmp_path):
    run, _ = execute(
        "regression",
        tmp_path,
        data=write(tmp_path / "data", network()),
        model="stgode",
        cutoff_km=1e4,
        epsilon=1e-9,
    )
    assert Summary.read(run.dir / "summary.json").edges == {"geographic": 6, "semantic": 0}
