from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from station_networks import network, write

from campaign_jobs.stations import climate, detection, inputs, regression
from campaign_jobs.stations import prepare as preparing
from campaign_jobs.stations.events import event_starts, largest_event
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.split import split_hours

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

    np.testing.assert_array_equal(a.inputs[:cut], b.inputs[:cut])
    assert (a.inputs[cut:] != b.inputs[cut:]).mean() > 0.9
    for name in a.dataset.assessment.pools:
        np.testing.assert_equal(a.scaler(name), b.scaler(name))
        np.testing.assert_equal(a.static(name), b.static(name))
        np.testing.assert_equal(a.labels(name)[:cut], b.labels(name)[:cut])
        np.testing.assert_equal(*(climate.thresholds(d.calendar, name, d.values(name)) for d in (a, b)))
        np.testing.assert_equal(*(climate.calendar_classifier(d.calendar, d.labels(name)) for d in (a, b)))
        np.testing.assert_equal(*(regression.daily_profiles(d, name) for d in (a, b)))
        assert detection.train_rate(a, name) == detection.train_rate(b, name)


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
    event = largest_event(times, slice(0, 400), labels * 1.0, labels * 0.5, labels)
    assert (event.start + event.begins, event.start + event.ends, event.station_hours) == (150, 160, 25)
    assert event.station == 2 and event_starts(event)[0] + 11 + 24 == event.start


def test_preparation_is_done_once_and_follows_the_content(tmp_path, monkeypatch):
    first = prepared(tmp_path, network())
    assert prepared(tmp_path, network(temperature=lambda values: values + 1)).folder != first.folder
    monkeypatch.delattr(preparing, "read_network")
    assert prepare(write(tmp_path / "copy", network()), tmp_path / "cache").folder == first.folder


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("name", ["inputs.npy", "dataset.json"])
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
