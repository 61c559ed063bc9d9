import re
import subprocess
import sys

import numpy as np
import pytest
from station_files import data, weather

from campaign import InputError
from campaign_jobs.stations.faults import against_neighbours
from campaign_jobs.stations.network import read_network
from campaign_jobs.stations.synthetic import synthetic_network


def test_check_shows_what_the_study_will_meet(imports, out):
    frame = weather("ABCD", "2020-01-01", 1000).drop(columns="wind_direction")
    frame.loc[:249, "pressure"] = np.nan
    frame.loc[1010, "humidity"] = 104
    frame.loc[2010, "temperature"] = 45
    frame.loc[3000:3050, "pressure"] = 1000
    imports(frame.to_csv(index=False))
    result = data("check", out)
    assert result.exit_code == 0
    for expected in (
        "Period: 2020-01-01 00:00 to 2020-02-11 15:00 UTC",
        r"A +100.0% +75.0% +100.0% +100.0% +- +100.0%",
        "humidity: 1 outside 0 to 100 %. The first is 104, at station B on 2020-01-01 10:00",
        "temperature: 2 over 15 °C from the hour before. The first is 45, at station C",
        "pressure: 3 unchanged for 48 hours",
        r"training +2020-01-01 00:00 +2020-01-25 23:00 +600 +541",
        "under 200 values",
        "The study can run",
    ):
        assert re.search(expected, result.output), expected


def test_check_names_every_station_and_the_part_that_is_thin(imports, out):
    frame = weather("ABCD", "2020-01-01", 1000)
    frame.loc[[10, 2010], "humidity"] = 104
    frame.loc[1866:1999, ["temperature", "pressure"]] = np.nan
    frame.loc[3500:, "pressure"] += 5
    imports(frame.to_csv(index=False))
    said = data("check", out).output
    assert re.findall(r"outside 0 to 100 %.*station (\w)", said) == ["A", "C"]
    assert re.findall("Station .*", said) == [
        "Station B has 100% in training, 100% in validation, 33% in test: temperature, pressure."
    ]
    assert re.search(r"test +83.2% +83.2% +100.0%", said)
    assert re.search(r"pressure at station D: a lasting step of \+[45].\d hPa around 2020-01-2[12]", said)


YEAR = 8760
SPOILED = {
    r"pressure at station S3: a lasting step of -[45]\.\d hPa around 2017-01-0[12]": ("pressure", 2, 1, -5),
    r"temperature at station S3: a lasting step of \+[23]\.\d °C around 201[67]": ("temperature", 2, 1, 3),
    r"wind_speed at station S3: a lasting step of a factor of (1\.9|2) around": ("wind_speed", 2, 1.94, 0),
    r"wind_speed at station S3: its mean is [12](\.\d)? times its neighbours'": ("wind_speed", 0, 1.94, 0),
    r"temperature at station S3: its spread is 1\.[78] times": ("temperature", 0, 1.8, 0),
    r"precipitation at station S3: its mean is 0\.0[34]\d* times": ("precipitation", 0, 1 / 25.4, 0),
    r"wind_direction at station S3: its spread is 0\.(1|09)": ("wind_direction", 0, 0.1, 0),
}


@pytest.mark.parametrize("finding", SPOILED)
def test_a_station_that_moved_or_differs_in_scale_is_named_alone(finding):
    network = synthetic_network(hours=3 * YEAR)
    name, year, factor, shift = SPOILED[finding]
    series = network.values[name][year * YEAR + 24 * bool(year) :, 2]
    series[:] = factor * series + shift
    found = list(against_neighbours(network))
    assert re.match(finding, found[0]) and all(f"{name} at station S3:" in line for line in found)


def test_a_season_or_a_difference_in_height_is_no_fault():
    network = synthetic_network(hours=3 * YEAR)
    network.values["temperature"][:, 2] += 3 * np.sin(2 * np.pi * np.arange(3 * YEAR) / YEAR)
    network.values["pressure"][:, 2] -= 150
    assert list(against_neighbours(network)) == []


def test_the_real_network_is_at_odds_only_once_spoiled(shared):
    network = read_network(shared / "data/stations/knmi-32")
    network = network.keeping(np.arange(32) < 12)
    network.values["pressure"][4 * YEAR :, 5] += 5
    assert [line[:52] for line in against_neighbours(network)] == [
        "pressure at station 260: a lasting step of +5.1 hPa "
    ]


def test_check_says_why_the_study_cannot_run(imports, out):
    imports(weather("ABC", hours=400).to_csv(index=False))
    result = data("check", out)
    assert result.exit_code == 1
    assert "cannot run on this data set. The study needs 4 stations, and 3 are usable" in result.output


def test_check_without_a_data_set_names_the_commands(out):
    with pytest.raises(InputError, match="campaign data fetch knmi"):
        data("check", out)


def test_help_loads_no_heavy_library():
    code = "import sys, campaign_jobs.stations.data.commands; print({'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
