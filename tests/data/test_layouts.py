"""Each publisher's layout, on made-up files and on the real samples."""

import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from station_files import (
    PLACES,
    assert_holds,
    ghcnh_text,
    inmet_text,
    knmi_text,
    listed,
    observations,
    saws_blocks,
    weather,
    workbook,
)

from campaign import InputError

SHEETS = {
    "Temperature": ("temperature", "Temperature (C)"),
    "Rain": ("precipitation", "Rain (mm)"),
    "Humidity": ("humidity", "Humidity (%)"),
    "Pressure": ("pressure", "Pressure (hPa)"),
    "WindSpeed": ("wind_speed", "Average Wind Speed (m/s)"),
    "Wind Direction": ("wind_direction", "Dir. of wind (degrees from true North)"),
}
SAWS_NAMES = {"time": "DateT", "latitude": "Latitude", "longitude": "Longitude", "precipitation": "Rain"}
SAWS_NAMES |= {"wind_speed": "WindSpeed", "wind_direction": "WindDir", "temperature": "Temperature"}


@pytest.fixture
def saws():
    frame = weather(PLACES, "2020-02-28", 72)
    frame.loc[[3, 80], ["temperature", "precipitation"]] = np.nan
    return frame


def block_book(path, frame):
    return workbook(path, {sheet: saws_blocks(frame, *kind) for sheet, kind in SHEETS.items()})


def long_rows(frame):
    names = frame["station"].map(lambda id: PLACES[id][0])
    return frame.assign(StasName=names).rename(columns=SAWS_NAMES).astype(object).where(pd.notna, None)


def test_saws_blocks(imports, out, tmp_path, saws):
    said = imports(block_book(tmp_path / "really-xlsx.xls", saws))
    assert_holds(out, saws)
    assert listed(out).loc["0331585 9"].tolist() == ["GRAAFF - REINET", -32.19, 24.54, 791, True]
    assert "h01 was read as 00:00" in said


def test_saws_blocks_can_end_their_hours_in_local_time(imports, out, tmp_path, saws):
    imports(block_book(tmp_path / "a.xlsx", saws), "--h01", "01:00", "--timezone", "SAST")
    assert_holds(out, saws.assign(time=saws["time"] - pd.Timedelta(hours=1)))


def test_saws_blanks_codes_and_padded_months(imports, out, tmp_path, saws):
    one = saws[:48]
    rain, heat = saws_blocks(one, "precipitation", "Rain"), saws_blocks(one, "temperature", "Temperature")
    for rows in (rain, heat):
        rows[8][1:7] = [None, "-", "---", "=", "1,5", " 2.5 "]
        rows.insert(10, [30, *[None] * 24])
    imports(workbook(tmp_path / "a.xlsx", {"Rain": rain, "Temperature": heat}))
    found = observations(out)
    assert len(found) == 48
    np.testing.assert_array_equal(found["precipitation"][:6], [0, np.nan, np.nan, np.nan, 1.5, 2.5])
    np.testing.assert_array_equal(found["temperature"][:6], [np.nan, np.nan, np.nan, np.nan, 1.5, 2.5])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.insert(10, [30, *[5] * 24]), "row 11: 2020-02 has no day 30"),
        (lambda rows: rows.pop(13), "row 14: no 'HOURLY DATA' line"),
        (lambda rows: rows.pop(14), "row 15: a block needs"),
        (lambda rows: rows.pop(15), "row 16: a day's values stand under no"),
        (lambda rows: rows[8].__setitem__(2, "warm"), "row 9: Temperature 'warm' is not a number"),
    ],
)
def test_a_damaged_saws_block_is_named(imports, tmp_path, saws, spoil, message):
    rows = saws_blocks(saws, "temperature", "Temperature")
    spoil(rows)
    with pytest.raises(InputError, match=f"a.xlsx, sheet 'T', {message}"):
        imports(workbook(tmp_path / "a.xlsx", {"T": rows}))


def test_saws_long_layout_with_text_numbers(imports, out, tmp_path, saws):
    table = long_rows(saws).rename(columns={"station": "ClimNo"})
    table["pressure"] = [f"{v}".replace(".", ",") if at % 2 else v for at, v in enumerate(table["pressure"])]
    imports(workbook(tmp_path / "a.xlsx", {"Sheet1": [table.columns, *table.to_numpy()]}))
    assert_holds(out, saws)


def test_saws_names_are_found_in_the_station_table(imports, out, tmp_path, saws):
    table = long_rows(saws).drop(columns=["station", "Latitude", "Longitude"])
    sheets = {str(at): [table.columns, *table.to_numpy()[at::2]] for at in range(2)}
    book = workbook(tmp_path / "a.xlsx", sheets)
    with pytest.raises(InputError, match=r"no coordinates for station .*GRAAFF - REINET.*--stations"):
        imports(book)
    rows = [f"{id},{name.title()},{lat},{lon},Cape" for id, (name, lat, lon) in PLACES.items()]
    (tmp_path / "s.csv").write_text("\n".join(["Number,StasName,Latitude,Longitude,Province", *rows]))
    imports(book, "--stations", tmp_path / "s.csv")
    assert_holds(out, saws)


