"""A unit, zone, position or decimal mark comes from the file or from the user. In doubt, the import stops."""

import re
import shlex

import pytest
from station_files import assert_holds, data, listed, observations, weather

from campaign import InputError

CLEAN = weather()


def table(heading, value, above="", below="", time="time"):
    return f"{above}station,lat,lon,{time},{heading}\n{below}A,1.5,2,2021-03-14 12:00,{value}\n"


@pytest.mark.parametrize(
    ("content", "variable", "stored"),
    [
        (table("Temp (°F)", 41), "temperature", 5),
        (table("Temperature (2 m) [deg F]", 41), "temperature", 5),
        (table('"Air temperature (2m, K)"', 278.15), "temperature", 5),
        (table("Temp (0.1 °C)", 50), "temperature", 5),
        (table("temp_f_avg", 41), "temperature", 5),
        (table("Temperature", 41, below=",,,,°F\n"), "temperature", 5),
        (table("Temperature", 41, above=",,,,degF\n"), "temperature", 5),
        (table("temp", 41, above="temp: - Air Temperature (F)\n"), "temperature", 5),
        (table("wind_speed", 18, above="# Units: temperature C; wind speed km/h\n"), "wind_speed", 5),
        (table("wind_speed", 18, above="Wind speed in km/h\n"), "wind_speed", 5),
        (table("Wind speed in knots", 10), "wind_speed", 5.1444),
        (table("wind_speed", 18, below=",,,,Avg\n,,,,km/h\n"), "wind_speed", 5),
        (table("Wind Dir (10s deg)", 32), "wind_direction", 320),
        (table("Wind direction (tens of degrees)", 9), "wind_direction", 90),
        (table("Precip. (in)", 0.1), "precipitation", 2.54),
        (table("Rain (tenths of mm)", 25), "precipitation", 2.5),
        # The values can tell.
        (table("pres", 30), "pressure", 1015.9166),
        (table("slp", 101300), "pressure", 1013),
        (table("rh", 55), "humidity", 55),
        (table("wd", 320), "wind_direction", 320),
        (table("wd", "NNE"), "wind_direction", 22.5),
        (table("precip", 0), "precipitation", 0),
    ],
)
def test_a_unit_is_read_wherever_it_stands(imports, out, content, variable, stored):
    imports(content)
    assert observations(out)[variable].tolist() == [stored]


@pytest.mark.parametrize(
    ("content", "variable"),
    [
        (table("temp", 30), "temperature"),
        (table("Temperature (2m)", 4.5), "temperature"),
        (table("Temperature (°)", 4.5), "temperature"),
        (table("Temp (°C x10)", 45), "temperature"),
        (table("wind", 10), "wind_speed"),
        (table("wind_speed (furlongs)", 10), "wind_speed"),
        (table("wind_speed", 10, below=",,,,bft\n"), "wind_speed"),
        (table("wind_speed", 10, above="All speeds are in knots\n"), "wind_speed"),
        (table("wind_speed,visibility", "10,9"), "wind_speed"),
        (table("wind_speed,wind_speed_unit", "10,kt"), "wind_speed"),
        (table("wind_speed,Temp (°F)", "10,41"), "wind_speed"),
        (table("precip", 0.1), "precipitation"),
        (table("wd", 32), "wind_direction"),
        (table("pres", 760), "pressure"),  # mmHg at the coast, or hPa in the mountains
        (table("Humidity (g/kg)", 8), "humidity"),
    ],
)
def test_a_unit_that_nothing_settles_is_asked_for(imports, out, content, variable):
    with pytest.raises(InputError, match=f"--unit {variable}="):
        imports(content)
    assert not out.exists()


@pytest.mark.parametrize(
    ("variable", "factor", "shift", "unit"),
    [
        ("temperature", 1.8, 32, "F"),
        ("temperature", 1, 273.15, "K"),
        ("pressure", 100, 0, "Pa"),
        ("pressure", 0.1, 0, "kPa"),
        ("humidity", 0.01, 0, "fraction"),
        ("wind_direction", 0.1, 0, "tens"),
    ],
)
def test_values_that_belie_our_default_put_the_whole_table_in_doubt(
    imports, out, variable, factor, shift, unit
):
    content = CLEAN.assign(**{variable: (CLEAN[variable] * factor + shift).round(4)}).to_csv(index=False)
    with pytest.raises(
        InputError, match=r"--unit temperature=.* --unit wind_speed=UNIT --unit precipitation"
    ):
        imports(content)
    imports(content, "--unit", f"{variable}={unit}")
    assert_holds(out, CLEAN)


def test_one_stop_covers_all_files_and_prints_a_command_that_works(out, tmp_path):
    (folder := tmp_path / "my logs").mkdir()
    (folder / "a.csv").write_text(table("temp,wind", "41,10", time="time (local)"))
    (folder / "b.csv").write_text(table("precip", 0.1))
    with pytest.raises(InputError) as stop:
        data("import", folder, "--out", out)
    message = str(stop.value)
    assert re.findall(r"(\w+), in '(\w+)', has median ([\d.]+)", message) == [
        ("temperature", "temp", "41"),
        ("wind_speed", "wind", "10"),
        ("precipitation", "precip", "0.1"),
    ]
    command = message.splitlines()[-1].replace("ZONE", "+02:00")
    for unit in ("F", "knots", "in"):
        command = command.replace("UNIT", unit, 1)
    assert shlex.split(command)[:2] == ["campaign", "data"]
    said = data(*shlex.split(command)[2:]).output
    assert re.search(r"time +UTC\+02:00, from --timezone", said)
    assert re.search(r"temperature +'temp' \(F, from --unit\): median 5 °C", said)
    assert re.search(r"precipitation +'precip' \(in, from --unit\): median 2.54 mm", said)


