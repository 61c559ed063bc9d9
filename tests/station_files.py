"""Made-up observations, and writers for each layout that `campaign data import` reads."""

import numpy as np
import openpyxl
import pandas as pd
from click.testing import CliRunner

from campaign.cli import cli
from campaign_jobs.stations.variables import VARIABLES

PLACES = {
    "0331585 9": ("GRAAFF - REINET", -32.19, 24.54),
    "0055447": ("BARKLY-OOS (CAERLEON)", -30.93, 27.6),
}


def weather(ids=("A", "B"), start="2020-01-12", hours=48, seed=0):
    """A long table in the data set's own layout, with coordinates."""
    rng, parts = np.random.default_rng(seed), []
    for number, id in enumerate(ids):
        times = pd.date_range(start, periods=hours, freq="h")
        day = np.sin(times.hour.to_numpy() / 24 * 2 * np.pi)
        values = {
            "temperature": 12 + 6 * day + rng.normal(0, 1, hours),
            "pressure": 1001 + rng.normal(0, 2, hours),
            "humidity": 70 - 15 * day + rng.integers(-5, 5, hours),
            "wind_speed": rng.gamma(4, 1, hours),
            "wind_direction": rng.integers(1, 36, hours) * 10.0,
            "precipitation": rng.exponential(1, hours) * (rng.random(hours) < 0.2),
        }
        _, latitude, longitude = PLACES.get(id, ("", -30 + number / 100, 25 + number % 4 / 4))
        place = {"station": id, "latitude": latitude, "longitude": longitude}
        parts.append(pd.DataFrame({"time": times, **place, **{k: v.round(1) for k, v in values.items()}}))
    return pd.concat(parts, ignore_index=True)


def data(*arguments):
    """Run `campaign data ...`, and let its errors through."""
    return CliRunner().invoke(cli, ["data", *map(str, arguments)], catch_exceptions=False)


def observations(folder):
    frame = pd.read_parquet(folder / "observations.parquet")
    return frame.assign(time=frame["time"].dt.tz_localize(None))


def listed(folder):
    return pd.read_csv(folder / "stations.csv", dtype={"id": str}, index_col="id")


def assert_holds(folder, expected):
    """The data set has these values and no others."""
    ours, theirs = (
        frame.assign(time=frame["time"].astype("datetime64[s]"), station=frame["station"].astype(str))
        .set_index(["station", "time"])
        .reindex(columns=VARIABLES)
        .dropna(how="all")
        .sort_index()
        for frame in (observations(folder), expected)
    )
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=0, atol=1e-3)


def workbook(path, sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
    book.save(path)
    return path


def saws_blocks(frame, variable, title):
    rows = [["LEGEND"], ["*** indicates that data is missing"], ["= unreliable"], [], ["(blank) no rain"]]
    for (id, _), month in frame.groupby(["station", frame["time"].dt.to_period("M")]):
        name, latitude, longitude = PLACES[id]
        position = f"Lat:{latitude}  Lon:{longitude}"
        rows += [
            [f"HOURLY DATA :  {title}  -  {month['time'].iloc[0]:%B   %Y}"],
            [f"{name}  -  Climate Number:{id}  {position} Height:791 m  (Extracted 2024/01/05)"],
            ["DD", *(f"h{hour:02}" for hour in range(1, 25)), "avg", "mx", "mxtm"],
        ]
        for day, hours in month.groupby(month["time"].dt.day)[variable]:
            cells = [
                "***" if np.isnan(v) else None if (variable, v) == ("precipitation", 0) else v for v in hours
            ]
            rows.append([day, *cells, 5.5, 9.9, "14:00"])
        rows += [["avg", *[1.0] * 24], ["tot", *[2.0] * 24], []]
    return rows


def knmi_text(frame):
    lines = [
        "BRON: KNMI",
        'Opmerking: "een, twee',
        "",
        "# STN,YYYYMMDD,   HH,   DD,   FH,   FF,    T,   RH,    P,    U",
        "",
    ]
    for row in frame.itertuples():
        start = row.time - pd.Timedelta(hours=1)
        tenths = [10 * v for v in (99, row.wind_speed, row.temperature, row.precipitation, row.pressure)]
        cells = [start.hour + 1, row.wind_direction, *tenths, row.humidity]
        lines.append(
            f"{row.station:>5},{start:%Y%m%d}," + ",".join(f"{v:5.0f}" for v in cells).replace("nan", "   ")
        )
    return "\r\n".join([*lines, ""])


def ghcnh_text(reports, station="SFI0000FALE", older=False):
    """`reports` maps a time to its cells by column name."""
    elements = (
        "temperature",
        "station_level_pressure",
        "wind_direction",
        "precipitation",
        "relative_humidity",
    )
    suffixes = ("", "_Measurement_Code", "_Quality_Code", "_Report_Type", "_Source_Code")
    names = [element + suffix for element in elements for suffix in suffixes]
    first = "Station_ID|Station_name" if older else "STATION|Station_name|DATE"
    lines = [f"{first}|Year|Month|Day|Hour|Minute|LATITUDE|LONGITUDE|ELEVATION|{'|'.join(names)}|REM"]
    for time, cells in reports:
        time = pd.Timestamp(time)
        date = "" if older else f"{time.isoformat()}|"
        start = f"{station}|KING SHAKA|{date}{time:%Y|%m|%d|%H|%M}|-29.6|31.1|90"
        lines.append("|".join([start, *(str(cells.get(name, "")) for name in names), cells.get("REM", "")]))
    return "\n".join([*lines, ""])


def inmet_text(frame, older=False):
    lines = [
        *("REGIÃO:;SE", "UF:;SP", "ESTAÇÃO:;SÃO SIMÃO", "CODIGO (WMO):;A770"),
        *("LATITUDE:;-21,46", "LONGITUDE:;-47,58", "ALTITUDE:;620,5", "DATA DE FUNDAÇÃO:;25/07/06"),
        f"{'DATA (YYYY-MM-DD);HORA (UTC)' if older else 'Data;Hora UTC'};PRECIPITAÇÃO TOTAL, HORÁRIO (mm);"
        "PRESSAO ATMOSFERICA AO NIVEL DA ESTACAO, HORARIA (mB);"
        "PRESSÃO ATMOSFERICA MAX.NA HORA ANT. (AUT) (mB);"
        "TEMPERATURA DO AR - BULBO SECO, HORARIA (°C);UMIDADE RELATIVA DO AR, HORARIA (%);"
        "VENTO, DIREÇÃO HORARIA (gr) (° (gr));VENTO, RAJADA MAXIMA (m/s);VENTO, VELOCIDADE HORARIA (m/s);",
    ]
    for r in frame.itertuples():
        values = (
            r.precipitation,
            r.pressure,
            950,
            r.temperature,
            r.humidity,
            r.wind_direction,
            30,
            r.wind_speed,
        )
        cells = "".join(f"{value:g};" for value in values).replace(".", ",").replace(";0,", ";,")
        time = r.time.strftime("%Y-%m-%d;%H:%M;" if older else "%Y/%m/%d;%H%M UTC;")
        lines.append(time + cells.replace("nan", "-9999" if older else ""))
    return "\r\n".join([*lines, ""])