def test_saws_sheets_without_a_header_join_the_blocks_of_the_same_station(imports, out, tmp_path, saws):
    early = saws["time"] < "2020-03-01"
    table = long_rows(saws[~early]).rename(columns={"station": "CompNo"})
    table["CompNo"] = table["CompNo"].map(dict(zip(PLACES, (71, 72), strict=True)))
    table["Latitude"] += 0.0003
    table["hour"] = [time.hour for time in table["DateT"]]
    table["DateT"] = [time.date() for time in table["DateT"]]
    rows = table.to_numpy()
    long = workbook(
        tmp_path / "long.xlsx", {"1": [table.columns, *rows[:9]], "2": rows[9:30], "3": rows[30:]}
    )
    imports(long, block_book(tmp_path / "blocks.xlsx", saws[early]))
    assert_holds(out, saws)


def test_knmi_in_nested_archives(imports, out, tmp_path):
    frame = weather(["260", "999"]).round({"humidity": 0})
    frame.loc[:2, "wind_direction"] = [0, 990, 360]
    frame.loc[:1, "precipitation"] = [-0.1, np.nan]
    frame.loc[4, "temperature"] = -9.9
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.writestr("uurgeg_260.txt", knmi_text(frame[:48]))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a/260.zip", inner.getvalue())
        station = "# STN LON(east) LAT(north) ALT(m) NAME\n# 999:  4.447  51.962  -4.30  NIEUW DORP\n"
        archive.writestr("selection.txt.gz", gzip.compress((station + knmi_text(frame[48:])).encode()))
        archive.writestr("__MACOSX/a/._260.csv", b"\0\5")
        archive.writestr("README.md", "Notes")
    assert "KNMI" in imports(tmp_path / "all.zip")
    frame.loc[:2, "wind_direction"] = [np.nan, np.nan, 0]
    frame.loc[0, "precipitation"] = 0
    assert_holds(out, frame)
    assert listed(out)[["name", "latitude"]].to_numpy().tolist() == [
        ["De Bilt", 52.1],
        ["NIEUW DORP", 51.962],
    ]


def report(time, **cells):
    names = {"t": "temperature", "rain": "precipitation", "dir": "wind_direction"}
    ends = {"": "", "q": "_Quality_Code", "s": "_Source_Code", "m": "_Measurement_Code", "r": "_Report_Type"}
    found = {names[key.partition("_")[0]] + ends[key.partition("_")[2]]: cell for key, cell in cells.items()}
    return f"2020-01-01 {time}", found | {"REM": '"METAR | 1 2'}


@pytest.mark.parametrize("layout", ["current", "older", "parquet"])
def test_ghcnh(imports, out, tmp_path, layout):
    reports = [
        report("00:00", t=1, dir="090"),
        report("00:32", t=2, rain=0.5, rain_r="FM16"),
        report("00:51", t=3, rain=4.8, rain_r="FM15", dir=360),
        report("00:55", rain=0.1, rain_r="FM16"),
        report("02:00", t=4, t_q="7", t_s=343, rain_m="T", dir=0),
        report("03:00", t=5, t_q="s", dir="VRB"),
        report("04:00", t=6, t_q="2", dir=999),
        report("05:00", t=7, t_q="7", t_s=220),
        report("06:00", t=8, t_q="A"),
        report("06:00", t=8.4),
    ]
    text = ghcnh_text(reports, older=layout == "older")
    if layout == "parquet":
        table = pd.read_csv(io.StringIO(text.replace('"METAR | ', "")), sep="|")
        table.drop(columns=["Year", "Month", "Day", "Hour", "Minute"]).to_parquet(
            text := tmp_path / "a.parquet"
        )
    imports(text)
    found, nan = observations(out), np.nan
    np.testing.assert_array_equal(found["temperature"], [1, 3, nan, nan, nan, 7, 8.4])
    np.testing.assert_array_equal(found["precipitation"], [nan, 4.8, 0, nan, nan, nan, nan])
    np.testing.assert_array_equal(found["wind_direction"], [90, 0, nan, nan, nan, nan, nan])


@pytest.mark.parametrize(
    ("source", "quality", "measurement", "stored"),
    [
        *((source, "5", "", None) for source in (220, 221, 222, 223, 347, 348)),
        *((382, letter, "", None) for letter in "XNYKGOZQR"),
        (223, "1", "4", None),
        (223, "1", "1-Measurement-impossible", None),
        (343, "5", "9-Missing", 2.5),
        (343, "A", "", 2.5),
        (223, "4", "", 2.5),
        (382, "", "", 2.5),
        (223, "1", "2", 0),
    ],
)
def test_a_ghcnh_code_means_what_its_source_says(imports, out, source, quality, measurement, stored):
    said = imports(
        ghcnh_text([report("00:00", t=1, rain=2.5, rain_q=quality, rain_s=source, rain_m=measurement)])
    )
    np.testing.assert_array_equal(observations(out)["precipitation"], [np.nan if stored is None else stored])
    assert ("left out as flagged in the file: 1" in said) == (stored is None)