def test_a_stated_unit_holds_unless_its_values_belie_it(imports, out, tmp_path):
    cool = CLEAN.iloc[:, :5]
    hot = cool.assign(temperature=cool["temperature"] * 1.8 + 32)
    stated = {"temperature": "temperature (C)"}
    cool[:48].rename(columns=stated).to_csv(tmp_path / "true.csv", index=False)
    hot[48:80].rename(columns=stated).to_csv(tmp_path / "false.csv", index=False)
    with pytest.raises(InputError, match=r"false.csv: temperature.* does not look like C. It fits F"):
        imports(*tmp_path.iterdir())
    said = imports(hot[80:].to_csv(index=False), *tmp_path.iterdir(), "--unit", "temperature=F")
    assert "was not applied to 'temperature (C)', which is in C" in said
    assert_holds(out, cool)


@pytest.mark.parametrize(
    ("content", "hour"),
    [
        (table("temperature", 5, time="Time (UTC+2)"), "10:00"),
        (table("temperature", 5, time='"Date Time, GMT-05:00"'), "17:00"),
        (table("temperature", 5, time="time_utc"), "12:00"),
        (table("temperature", 5, time="time (America/New_York)"), "16:00"),
        (table("temperature", 5, below=",,,SAST,°C\n"), "10:00"),
        (table("temperature", 5, above="Time zone: Europe/Berlin\n"), "11:00"),
        (table("temperature", 5, above="Time zone: Asia/Tokyo\n", time="Local time"), "03:00"),
        (table("temperature", 5, above="UTC offset,-3\n"), "15:00"),
        (table("temperature", 5, above="All times are local (UTC+10)\n"), "02:00"),
        (table("temperature,utc_offset", "5,+03:00"), "09:00"),
        (table("temperature", 5, above="Export time: 2024-01-05 09:30 GMT+2\n"), "11:00"),  # it states none
    ],
)
def test_a_stated_zone_comes_before_the_option(imports, out, content, hour):
    imports(content, "--timezone", "+01:00")
    assert str(observations(out)["time"][0]) == f"2021-03-14 {hour}:00"


@pytest.mark.parametrize(
    "content",
    [
        table("temperature", 5, time="time (CET)"),
        table("temperature", 5, time="local_time"),
        table("temperature", 5, above="Times are in local time\n"),
        table("temperature", 5, above="Timezone: Eastern\n"),
        table("temperature,timezone", "5,EST"),
    ],
)
def test_local_time_is_not_taken_for_utc(imports, content):
    with pytest.raises(InputError, match="--timezone ZONE"):
        imports(content)


@pytest.mark.parametrize(
    "above",
    [
        "Latitude: -29.5\nLongitude: 31.25\nElevation: 1524 m\n",
        "latitude,-29.5\nlongitude,31.25\naltitude,1524\n",
        "Lat 29.5° S  Lon 31.25° E  Elevation: 5000 ft\n",
        'lat,lon,elevation\n-29.5,31.25,"1,524"\n\n',
    ],
)
def test_a_position_above_the_header(imports, out, above):
    imports(f"Station: Hill Top\n{above}time,temperature\n2021-03-14 12:00,5.5\n")
    assert listed(out).loc["Hill Top"].tolist() == ["Hill Top", -29.5, 31.25, 1524, False]


@pytest.mark.parametrize(
    "content",
    [
        "Latitude: 29°30' S\nLongitude: 31°15' E\nstation,time,temperature\nA,2021-03-14 12:00,5\n",
        "Latitude: 41.2\nLongitude (W): 93.1\nstation,time,temperature\nA,2021-03-14 12:00,5\n",
        "Latitude: 1\nLongitude: 2\nstation,time,temperature\nA,2021-03-14 12:00,5\nB,2021-03-14 12:00,5\n",
    ],
)
def test_a_position_that_is_unclear_is_not_used(imports, content):
    with pytest.raises(InputError, match="no coordinates"):
        imports(content)


@pytest.mark.parametrize(
    ("stations", "elevation"),
    [
        ('id,lat,lon,elevation\nSUM,-29.6,30.1,"1,250"', 1250),
        ("id;lat;lon;elevation\nSUM;-29,6;30,1;1.250", 1250),
        ("id;lat;lon;elevation\nSUM;-29,6;30,1;1,250", 1.25),
        ("id;lat;lon;elevation\nSUM;-29.6;30.1;1.250", 1.25),
        ("id,lat,lon,Elevation (ft)\nSUM,-29.6,30.1,1000", 304.8),
        ("id;lat;lon;elevation\nSUM;-29;30;1,250", None),
    ],
)
def test_the_decimal_mark_is_settled_for_the_file(imports, out, tmp_path, stations, elevation):
    (tmp_path / "s.csv").write_text(stations)
    arguments = ("station,time,temperature\nSUM,2021-03-14 12:00,5\n", "--stations", tmp_path / "s.csv")
    if elevation is None:
        with pytest.raises(InputError, match="row 2: elevation '1,250' is ambiguous"):
            imports(*arguments)
    else:
        imports(*arguments)
        assert listed(out)["elevation"].tolist() == [elevation]
