"""The study's reference figures, on seven real sols of OpenMARS."""

import numpy as np
import pytest
import torch

from campaign import InputError
from campaign_jobs.planets.archive import scan
from campaign_jobs.planets.baselines import persistence
from campaign_jobs.planets.build import build, prepare
from campaign_jobs.planets.layout import Layout
from campaign_jobs.planets.patches import Patches
from campaign_jobs.planets.periods import Period
from campaign_jobs.planets.scores import Forecasts, score
from campaign_models.magma_graph import Lattice

CUT = "data/gridded/openmars_my35_ls55_my35_ls58_cut.nc"
LAST_VALUE = [
    [0.998, -0.190, 0.993, 0.946, -1.161, 0.884],
    [0.998, 0.062, 0.969, 0.944, -1.011, 0.908],
    [0.998, 0.062, 0.958, 0.938, -1.092, 0.908],
]
WINDOW_MEAN = [
    [0.999, 0.668, 0.988, 0.978, 0.187, 0.964],
    [0.999, 1.000, 0.970, 0.984, 0.560, 0.998],
    [0.999, 0.999, 0.959, 0.982, 0.543, 0.997],
]


@pytest.fixture(scope="module")
def graph(shared, tmp_path_factory):
    layout = Layout(year=None)
    archive = scan(shared / CUT, layout)
    slices = len(archive.time) // layout.window
    return build(
        Patches(archive, layout), [Period("all", [0], [slices], slices)], tmp_path_factory.mktemp("cut")
    )


def test_counts(graph):
    slices = graph.slices(graph.periods[0])
    assert slices["features"].shape == (10, 288, 81)
    assert slices["column"].shape == (10, 5, 18, 288)
    assert slices["targets"].shape == (10, 288, 3, 7)
    assert slices["flag"].sum() == 604
    edges = Lattice(len(graph.lat), True, torch.tensor(slices["similar"].astype(int))).edges()
    assert [pairs.shape[1] for pairs in edges.values()] == [21_600, 2_592, 4_896, 14_400]


def test_first_node(graph):
    first = graph.slices(graph.periods[0])[0]
    last = graph.statistics.features.undo(first["features"][0])[7:48:8]
    target = graph.statistics.targets.undo(first["targets"][0, 0])[:6]
    assert last == pytest.approx([922.522, 151.072, 0.2926, -12.102, -1.080, 170.966], abs=6e-4)
    assert target == pytest.approx([923.615, 151.080, 0.3008, 3.777, 1.422, 171.724], abs=6e-4)
    assert (graph.lat[0], graph.lon[0]) == pytest.approx((82.5, -175), abs=1e-3)


@pytest.mark.parametrize(("kind", "expected"), [("last_value", LAST_VALUE), ("window_mean", WINDOW_MEAN)])
def test_persistence(graph, kind, expected):
    period = graph.periods[0]
    forecasts = Forecasts(persistence(graph, kind)(graph.slices(period)))
    found = np.array(score(graph, period, forecasts, "dustcol")["r2"])[:, :6]
    np.testing.assert_allclose(found, expected, atol=0.0006)


def test_the_cut_is_too_short_for_the_papers_settings(shared, tmp_path):
    with pytest.raises(InputError, match="no step with MY = 28, only 35"):
        prepare(shared / CUT, Layout(), tmp_path)
    with pytest.raises(InputError, match="too short: training gets 6 slices of 8 steps"):
        prepare(shared / CUT, Layout(year=None), tmp_path)


def test_a_regional_grid_has_smaller_patches_at_its_edge(shared, tmp_path):
    import xarray as xr

    path = shared / "data/gridded/era5_t2m_uk_2019-03.nc"
    names = {"variables": ["t2m"], "lat": "latitude", "lon": "longitude", "level": None, "year": None}
    earth = prepare(path, Layout(**names, wrap=False), tmp_path)
    assert (len(earth.lat), len(earth.lon)) == (11, 17)
    history = earth.statistics.features.undo(earth.slices(earth.periods[0])["features"][0, 16])[:8]
    with xr.open_dataset(path) as data:
        assert history == pytest.approx(data.t2m[:8, :3, 48].mean("latitude").values, abs=1e-3)
    with pytest.raises(InputError, match=r"spans 12°.*wrap: false"):
        prepare(path, Layout(**names), tmp_path)
