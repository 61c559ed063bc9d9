from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from station_networks import network, write

from campaign import InputError
from campaign_jobs.stations import climate, detection, inputs, linear, regression, seasons
from campaign_jobs.stations import prepare as preparing
from campaign_jobs.stations.events import event_starts, largest_event
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.protocol import Protocol
from campaign_jobs.stations.split import Split, split_hours
from campaign_jobs.stations.task import FEATURES

nan = np.nan


def prepared(folder, made):
    return prepare(write(folder / "data", made), folder / "cache")


@pytest.mark.parametrize("part", ["val", "test"])
def test_later_data_changes_no_scaler_threshold_or_earlier_input(tmp_path, part):
    made = network(hours=20_000)
    split = split_hours(made.times)
    cut = getattr(split, part).start
    for values in made.values.values():
        values[cut - 9 : cut + 2] = nan  # a gap that backward filling would close from the future
    random = np.random.default_rng(0)
    changed = {name: values.copy() for name, values in made.values.items()}
    for values in changed.values():
        values[cut:] = random.choice([nan, 0, 77, 300], values[cut:].shape)
    a, b = prepared(tmp_path, made), prepared(tmp_path, replace(made, values=changed))

    np.testing.assert_array_equal(*(data.with_features(FEATURES)[:cut] for data in (a, b)))
    np.testing.assert_equal(a.scalers.arrays(), b.scalers.arrays())
    assert (a.inputs[cut:] != b.inputs[cut:]).mean() > 0.9
    for name in a.dataset.assessment.pools:
        np.testing.assert_equal(a.scaler(name), b.scaler(name))
        np.testing.assert_equal(a.static(name), b.static(name))
        np.testing.assert_equal(a.labels(name)[:cut], b.labels(name)[:cut])
        np.testing.assert_equal(*(climate.thresholds(d.calendar, name, d.values(name)) for d in (a, b)))
        np.testing.assert_equal(*(climate.calendar_classifier(d.calendar, d.labels(name)) for d in (a, b)))
        np.testing.assert_equal(*(regression.daily_profiles(d, name) for d in (a, b)))
        assert detection.train_rate(a, name) == detection.train_rate(b, name)


def scrambled(made, hours):
    random = np.random.default_rng(0)
    changed = {name: values.copy() for name, values in made.values.items()}
    for values in changed.values():
        values[hours] = random.choice([nan, 0, 7, 30], values[hours].shape)
    return replace(made, values=changed)


@pytest.mark.parametrize("variable", ["temperature", "precipitation"])
def test_no_baseline_or_feature_reads_an_hour_after_the_issue(tmp_path, variable):
    made = network(hours=3000)
    start = split_hours(made.times).starts("test")[[100]]
    issue = start[0] + 11
    a, b, c = (
        prepared(tmp_path, each)
        for each in (made, *(scrambled(made, slice(h, None)) for h in (issue + 1, issue)))
    )

    def forecasts(data):
        values = regression.baselines(data, variable, start)
        found = {name: [forecast(lead) for lead in range(1, 49)] for name, forecast in values.items()}
        found |= {
            f"{name} chance": scores(start) for name, scores in detection.baselines(data, variable).items()
        }
        return found | {"features": data.with_features(FEATURES)[: issue + 1]}

    whole, later_changed, issue_changed = map(forecasts, (a, b, c))
    np.testing.assert_equal(whole, later_changed)
    for name in ("features", "damped_anomaly", "ridge", "damped_anomaly chance", "ridge chance"):
        assert not np.array_equal(whole[name], issue_changed[name])


def test_validation_chooses_the_ridges_penalty_and_fits_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "PENALTIES", (0.3,))
    made = network(hours=3000)
    a, b = (
        linear.Linear(prepared(tmp_path, each), "temperature").fitted
        for each in (made, scrambled(made, slice(split_hours(made.times).val.stop - 200, None)))
    )
    for name in ("cycle", "damping", "components"):
        np.testing.assert_array_equal(a[name], b[name])
    both = a["weights"].any(axis=(0, 2)) & b["weights"].any(axis=(0, 2))
    assert both.any()
    np.testing.assert_array_equal(a["weights"][:, both], b["weights"][:, both])


