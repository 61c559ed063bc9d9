"""Graph construction: the values, the forms that files come in, bad input, and the cache."""

import shutil

import numpy as np
import pytest
import xarray as xr
from synthetic_planet import SMALL, atmosphere, graph_of, saved

from campaign import InputError
from campaign_jobs.planets import build, patches
from campaign_jobs.planets.build import Stopped, prepare
from campaign_jobs.planets.features import most_similar
from campaign_jobs.planets.layout import MARS, MARS_COLUMN, Layout

DATA = atmosphere(120, levels=10)
YEARS = atmosphere(240, steps_a_year=60)
BY_YEAR = {"year": "MY", "test_years": [29, 31], "val_fraction": 0.4}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return graph_of(DATA, tmp_path_factory.mktemp("graph"))


def assert_same(one, other):
    assert one.periods == other.periods
    for period in one.periods:
        for name in ("features", "column", "targets", "flag"):
            np.testing.assert_allclose(one.slices(period)[name], other.slices(period)[name], atol=1e-4)


def test_a_node_follows_the_formulas(graph):
    means = DATA.astype(float).coarsen(lat=2, lon=2).mean()
    patch = means.isel(lat=1, lon=2)
    series = patch.mean("lev")
    now, profile = series.isel(time=7), patch.isel(time=7)  # slice 3, node 6
    climate = means.isel(time=slice(1, 72, 2)).mean()
    speed, log_dust = np.hypot(now.u, now.v), np.log(now.dustcol + 1e-6)
    expected = [*np.concatenate([series[name][6:8] for name in MARS]), log_dust, now.dustcol**0.5, speed]
    expected += [now.temp - climate.temp, now.ps - climate.ps, now.dustcol > 0.4, 1 / 2, 2 / 4]
    expected += [speed * now.temp * log_dust, *[0] * 12]
    for name in ("u", "v", "temp"):
        low, high = profile[name][:2].mean(), profile[name][-2:].mean()
        expected += [low, high, profile[name].std(), low - high]
    node, fitted = graph.slices(graph.periods[0])[3], graph.statistics
    assert fitted.features.undo(node["features"][6]) == pytest.approx(
        list(map(float, expected)), abs=1e-3, rel=1e-5
    )

    column = np.stack([np.broadcast_to(profile[name], 10) for name in MARS_COLUMN], axis=1)
    np.testing.assert_allclose(fitted.column.undo(node["column"][..., 6].T), column, atol=1e-3)

    for horizon, target in zip((1, 3, 6), node["targets"][6], strict=True):
        then = series.isel(time=slice(6 + 2 * horizon, 8 + 2 * horizon)).mean()
        uplift = np.hypot(then.u, then.v) * max(then.temp - now.temp, 0) * np.log(then.dustcol + 1e-6)
        expected = [*(then[name] for name in MARS), uplift]
        assert fitted.targets.undo(target) == pytest.approx(list(map(float, expected)), abs=5e-3)


def test_training_slices_are_standard_and_constants_are_not_blown_up(graph):
    slices = graph.slices(graph.periods[0])[:36]
    spread = slices["features"].std(axis=(0, 1))
    np.testing.assert_allclose(spread, [1] * 21 + [0] * 12 + [1] * 12, atol=1e-4)
    np.testing.assert_allclose(np.nanstd(slices["targets"], axis=(0, 1, 2)), 1, atol=1e-4)
    np.testing.assert_allclose(slices["column"].std(axis=(0, 2, 3)), 1, atol=1e-4)
    assert graph.statistics.features.std[21:33] == [1.0] * 12


def test_options_for_levels_and_season(tmp_path):
    graph = graph_of(DATA, tmp_path, at_level={"u": 1, "temp": 0.143}, seasonal=True)
    node = graph.statistics.features.undo(graph.slices(graph.periods[0])["features"][0, 0])
    cell = DATA.isel(time=1, lat=slice(2), lon=slice(2)).mean(["lat", "lon"])
    assert node[[7, 11]] == pytest.approx([cell.u[0].item(), cell.temp[4].item()], abs=1e-3)
    season, hour = np.radians(cell.Ls.item()), 2 * np.pi * (cell.time.item() - 157.5 / 360)
    assert node[21:25] == pytest.approx(
        [np.sin(season), np.cos(season), np.sin(hour), np.cos(hour)], abs=1e-4
    )