@pytest.mark.parametrize("older", [False, True])
def test_inmet_in_latin_1(imports, out, older):
    frame = weather(["A770"])
    frame.loc[5, ["temperature", "pressure"]] = np.nan
    imports(inmet_text(frame, older).encode("latin-1"))
    assert_holds(out, frame)
    assert listed(out).loc["A770"].tolist() == ["SÃO SIMÃO", -21.46, -47.58, 620.5, True]


def test_inmet_as_bdmep_exports_it(imports, out):
    imports(
        "Nome: RIO GRANDE\nCodigo Estacao: A802\nLatitude: -32.07\nLongitude: -52.16\nAltitude: 4.92\n\n"
        "Data Medicao;Hora Medicao;TEMPERATURA DO AR - BULBO SECO, HORARIA(°C);\n"
        "2020-01-01;0000;21.5;\n2020-01-01;0100;null;\n2020-01-01;0200;20,5;\n"
    )
    np.testing.assert_array_equal(observations(out)["temperature"], [21.5, np.nan, 20.5])
    assert listed(out).loc["A802", "latitude"] == -32.07


@pytest.fixture
def samples(shared):
    return shared / "data/stations/raw-samples"


def test_real_knmi_samples_equal_the_reference_network(imports, out, samples):
    imports(samples / "knmi")
    chosen = [("station", "in", ["249", "260"]), ("time", ">", pd.Timestamp("2021-01-01", tz="UTC"))]
    chosen.append(("time", "<=", pd.Timestamp("2021-01-15", tz="UTC")))
    expected = pd.read_parquet(samples.parent / "knmi-32/observations.parquet", filters=chosen)
    pd.testing.assert_frame_equal(pd.read_parquet(out / "observations.parquet"), expected, check_exact=True)
    ours = listed(out)
    pd.testing.assert_frame_equal(ours, listed(samples.parent / "knmi-32").loc[ours.index, ours.columns])


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_real_inmet_samples_equal_their_rows(imports, out, samples, tmp_path, encoding):
    rows = []
    for path in sorted((samples / "inmet").iterdir()):
        text = path.read_text(encoding="utf-8")
        (tmp_path / path.name).write_bytes(text.encode(encoding))
        rows += list(csv.reader(text.splitlines()[9:], delimiter=";"))
    imports(*tmp_path.iterdir())
    places = {"precipitation": 2, "pressure": 3, "temperature": 7, "humidity": 15, "wind_direction": 16}
    places["wind_speed"] = 18
    raw = {name: [float(row[at].replace(",", ".") or "nan") for row in rows] for name, at in places.items()}
    expected = pd.DataFrame(raw).replace(-9999, np.nan).replace({"wind_direction": {360: 0}})
    times = [f"{row[0].replace('/', '-')} {row[1][:2]}:00" for row in rows]
    assert_holds(out, expected.assign(time=pd.to_datetime(times), station="A701"))


def test_real_ghcnh_samples_equal_their_rows(imports, out, samples):
    imports(samples / "ghcnh")
    found = observations(out).set_index(["station", "time"])
    for (station, time), values in {
        ("USW00094789", "2025-01-01 01:00"): [10.0, 1004.2, 77, 7.2, 90, 0],
        ("USW00094789", "2025-01-01 03:00"): [10.0, 1000.2, 86, 11.8, 100, 4.8],  # not 0.5 + 4.8
        ("USW00013967", "2025-02-03 16:00"): [np.nan, 964.8, np.nan, 5.7, 230, np.nan],  # marked erroneous
        ("USW00026442", "2005-06-10 18:00"): [11.9, 1003.7, 71, 1.0, np.nan, np.nan],  # variable wind
    }.items():
        np.testing.assert_array_equal(found.loc[station, pd.Timestamp(time)], values)


def test_real_asos_samples(imports, out, samples, tmp_path):
    (tmp_path / "s.csv").write_text("id,lat,lon\nVOHY,17.45,78.46\nJFK,40.64,-73.76\n")
    imports(samples / "iem-asos", "--stations", tmp_path / "s.csv", "--timezone", "+05:30")  # they say UTC
    found = observations(out).set_index(["station", "time"])
    first = found.loc["VOHY", pd.Timestamp("2014-03-01 01:00")]
    assert first[["temperature", "humidity", "wind_speed"]].tolist() == [21, 73.09, 2.0578]
    assert found.loc["VOHY", "precipitation"].isna().all()  # the archive's zeros were never measured
    assert found.loc["JFK", "precipitation"].sum() == pytest.approx((0.14 + 0.24) * 25.4)


def test_a_real_meteostat_sample(imports, out, samples, tmp_path):
    (tmp_path / "s.csv").write_text("id,lat,lon\n43279_2024,13,80.18\n")
    imports(samples / "meteostat", "--stations", tmp_path / "s.csv", "--station-per-file")
    np.testing.assert_array_equal(observations(out).iloc[0, 2:].tolist(), [21.2, 1014.1, 91, 1.5, 10, np.nan])