def test_the_best_baseline_is_chosen_without_the_test_hours(tmp_path):
    made = network(hours=3000)
    test = split_hours(made.times).test
    made.values["humidity"][test] = 70  # which persistence forecasts without error
    found = regression.reference(prepared(tmp_path, made), "humidity", stride=5)
    assert found.baselines["persistence"].mae == 0 < found.baselines[found.best_baseline].mae
    assert found.validation[found.best_baseline] == min(found.validation.values())


def test_a_large_network_is_cut_to_its_components_and_still_beats_damping(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "MOST_CHANNELS", 16)
    data = prepared(tmp_path, network(6, 6000))
    found = regression.reference(data, "pressure", stride=5).baselines
    assert linear.Linear(data, "pressure").fitted["components"].shape == (42, 16)
    assert found["ridge"].mae < found["damped_anomaly"].mae < found["persistence"].mae


@pytest.mark.parametrize(("hours", "seasonal"), [(15_000, True), (6_000, False)])
def test_the_normal_follows_the_seasons_only_if_training_saw_them(tmp_path, hours, seasonal):
    hour = np.arange(hours)[:, None]
    cycle = np.cos(2 * np.pi * hour / 24) + 3 * np.sin(2 * np.pi * hour / 8760) * np.ones(4)
    data = prepared(tmp_path, network(hours=hours, temperature=lambda _: cycle))
    normal = data.scalers.normal("temperature", data.times)
    assert (np.abs(data.anomaly("temperature")).max() < 0.05) == seasonal
    assert np.allclose(normal[:24], normal[2400:2424]) != seasonal
    assert data.with_features(["calendar"])[..., -2:].any() == seasonal


def test_a_logits_offset_marks_the_hours_whose_threshold_jumps():
    table = np.full((365, 24, 3), 2.0)
    table[100, 5, 0], table[200, 7, 0], table[..., 1], table[..., 2] = 1, 50, 0, np.nan
    moments = {"temperature": np.array([[0, 0, np.nan], [1, 1, np.nan]])}
    normals = {"temperature": np.zeros((seasons.terms(inputs.YEAR).shape[1], 3))}
    offsets = inputs.Scalers(moments, normals, {"temperature": table}, True).offsets(["temperature"], True)
    expected = np.zeros_like(table)
    expected[100, 5, 0], expected[200, 7, 0] = inputs.LOGITS_PER_MARGIN / 2, -inputs.LOGITS_PER_MARGIN
    np.testing.assert_allclose(offsets[..., 0], expected, atol=0.3)


def test_a_split_at_given_dates():
    times = network().times
    split = split_hours(times, Protocol(6, 3, (date(2015, 2, 1), date(2015, 2, 10))))
    assert [str(times[part.start]) for part in (split.val, split.test)] == ["2015-02-01T00", "2015-02-10T00"]
    assert split.ahead(np.arange(len(times)), split.starts("val"))[[0, -1]].tolist() == [
        [750, 751, 752],
        [957, 958, 959],
    ]
    with pytest.raises(InputError, match=r"leaves 0 test hours.*2015-01-01T00:00 to 2015-03-04T11:00"):
        split_hours(times, Protocol(split=(date(2015, 2, 1), date(2016, 1, 1))))


def test_gaps_take_neighbours_then_a_recent_observation_then_zero():
    weights = np.array([[0, 3.0, 1.0], [1, 0, 0], [0, 0, 0]])
    z = np.array([[nan, 1, 5], [2, nan, 7], *[[nan] * 3] * 7])
    filled = inputs.fill(z, weights)
    assert filled[:2].tolist() == [[2, 1, 5], [2, 2, 7]]
    assert filled[2:].T.tolist() == [[2] * 6 + [0], [1] * 5 + [0] * 2, [7] * 6 + [0]]


def test_the_five_nearest_stations_count_by_inverse_square_distance():
    stations = tuple(Station(str(n), "", 0, n) for n in range(7))
    weights = inputs.neighbour_weights(replace(network(7), stations=stations))
    assert weights[0] / weights[0, 1] == pytest.approx([0, 1, 1 / 4, 1 / 9, 1 / 16, 1 / 25, 0])
    assert np.isfinite(inputs.neighbour_weights(replace(network(), stations=stations[:1] * 4))).all()