def test_similarity_excludes_the_node_and_breaks_ties_by_index():
    nodes = np.array([[1, 0], [0, 1], [2, 0], [0, 2], [4, 0], [0, 0], [-1, 0]], np.float32)
    assert most_similar(nodes)[[0, 2, 5]].tolist() == [[2, 4, 1, 3, 5], [0, 4, 1, 3, 5], [0, 1, 2, 3, 4]]


FORMS = {
    "south first": lambda data: data.isel(lat=slice(None, None, -1)),
    "westward": lambda data: data.isel(lon=slice(None, None, -1)),
    "top first": lambda data: data.isel(lev=slice(None, None, -1)),
    "other axis order": lambda data: data.transpose("lon", "time", "lat", "lev"),
    "a dimension of one": lambda data: data.assign(ps=data.ps.expand_dims("member")),
    "double precision": lambda data: data.astype(float),
    "the seam twice": lambda data: xr.concat(
        [data, data.isel(lon=[0]).assign_coords(lon=[180])], "lon", data_vars="minimal"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_file_does_not_matter(graph, tmp_path, form):
    assert_same(graph, graph_of(FORMS[form](DATA), tmp_path))


def test_files_and_blocks_may_end_anywhere(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "BLOCK_VALUES", 320 * 7)
    monkeypatch.setattr(patches, "SPAN_VALUES", 320 * 19)
    monkeypatch.setattr(build, "BLOCK_NODES", 8 * 5)
    folder = saved(DATA, tmp_path / "data", [33, 34, 97], format="NETCDF3_64BIT")
    (folder / "99.nc").rename(folder / "43161234")
    (folder / "README.txt").write_text("notes")
    (folder / "._97.nc").write_text("from a Mac")
    assert_same(graph, prepare(folder, Layout(**SMALL), tmp_path))


def test_files_may_count_time_from_their_own_first_day(graph, tmp_path):
    dated = DATA.assign_coords(
        time=np.datetime64("2019-03-01T00", "ns") + np.arange(120) * np.timedelta64(6, "h")
    )
    assert_same(graph, graph_of(dated, tmp_path, [60]))


def test_years_are_chosen_by_their_variable_and_an_unused_one_may_be_absent(tmp_path):
    graph = graph_of(YEARS.drop_isel(time=range(125, 170)), tmp_path, [50, 130], **BY_YEAR)
    found = [(period.name, period.starts, period.lengths, period.train) for period in graph.periods]
    assert found == [("MY28", [19], [20], 12), ("MY29", [60], [30], 0), ("MY31", [135], [30], 0)]


def test_nothing_crosses_an_allowed_gap(tmp_path):
    graph = graph_of(YEARS.drop_isel(time=[81, 82]), tmp_path, **BY_YEAR, allow_gaps=True)
    period = graph.periods[1]
    assert (period.starts, period.lengths) == ([60, 81], [10, 18])
    valid = ~np.isnan(graph.slices(period)["targets"][:, 0, 1, 0])
    assert valid.tolist() == [True] * 7 + [False] * 3 + [True] * 15 + [False] * 3


def with_value(name, value):
    data = DATA.copy(deep=True)
    data[name][41, ..., 1, 1] = value
    return data


BAD = {
    r"99.nc has no variable 'dustcol'. It has: .*tsurf": (DATA.drop_vars("dustcol"), {}),
    r"no variable 'lat'.*Correct `lat`": (DATA.rename(lat="latitude"), {}),
    r"'u' has the dimensions .*`level` names \(null\)": (DATA, {"level": None}),
    r"gap in time: about 3 steps .* time 2675.16.*99.nc.*allow_gaps": (DATA.drop_isel(time=[50, 51, 52]), {}),
    r"gap in time: about 10 steps": (YEARS.drop_isel(time=range(55, 65)), BY_YEAR),
    r"gap in time: about 15 steps": (YEARS.drop_isel(time=range(170, 185)), BY_YEAR),
    r"Time repeats": (DATA.isel(time=[0, 1, 2, 2, 3]), {}),
    r"uneven": (DATA.assign_coords(time=[0, 0.5, *range(1, 119)]), {}),
    r"too short: validation gets 6 slices of 2 steps, and horizon 6 needs 7": (DATA.isel(time=slice(60)), {}),
    r"too short: testing in MY31 gets 2 slices": (YEARS.isel(time=slice(185)), BY_YEAR),
    r"no step with MY = 32, only 28, 29, 30, 31": (YEARS, {"year": "MY"}),
    r"'temp' has missing values at time 2674.5": (with_value("temp", np.nan), {}),
    r"'ps' has missing values": (with_value("ps", 9.97e36), {}),
    r"no values for the levels": (DATA.drop_vars("lev"), {}),
    r"'ps' has no levels": (DATA, {"at_level": {"ps": 1}}),
    r"at least three patches": (DATA, {"patch": 4}),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_data_is_named(tmp_path, message):
    data, settings = BAD[message]
    with pytest.raises(InputError, match=message):
        graph_of(data, tmp_path, **settings)
    assert not list(tmp_path.glob("cache/*/*"))


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_a_truncated_file_is_named(tmp_path, kind, unlimited):
    folder = saved(DATA, tmp_path / "data", format=kind, engine="netcdf4", unlimited_dims=unlimited)
    whole = (folder / "99.nc").read_bytes()
    for size in (0, 40, len(whole) // 2, len(whole) - 4000):
        (folder / "99.nc").write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"99\.nc is truncated"):
            prepare(folder, Layout(**SMALL), tmp_path)


def test_files_that_do_not_belong_together_are_named(tmp_path):
    folder = saved(DATA, tmp_path / "data", [60])
    shutil.copy(folder / "99.nc", folder / "copy.nc")
    with pytest.raises(InputError, match=r"Time repeats.*99.nc.*copy.nc"):
        prepare(folder, Layout(**SMALL), tmp_path)
    DATA.isel(lev=slice(3)).to_netcdf(folder / "copy.nc")
    with pytest.raises(InputError, match="different grids: `level` differs"):
        prepare(folder, Layout(**SMALL), tmp_path)


def test_the_graph_is_built_once_for_its_data_and_settings(tmp_path, monkeypatch):
    first = graph_of(DATA, tmp_path)
    assert (
        prepare(tmp_path / "data", Layout(**SMALL, horizons=[1]), tmp_path / "cache").folder != first.folder
    )
    with monkeypatch.context() as patch:
        patch.setattr(build, "scan", None)
        assert prepare(tmp_path / "data", Layout(**SMALL), tmp_path / "cache") == first
    atmosphere(120, levels=10, seed=1).to_netcdf(tmp_path / "data/99.nc")
    assert prepare(tmp_path / "data", Layout(**SMALL), tmp_path / "cache").statistics != first.statistics


@pytest.mark.parametrize("checks", [0, 5])
def test_a_stopped_build_is_finished_by_the_next_run(graph, tmp_path, checks):
    answers = iter(range(checks))

    def check():
        if next(answers, None) is None:
            raise Stopped

    folder = saved(DATA, tmp_path / "data")
    with pytest.raises(Stopped):
        prepare(folder, Layout(**SMALL), tmp_path, check)
    assert_same(graph, prepare(folder, Layout(**SMALL), tmp_path))


def test_a_purged_period_is_built_again(graph, tmp_path):
    first = graph_of(DATA, tmp_path)
    first.path(first.periods[1]).unlink()
    assert_same(graph, prepare(tmp_path / "data", first.layout, tmp_path / "cache"))
