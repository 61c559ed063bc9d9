import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from station_networks import absent, network, observations, write

from campaign import InputError
from campaign_jobs.stations.check import assess
from campaign_jobs.stations.network import read_network
from campaign_jobs.stations.split import split_hours

MADE = network(hours=400)


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame,
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.assign(station=frame["station"].astype("category"), remark="x"),
        lambda frame: frame.assign(time=frame["time"].dt.tz_convert("Africa/Johannesburg")),
        lambda frame: frame.astype(dict.fromkeys(MADE.values, "float32")),
    ],
)
def test_the_same_observations_give_the_same_network(tmp_path, edit):
    read = read_network(write(tmp_path, MADE, edit))
    assert (read.start, read.stations) == (MADE.start, MADE.stations)
    np.testing.assert_equal(read.values, MADE.values)


def test_absent_rows_and_columns_are_gaps(tmp_path):
    read = read_network(write(tmp_path, MADE, lambda frame: frame.drop(index=5, columns="pressure")))
    assert np.isnan(read.values["pressure"]).all() and np.isnan(read.values["humidity"][5, 0])
    assert read.values["humidity"][6, 0] == MADE.values["humidity"][6, 0]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda frame: pd.concat([frame, frame[3:4]]), "2 rows for station S1 at 2015-01-01T03"),
        (lambda frame: frame.assign(time=frame["time"] + pd.Timedelta("30min")), "not a whole UTC hour"),
        (lambda frame: frame.assign(time=frame["time"].astype(str)), "must hold a timestamp"),
        (lambda frame: frame.replace({"station": {"S2": "other"}}), "does not list: other"),
        (lambda frame: frame.assign(humidity="wet"), "'humidity' holds .*not numbers"),
        (lambda frame: frame.assign(humidity=np.inf), "infinite"),
        (lambda frame: frame.drop(columns="station"), "needs the columns"),
        (lambda frame: frame[:0], "no rows"),
    ],
)
def test_bad_observations_are_named(tmp_path, edit, cause):
    with pytest.raises(InputError, match=cause):
        read_network(write(tmp_path, MADE, edit))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("observations.parquet", "time,station", "cannot be read as Parquet"),
        ("stations.csv", "id,lat,lon\nS1,1,2", "no header with the columns"),
        ("stations.csv", "id,latitude,longitude\nS1,,2", "row 2: latitude '' is not a number"),
        ("stations.csv", "id,latitude,longitude\nS1,1,2\nS1,1,2", "'S1' is listed twice"),
        ("stations.csv", "id,latitude,longitude,coastal\nS1,1,2,maybe", "true, false or blank"),
        ("stations.csv", "", "stations.csv"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, cause):
    (write(tmp_path, MADE) / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_network(tmp_path)


def test_a_station_list_from_a_spreadsheet(tmp_path):
    rows = "".join(f"S{n}; 10,5 ;350;{10 * n}\r\n" for n in (1, 2, 3, 4))
    (write(tmp_path, MADE) / "stations.csv").write_text(
        f"\ufeffID;Latitude; longitude;coast_km\r\n{rows};;;\r\n"
    )
    stations = read_network(tmp_path).stations
    assert [(s.latitude, s.longitude, s.coastal) for s in stations[1:3]] == [
        (10.5, -10, True),
        (10.5, -10, False),
    ]


def test_ids_that_the_first_release_wrote_raw_still_open(tmp_path):
    ids = dict(zip(("S1", "S2", "S3", "S4"), ("SUM", "=1+1", "# 3", "'t Hof"), strict=True))
    folder = write(tmp_path, MADE, lambda frame: frame.replace({"station": ids}))
    rows = "".join(f"{id},{id},52.171,4.431,1.250,true\n" for id in ids.values())
    (folder / "stations.csv").write_text(f"id,name,latitude,longitude,elevation,has_pressure\n{rows}")
    assert [(s.id, s.latitude) for s in read_network(folder).stations] == [
        (id, 52.171) for id in ids.values()
    ]


def test_a_later_format_is_refused(tmp_path):
    table = pa.Table.from_pandas(observations(MADE)).replace_schema_metadata({"campaign.format": "2"})
    pq.write_table(table, write(tmp_path, MADE) / "observations.parquet")
    with pytest.raises(InputError, match="has format 2"):
        read_network(tmp_path)


@pytest.mark.parametrize(
    ("first", "stop", "cuts"),
    [
        ("2016", "2026", ["2022-01-01T00", "2024-01-01T00"]),
        ("2015-12-31T22", "2020-12-31T22", ["2019-01-01T00", "2020-01-01T00"]),
        ("2015", "2019", ["2017-01-01T00", "2018-01-01T00"]),
        ("2021", "2024", ["2022-10-20T00", "2023-05-27T00"]),
        ("2021-03-01", "2021-03-16", ["2021-03-10T00", "2021-03-13T00"]),
    ],
)
def test_the_split_is_cut_at_year_ends_where_the_record_allows(first, stop, cuts):
    times = np.arange(first, stop, dtype="datetime64[h]")
    split = split_hours(times)
    assert [str(times[split.val.start]), str(times[split.test.start])] == cuts
    assert split.starts("train")[-1] + 60 == split.train.stop == split.starts("val")[0]
    assert list(split.starts("test", 7)) == list(split.starts("test")[::7])


def test_too_few_hours_or_stations_cannot_run():
    assert "299 hours long" in assess(network(hours=299)).problem
    assert "needs 4 stations, and 3 are usable" in assess(network(stations=3)).problem
    assert not assess(network(hours=300)).problem


def test_what_a_network_lacks_is_reported():
    def ends_early(values):
        values[1200:] = np.nan
        return values

    found = assess(network(pressure=absent, precipitation=ends_early))
    assert found.targets == found.labels == ["temperature", "humidity", "wind_speed"]
    for phrase in (
        "training hours hold no pressure",
        "test hours hold no precipitation",
        "under 200",
        "empty",
    ):
        assert phrase in " ".join(found.notes)


def test_stations_are_chosen_on_training_hours_alone():
    made = network(stations=5, pressure=absent)
    for values in made.values.values():
        values[:200, 0] = values[1000:, 1] = np.nan
    assert (
        assess(made, max_missing=0.1).notes[0]
        == "Left out for lacking over 10% of training values: station S1."
    )
    assert "Left out" not in " ".join(assess(made).notes)