def test_inputs_are_clipped_and_filled_but_targets_are_not(tmp_path):
    made = network(precipitation=lambda rain: np.full_like(rain, 0.1))
    made.values["temperature"][1400:1402, 0] = 500, nan
    made.values["wind_speed"][7] = 0, 3, 3, 3
    made.values["wind_direction"][7:9] = [nan, 90, 90, 90], [nan, 350, 10, 10]
    data = prepared(tmp_path, made)
    assert data.inputs[1400, 0, 0] == 10 < data.z_scores("temperature")[1400, 0]
    assert np.isfinite(data.inputs).all() and np.isnan(data.z_scores("temperature")[1401, 0])
    assert data.labels("temperature")[1400:1402, 0].tolist() == [1, -1]
    assert data.inputs[7, :2, 4:6].ravel() == pytest.approx([0, 0, 1, 0])
    assert data.inputs[8, 0, 5] == pytest.approx(np.cos(np.radians(10)))
    assert data.scaler("precipitation")[1].tolist() == [1] * 4


def test_thresholds_are_numpys_percentiles_of_the_wrapped_pool():
    made = network(stations=1, hours=24 * 731)
    values = made.values["temperature"]
    calendar = climate.Calendar(made.times, slice(0, len(values)))
    table = climate.relative_thresholds(calendar, values)
    assert calendar.day[made.times == np.datetime64("2016-02-29T05")] == 58
    for day, hour in [(0, 0), (58, 23), (364, 12)]:
        near = ((calendar.day - day + 7) % 365 <= 14) & ((calendar.hour - hour + 1) % 24 <= 2)
        assert table[day, hour, 0] == np.nanquantile(values[near], 0.95)


def test_rain_takes_the_first_pool_with_enough_wet_hours():
    times = np.arange("2021", "2022", dtype="datetime64[h]")
    rain = np.zeros((365, 24, 2))
    rain[93:108, 11:14, 0] = 1  # fills the narrow pool of day 100 at noon
    rain[110:112, :, 0] = 2
    rain[200:202, :, 0] = 3
    rain[300, :, 0] = 9
    rain[:19, 0, 1] = 5  # one short of a percentile
    table = climate.relative_rain_thresholds(climate.Calendar(times, slice(0, 8760)), rain.reshape(-1, 2))
    cells = {(100, 12): 1, (88, 12): 1, (120, 3): 2, (240, 0): 3, (0, 0): 9}
    assert {cell: table[*cell, 0] for cell in cells} == cells
    assert (table[..., 1] == 0.1).all()


def test_a_short_record_falls_back_on_static_thresholds(tmp_path):
    data = prepared(tmp_path, network())
    expected = climate.label(data.values("humidity"), data.static("humidity"))
    np.testing.assert_array_equal(data.labels("humidity")[data.split.test], expected[data.split.test])


def test_the_event_bridges_six_hours_and_is_ranked_by_station_hours():
    labels = np.zeros((400, 10), np.int8)
    labels[100:102] = 1  # too short
    labels[150:153, :5] = labels[159:161, 2:7] = 1
    labels[168:172, :6] = labels[300:330, :4] = 1  # seven hours later; too few stations
    times = np.datetime64("2020-01-01T00") + np.arange(400)
    event = largest_event(times, Split(*[slice(0, 400)] * 3), labels * 1.0, labels * 0.5, labels)
    assert (event.start + event.begins, event.start + event.ends, event.station_hours) == (150, 160, 25)
    assert event.station == 2 and event_starts(event, 12)[0] + 11 + 24 == event.start


def test_preparation_is_done_once_and_follows_the_content(tmp_path, monkeypatch):
    first = prepared(tmp_path, network())
    assert prepared(tmp_path, network(temperature=lambda values: values + 1)).folder != first.folder
    monkeypatch.delattr(preparing, "read_network")
    assert prepare(write(tmp_path / "copy", network()), tmp_path / "cache").folder == first.folder


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("name", ["inputs.npy", "dataset.json", "scalers.npz"])
def test_a_damaged_cache_is_rebuilt(tmp_path, damage, name):
    first = prepared(tmp_path, network())
    expected = first.inputs.copy()
    damage(first.folder / name)
    np.testing.assert_array_equal(prepared(tmp_path, network()).inputs, expected)


def test_runs_that_prepare_at_once_leave_one_folder(tmp_path):
    source = write(tmp_path / "data", network())
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: prepare(source, tmp_path / "cache"), range(3)))
    assert {data.folder for data in found} == set((tmp_path / "cache").iterdir())
