"""A table saved another way gives the same data set, or an error that names the file, row and cause."""

import re

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from station_files import assert_holds, data, listed, observations, weather, workbook

from campaign import InputError, fingerprint
from campaign_jobs.stations.network import read_network
from campaign_jobs.tables import sheets

CLEAN = weather()
CLEAN.loc[[4, 60], ["temperature", "pressure", "precipitation"]] = np.nan
CLEAN.loc[7, ["pressure", "humidity", "temperature"]] = [999.9, 99, -9.9]  # readings that resemble codes


def text(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


def lines(edit):
    return "\n".join(edit(text().splitlines())) + "\n"


def times(form):
    return text(date_format=form)


def changed(row, column, value):
    frame = CLEAN.astype({column: object})
    frame.loc[row, column] = value
    return text(frame)


def hourly(**columns):
    return text(CLEAN.drop(columns="time").assign(**columns))


T = CLEAN["time"].dt
SAME = {
    "clean": text(),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "tabs": text(sep="\t"),
    "pipes": text(sep="|"),
    "byte-order mark and CRLF": "\ufeff" + text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "all quoted": text(quoting=1),
    "padded": text().replace(",", " , "),
    "upper case": text().upper(),
    "a station in lower case": changed(3, "station", "a"),
    "a station with a full stop": changed(3, "station", "A."),
    "a station in wide letters": changed(3, "station", "Ａ"),
    "title rows": 'sep=,\n"Weather, 2020\n\n,,,\n' + text(),
    "empty rows": lines(lambda rows: [rows[0], "", *rows[1:9], ",,,,,,,,,", " ", *rows[9:], "", ""]),
    "footer": text() + "Total,,,,1,2,3,4,5,6\nExported 2024-01-05 by the logger\n",
    "header repeated": lines(lambda rows: [*rows[:9], rows[0], *rows[9:]]),
    "unit row": lines(lambda rows: [rows[0], ",,,,°C,hPa,%,m/s,deg,mm", *rows[1:]]),
    "trailing separator": lines(lambda rows: [rows[0], *(row + "," for row in rows[1:])]),
    "shuffled and repeated": text(pd.concat([CLEAN, CLEAN[:30]]).sample(frac=1, random_state=0)),
    "one variable a row": text(pd.concat([CLEAN.drop(columns="humidity"), CLEAN.drop(columns="pressure")])),
    "remarks over two lines": text(CLEAN.assign(remark='a "b",\nc')),
    "index column": CLEAN.to_csv(index_label="id"),
    "index column and names": CLEAN.rename(columns={"station": "name"}).to_csv(index_label="id"),
    "thousands": text(CLEAN.assign(pressure=CLEAN["pressure"].map("{:,.1f}".format))),
    **{
        f"missing {code}": text(na_rep=code)
        for code in ("-9999", "-999.0", "9999.9", "***", "NA", "#N/A", "-")
    },
    **{
        form: times(form)
        for form in (
            *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H.%M", "%Y-%m-%dT%H:%M:%S.000Z"),
            *("%Y%m%d%H", "%Y%m%dT%H%M%SZ", "%Y/%m/%d %H%M UTC", "%d-%b-%y %H:%M", "%a %B %d, %Y %Hh%M"),
        )
    },
    "offsets": hourly(time=T.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")),
    "zone in the heading": hourly(**{"Time (SAST)": CLEAN["time"] + pd.Timedelta(hours=2)}),
    "Unix time": hourly(time=CLEAN["time"].astype("datetime64[s]").astype(int)),
    "spreadsheet days": hourly(time=(CLEAN["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)),
    "date and time": hourly(Date=T.date, Time=T.time),
    "date and HHMM": hourly(Date=T.date, Hour=100 * T.hour),
    "parts": hourly(year=T.year, month=T.month, day=T.day, time=T.time),
    "units in headings": text(
        CLEAN.assign(temperature=CLEAN["temperature"] * 1.8 + 32, pressure=CLEAN["pressure"] * 100)
        .assign(wind_speed=CLEAN["wind_speed"] * 3.6, precipitation=CLEAN["precipitation"] * 10)
        .rename(columns={"precipitation": "Rain (0.1 mm)"})
        .rename(columns={"temperature": "Temp (°F)", "pressure": "pressure_pa", "wind_speed": "Wind [km/h]"})
    ),
}


@pytest.mark.parametrize("variant", SAME)
def test_the_same_data_set(imports, out, variant):
    imports(SAME[variant])
    assert_holds(out, CLEAN)


REFUSED = {
    "row 2: time '01/02/2020 00:00' is ambiguous.*--date-order dmy or mdy": text(
        weather(start="2020-02-01"), date_format="%d/%m/%Y %H:%M"
    ),
    "row 27: time '01/13/2020 01:00' is not a date in the order dmy": times("%d/%m/%Y %H:%M").replace(
        "13/01/2020 01", "01/13/2020 01"
    ),
    "row 5: time '2020-02-30 00:00' is not a date": changed(3, "time", "2020-02-30 00:00"),
    "row 5: time 'Jan 2020' is not a date": changed(3, "time", "Jan 2020"),
    "row 5: time 'today' is not a date": changed(3, "time", "today"),
    "row 5: time '' is not a date": changed(3, "time", ""),
    "row 5: time '2020-01-12 03:00 CET' has no readable time": changed(3, "time", "2020-01-12 03:00 CET"),
    "row 5: station '' is empty": changed(3, "station", ""),
    "row 5: humidity 'wet' is not a number.*--missing": changed(3, "humidity", "wet"),
    "row 5: humidity 'inf' is not a number": changed(3, "humidity", "inf"),
    "row 5: latitude '95' is not between": changed(3, "latitude", 95),
    "row 5: station A is at 30.0, 25.0, but in": changed(3, "latitude", 30.0),
    "row 5 and .*row 98 conflict: station A has temperature .* and 3 ": text(
        pd.concat([CLEAN, CLEAN[3:4].assign(temperature=3)])
    ),
    "row 4: 11 cells where the header has 10": lines(lambda r: [*r[:3], r[3].replace(".", ",", 1), *r[4:]]),
    "row 4: 1 cells where": lines(lambda rows: [*rows[:3], rows[3].replace(",", ";"), *rows[4:]]),
    "row 97: 7 cells where": text().rsplit(",", 3)[0],
    "row 3: a quote is not closed": lines(lambda r: [*r[:2], r[2].replace(",0.0", ',"0'), *r[3:]]),
    "row 1: temperature and Temp could each be": text(CLEAN.assign(Temp=1)),
    "row 4: a quote is not closed": text(CLEAN.assign(remark=["", "", "<", ">", *[""] * 92], more="y"))
    .replace("<", '"')
    .replace(">", '"'),
    "row 1: no column for the time among.*--column time=NAME": text().replace("time", "quando"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_ambiguous_or_damaged_table_is_refused(imports, tmp_path, message):
    with pytest.raises(InputError, match=f"input.csv, {message}"):
        imports(REFUSED[message])
    assert [path.name for path in tmp_path.iterdir()] == ["input.csv"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (text(CLEAN[:0]).encode(), "hold no observations"),
        (bytes(range(256)) * 9, "is not UTF-8 text or a workbook"),
        (b"a,b\n1,2", "no row names the columns"),
        (b"PK\3\4 cut short", "cannot be unpacked"),
        (b"\x1f\x8b\x08\0", "cannot be unpacked"),
        (b"PAR1 cut short", "cannot be read as Parquet"),
        (b"\xd0\xcf\x11\xe0 cut short", "cannot be read as a workbook"),
        (text().encode("utf-16"), "give --encoding"),
        (text().replace(",A,", ",Ä,").encode("cp1252"), "row 2: .* is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused(imports, content, message):
    with pytest.raises(InputError, match=message):
        imports(content)


def test_options_settle_what_the_file_does_not(imports, out):
    frame = CLEAN.assign(
        time=CLEAN["time"] - pd.Timedelta(hours=3), temperature=CLEAN["temperature"] + 273.15
    )
    frame = frame.rename(columns={"time": "Größe", "temperature": "T1"})
    content = text(frame, date_format="%d/%m/%y %H:%M", na_rep="-77").encode("cp1252")
    options = "--column time=größe --column temperature=T1 --unit temperature=kelvin --timezone -03:00"
    options += " --unit wind_speed=m/s --unit precipitation=mm"
    imports(content, *options.split(), "--date-order", "dmy", "--missing", "-77", "--encoding", "cp1252")
    assert_holds(out, CLEAN)


def test_a_code_can_be_missing_for_one_variable(imports, out):
    content = text(CLEAN.assign(pressure=0))
    with pytest.raises(InputError, match="--missing pressure=0"):
        imports(content)
    imports(content, "--missing", "pressure=0")
    assert_holds(out, CLEAN.drop(columns="pressure"))


def test_names_that_resemble_other_things(imports, out):
    frame = weather(["SUM", "NA", "Zoë", "007", "=1+1", "-5", "# 1", "mean"]).iloc[:, [1, 0, *range(2, 10)]]
    imports(text(frame).replace("Zoë", "Zoe\u0308", 1).replace("007,", "7,", 5))
    assert_holds(out, frame)
    assert {station.id for station in read_network(out).stations} == set(frame["station"])
    assert "\n'=1+1,'=1+1," in (out / "stations.csv").read_text()  # or a spreadsheet would run it
    first = out.rename(out.with_name("first"))
    imports(first)
    assert_holds(out, frame)


def test_a_named_column_must_exist(imports):
    with pytest.raises(InputError, match="no table has a column 'T9'"):
        imports(text(), "--column", "temperature=T9")


def test_rows_keep_their_numbers_across_blocks(imports, out, monkeypatch):
    monkeypatch.setattr(sheets, "BLOCK", 700)
    imports(SAME["remarks over two lines"])
    assert_holds(out, CLEAN)
    with pytest.raises(InputError, match="row 94: humidity"):
        imports("title\n" + changed(90, "humidity", "wet").replace("\n", "\n\n", 1))


def test_workbooks_and_parquet(imports, out, tmp_path):
    cells = CLEAN[:40].astype(object).where(pd.notna, None).to_numpy()
    book = workbook(
        tmp_path / "a.xlsx", {"Notes": [["About"]], "Data": [["Title"], [], CLEAN.columns, *cells]}
    )
    rest = CLEAN[40:].astype({"station": "category", "temperature": "float32"})
    rest.assign(time=rest["time"].dt.tz_localize("UTC").dt.tz_convert("Etc/GMT-2")).to_parquet(
        tmp_path / "b.pq"
    )
    assert "Skipped" in imports(book, tmp_path / "b.pq")
    assert_holds(out, CLEAN)
    assert observations(out)["temperature"].iloc[-1] == CLEAN["temperature"].iloc[-1]


def test_a_data_set_imports_as_itself(imports, out, tmp_path):
    (tmp_path / "s.csv").write_text("id;name;lat;lon;coastal\nA;Port;-30,5;25;true\nB;Hill;-31;26;false\n")
    imports(text(), "--stations", tmp_path / "s.csv")
    assert pq.read_schema(out / "observations.parquet").metadata[b"campaign.format"] == b"1"
    assert [(s.name, s.latitude, s.coastal) for s in read_network(out).stations] == [
        ("Port", -30.5, True),
        ("Hill", -31, False),
    ]
    first = out.rename(tmp_path / "first")
    imports(first)
    assert_holds(out, CLEAN)
    pd.testing.assert_frame_equal(listed(out), listed(first))


def test_a_file_for_each_station(imports, out, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    for id, rows in CLEAN.groupby("station"):
        (folder / f"{id}.csv").write_text(text(rows.drop(columns="station")))
    imports(folder, "--station-per-file")
    assert_holds(out, CLEAN)


def test_summer_time(imports, out):
    frame = weather(start="2020-10-24")
    local = frame.assign(time=frame["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Amsterdam"))
    local["time"] = local["time"].dt.tz_localize(None)
    with pytest.raises(InputError, match=r"conflict.*--timezone"):
        imports(text(local))
    imports(text(local), "--timezone", "Europe/Amsterdam")
    assert_holds(out, frame)
    for unordered in (local[::-1], local.sample(frac=1, random_state=1)):
        assert "pass their time twice: 4" in imports(
            text(unordered), "--timezone=Europe/Amsterdam", "--force"
        )
        assert_holds(out, frame[~frame["time"].between("2020-10-25 00:00", "2020-10-25 01:00")])
    with pytest.raises(InputError, match="row 4: the clocks in Europe/Amsterdam skipped 2020-03-29 02:00"):
        imports(text(weather(start="2020-03-29")), "--timezone", "Europe/Amsterdam")


def test_reports_within_the_hour(imports, out):
    rows = [
        f"2020-01-01 {at},A,1,2,{rain},{rain}"
        for at, rain in (("0:20", 1), ("0:40", 2), ("1:00", 3), ("1:20", 4))
    ]
    content = "\n".join(["time,station,lat,lon,temperature,rain", *rows])
    with pytest.raises(InputError, match=r"row 2: the hour to 2020-01-01 01:00 has several.*--rain sum"):
        imports(content)
    for rule, rain in (("sum", 6), ("last", 3)):
        imports(content, "--rain", rule, "--force")
        found = observations(out)[["temperature", "precipitation"]]
        np.testing.assert_array_equal(found, [[1, np.nan], [3, rain], [np.nan, 4]])


@pytest.mark.parametrize("typed", [True, False])
def test_a_running_total_restarts_after_the_routine_report(imports, out, typed):
    totals = {"07:54": 0, "07:58": 0.3, "08:20": 0.8, "08:54": 2.0, "08:57": "T", "09:54": 1.0}
    rows = [f"A,1,2,2021-03-14 {at},{rain},FM-{15 if at[-2:] == '54' else 16}" for at, rain in totals.items()]
    header = f"station,lat,lon,time,precipitation,{'report_type' if typed else 'remark'}"
    imports("\n".join([header, *rows]), "--rain", "last")
    assert observations(out)["precipitation"].tolist() == [0, 2, 1]


DAILY = {
    "dates alone": text(CLEAN[::24], date_format="%Y-%m-%d"),
    "one time of day": text(weather(hours=96)[9::24]),
    "Open-Meteo": "latitude,longitude,utc_offset_seconds\n1,2,0\n\n"
    "time,temperature_2m_max (°C)\n2021-03-14,2\n2021-03-15,3\n",
    "DWD": "STATIONS_ID;MESS_DATUM;QN_3;TMK;eor\n1;20200101;3;4.5;eor\n1;20200102;3;5.5;eor\n",
    "KNMI": "# STN,YYYYMMDD,   TG,   RH\n\n  260,20200101,   45,    3\n  260,20200102,   55,    0\n",
    "Meteostat": "date,tavg,prcp,wspd\n2020-01-01 00:00:00,4,0,9\n2020-01-02 00:00:00,5,0,8\n"
    "2020-01-03 00:00:00,5,0,8\n",
    "in parts": "station,lat,lon,year,month,day,tmax\nA,1,2,2020,1,1,4\nA,1,2,2020,1,2,5\n",
}


@pytest.mark.parametrize("kind", DAILY)
def test_a_daily_file_is_told_so(imports, kind):
    with pytest.raises(InputError, match=r"input.csv, row \d: this is a daily file"):
        imports(DAILY[kind])


def test_conflicts_and_impossible_values_are_counted(imports, out):
    frame = pd.concat([CLEAN, CLEAN[3:4].assign(temperature=3)], ignore_index=True)
    frame.loc[9, "temperature"] = 850
    said = imports(text(frame), "--drop-conflicts")
    assert re.search(r"impossible .*: 1\. The first is in .*input.csv, row 11 \(850\)", said)
    assert "duplicates conflict: 1." in said
    assert_holds(out, CLEAN.assign(temperature=CLEAN["temperature"].mask(CLEAN.index.isin([3, 9]))))
    assert "row 11 (850)" in data("check", out).output


def test_another_data_set_is_replaced_only_on_request(imports, out):
    imports(text())
    (out / "mine.txt").write_text("kept")
    imports(text())
    with pytest.raises(InputError, match="--force"):
        imports(text(CLEAN[:9]))
    with pytest.raises(InputError, match="conflict"):
        imports(text(pd.concat([CLEAN, CLEAN[-1:].assign(humidity=3)])), "--force")
    assert_holds(out, CLEAN)
    imports(text(CLEAN[:9]), "--force")
    assert_holds(out, CLEAN[:9])
    assert sorted(path.name for path in out.iterdir()) == ["mine.txt", "observations.parquet", "stations.csv"]
    with pytest.raises(InputError, match="would overwrite what is being read"):
        imports(out, "--force")


def test_the_same_values_leave_a_data_set_untouched(imports, out):
    imports(text())
    before = fingerprint(out)
    assert "Columns not read" in imports(text(CLEAN.assign(remark="other notes, same values")))
    assert fingerprint(out) == before


def test_a_record_beyond_the_limit_is_refused(imports):
    frame = weather([f"S{number}" for number in range(60)], hours=1)
    frame.loc[0, "time"] = pd.Timestamp("1820-01-01 01:00")
    with pytest.raises(InputError, match=r"1820-01-01 01:00 \(.*row 2\).*over the limit"):
        imports(text(frame))
    assert "59 stations" in imports(text(frame), "--years", "2020")
