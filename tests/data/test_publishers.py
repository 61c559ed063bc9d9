"""Made-up values in the layouts of publishers whose files need no reader of their own."""

import zipfile

import numpy as np
import pytest
from station_files import listed, observations

from campaign import InputError

nan = np.nan


def holds(out, start, *rows):
    """The six variables, in their usual order, for each hour from `start`."""
    found = observations(out)
    assert str(found["time"][0]) == f"{start}:00"
    np.testing.assert_allclose(found.iloc[:, 2:].to_numpy(), rows, atol=0.006)


def quoted(*rows):
    return "".join('"' + row.replace(",", '","') + '"\r\n' for row in rows)


def test_a_campbell_logger(imports, out, tmp_path):
    (tmp_path / "s.csv").write_text("id,lat,lon\nKloof Top,-29.8,30.8\n")
    header = quoted(
        "TOA5,Kloof Top,CR1000X,77,CR1000X.Std.05,CPU:met.CR1X,4711,Half",
        "TIMESTAMP,RECORD,PTemp_C_Avg,AirTF_Avg,AirTF_Max,RH,BP_mmHg_Avg,WS_mph_S_WVT,WindDir_D1_WVT,"
        "WindDir_SD1_WVT,Rain_in_Tot",
        "TS,RN,Deg C,Deg F,Deg F,%,mmHg,miles/hour,Deg,Deg,inch",
        ",,Avg,Avg,Max,Smp,Avg,WVc,WVc,WVc,Tot",
    )
    rows = (
        '"2021-03-14 00:30:00",0,9,40,45,50,700,5,10,3,0.1\n'
        '"2021-03-14 01:00:00",1,9,41,45,"NAN",750,10,20,3,0.2\n'
    )
    imports(header + rows, "--stations", tmp_path / "s.csv", "--timezone", "+02:00")
    holds(out, "2021-03-13 23:00", [5, 999.92, 50, 4.47, 20, 7.62])


CANADA = "\ufeff" + quoted(
    "Longitude (x),Latitude (y),Station Name,Climate ID,Date/Time (LST),Year,Month,Day,Time (LST),Temp (°C),"
    "Temp Flag,Dew Point Temp (°C),Rel Hum (%),Precip. Amount (mm),Wind Dir (10s deg),Wind Dir Flag,"
    "Wind Spd (km/h),Stn Press (kPa),Wind Chill,Weather",
    "-75.5,45.5,LAKE A,610X001,2021-07-01 00:00,2021,07,01,00:00,19.5,,9,80,0.4,32,,18,100.12,,NA",
    "-75.5,45.5,LAKE A,610X001,2021-07-01 01:00,2021,07,01,01:00,,M,9,81,0.0,0,,0,100.10,,NA",
    "-75.5,45.5,LAKE A,610X001,2021-07-01 02:00,2021,07,01,02:00",
)


@pytest.mark.parametrize("zone", ["-05:00", "America/Toronto"])
def test_environment_canada_keeps_standard_time_in_summer(imports, out, zone):
    with pytest.raises(InputError, match=r"(?s)'Date/Time \(LST\)' is in LST time.*--timezone ZONE"):
        imports(CANADA)
    imports(CANADA, f"--timezone={zone}")
    holds(out, "2021-07-01 05:00", [19.5, 1001.2, 80, 5, 320, 0.4], [nan, 1001, 81, 0, nan, 0], [nan] * 6)
    assert listed(out).loc["610X001", ["name", "longitude"]].tolist() == ["LAKE A", -75.5]


def test_environment_canada_as_it_used_to_export(imports, out):
    above = ("Station Name,LAKE A", "Latitude,45.50", "Longitude,-75.50", "Elevation,64.30")
    above += (
        "Climate Identifier,6100001",
        "WMO Identifier,71000",
        "All times are in Local Standard Time (LST).",
    )
    table = ("Date/Time,Year,Month,Day,Time,Temp (°C),Temp Flag", "2012-07-01 00:00,2012,07,01,00:00,19.5,")
    imports(quoted(*above, "", "Legend", "M,Missing", "", *table), "--timezone", "America/Toronto")
    holds(out, "2012-07-01 05:00", [19.5, *[nan] * 5])
    assert listed(out).loc["6100001"].tolist() == ["LAKE A", 45.5, -75.5, 64.3, False]


def lcd(*rows):
    return quoted(
        "STATION,DATE,LATITUDE,LONGITUDE,ELEVATION,NAME,REPORT_TYPE,SOURCE,HourlyDryBulbTemperature,"
        "HourlyStationPressure,HourlyRelativeHumidity,HourlyWindSpeed,HourlyWindDirection,HourlyPrecipitation,"
        "HourlySeaLevelPressure,DailyPrecipitation,REPORT_TYPE",
        *(f"72000099999,2021-07-01T{row[:5]}:00,41.2,-93.1,290,FIELD IA US,{row[6:]},,," for row in rows),
    )


def test_noaa_lcd_in_us_units(imports, out):
    content = lcd(
        "07:54 FM-15,7,32,29.00,80,10,320,0.00",
        "08:20 FM-16,7,33,,80,10,320,0.03",
        "08:54 FM-15,7,41,29.00s,90,0,000,0.08",
        "08:57 FM-16,7,,,,,,T",
        "09:54 FM-15,7,50s,29.00,*,5,VRB,0.04s",
        "09:54 FM-12,4,,29.10,,,,",
        "09:59 SOD  ,6,,,,,,",
    )
    with pytest.raises(InputError, match="--timezone ZONE"):
        imports(content)
    assert "precipitation left out as flagged in the file: 1." in imports(
        content, "--timezone=America/Chicago"
    )
    rows = [0, 982.05, 80, 4.47, 320, 0], [5, nan, 90, 0, nan, 2.03], [nan, 985.44, nan, 2.24, nan, nan]
    holds(out, "2021-07-01 14:00", *rows)


def test_noaa_lcd_in_metric_units(imports, out):
    imports(lcd("07:54 FM-15,7,5.6,982.1,80,4.6,320,0.3"), "--timezone=-06:00")
    holds(out, "2021-07-01 14:00", [5.6, 982.1, 80, 4.6, 320, 0.3])
    with pytest.raises(InputError, match="--unit temperature=UNIT --unit wind_speed=UNIT --unit precip"):
        imports(lcd("07:54 FM-15,7,5.6,,80,4.6,320,0.3"), "--timezone=-06:00")  # no pressure to tell by


def test_iowas_asos_archive(imports, out):
    imports(
        "#DEBUG: Time Period   -> 2021-07-01 00:00:00+00:00 2021-07-02 00:00:00+00:00\n"
        "#DEBUG: Time Zone     -> America/Chicago\n"
        "station,valid,lon,lat,elevation,tmpf,dwpf,relh,drct,sknt,p01i,alti,mslp,metar\n"
        "XYZ,2021-07-01 07:53,-93.1,41.2,290,32.00,M,80.00,320.00,10.00,0.0001,29.90,1012.50,KXYZ A2990\n"
        "XYZ,2021-07-01 08:53,-93.1,41.2,290,41.00,M,M,0.00,0.00,0.10,29.90,M,KXYZ A2990\n"
        "XYZ,2021-07-01 08:58,-93.1,41.2,290,M,M,M,M,M,0.01,29.90,M,KXYZ A2990\n"
        "XYZ,2021-07-01 09:53,-93.1,41.2,290,M,M,M,M,M,0.00,29.90,M,FXYZ Q1012\n"
    )
    holds(out, "2021-07-01 13:00", [0, 1012.5, 80, 5.14, 320, 0], [5, nan, nan, 0, nan, 2.54], [nan] * 6)


def test_open_meteo_with_its_daily_table_below(imports, out):
    imports(
        "latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation\n"
        "52.5,13.4,38.0,7200,Europe/Berlin,GMT+2\n\n"  # one offset holds for the whole file, winter included
        "time,temperature_2m (°F),relative_humidity_2m (%),rain (inch),precipitation (inch),"
        "pressure_msl (hPa),surface_pressure (hPa),wind_speed_10m (mp/h),wind_speed_100m (mp/h),"
        "wind_direction_10m (°)\n"
        "2021-01-14T00:00,32.0,80,0.000,0.100,1010.0,1005.0,10.0,20.0,20\n\n"
        "time,temperature_2m_max (°F)\n2021-01-14,50.0\n",
        "--station-per-file",
    )
    holds(out, "2021-01-13 22:00", [0, 1005, 80, 4.47, 20, 2.54])
    assert listed(out).loc["input"].tolist() == ["input", 52.5, 13.4, 38, True]


def test_open_meteo_for_several_places(imports, out):
    imports(
        "location_id,latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation\n"
        "0,-29.9,31.0,12.0,7200,Africa/Johannesburg,GMT+2\n1,-1.3,36.8,1668.0,10800,Africa/Nairobi,GMT+3\n\n"
        "location_id,time,temperature_2m (°C)\n0,2021-03-14T02:00,20.5\n1,2021-03-14T03:00,15.5\n"
    )
    holds(out, "2021-03-14 00:00", [20.5, *[nan] * 5], [15.5, *[nan] * 5])
    assert listed(out)["latitude"].tolist() == [-29.9, -1.3]


@pytest.mark.parametrize(
    ("content", "start", "rain"),
    [
        (
            "year,month,day,hour,temp,temp_source,rhum,prcp,prcp_source,wdir,wspd,pres\n"
            "2021,3,14,2,4.5,metar,80,0.4,dwd_mosmix,20,18.0,1010.5\n",
            "2021-03-14 02:00",
            nan,
        ),
        (
            "time,temp,dwpt,rhum,prcp,snow,wdir,wspd,wpgt,pres,tsun,coco\n"
            "2021-03-14 02:00:00,4.5,1,80,0.4,,20,18.0,30,1010.5,,3\n",
            "2021-03-14 00:00",
            0.4,
        ),
    ],
)
def test_meteostat(imports, out, tmp_path, content, start, rain):
    (tmp_path / "s.csv").write_text("id,lat,lon\ninput,1,2\n")
    imports(content, "--station-per-file", "--stations", tmp_path / "s.csv", "--timezone", "+02:00")
    holds(out, start, [4.5, 1010.5, 80, 5, 20, rain])


def test_dwd_with_a_zip_for_each_variable(imports, out, tmp_path):
    products = {
        "TU": ("TT_TU;RF_TU", "   4.5;  80.0", "  -999;  81.0"),
        "P0": ("   P;  P0", "1020.0; 960.5", "1020.0;  -999"),
        "FF": ("   F;   D", "   3.5; 320", "   0.5; 990"),
        "RR": ("  R1;RS_IND;WRTR", "   0.4;   1;   6", "   0.0;   0;-999"),
    }
    places = "Stations_id;Stationshoehe;Geogr.Breite;Geogr.Laenge;von_datum;bis_datum;Stationsname\n"
    places += " 91;  480.00; 48.3000; 11.1000;19500101;19991231;Grünau\n"
    places += " 91;  515.00; 48.1000; 11.2000;20000101;        ;Grünau\n"
    for code, (names, *rows) in products.items():
        lines = [f"         91;202103140{hour};    3;{row};eor" for hour, row in enumerate(rows)]
        with zipfile.ZipFile(tmp_path / f"stundenwerte_{code}_00091_akt.zip", "w") as archive:
            archive.writestr(
                f"produkt_{code}.txt", "\r\n".join([f"STATIONS_ID;MESS_DATUM;QN_9;{names};eor", *lines])
            )
            archive.writestr("Metadaten_Geographie_00091.txt", places.encode("latin-1"))
            archive.writestr(
                "Metadaten_Parameter_00091.txt", "Stations_ID;Von_Datum;Parameter\n91;19500101;X"
            )
    assert "Skipped" not in imports(*tmp_path.glob("*.zip"))
    holds(out, "2021-03-14 00:00", [4.5, 960.5, 80, 3.5, 320, 0.4], [nan, nan, 81, 0.5, nan, 0])
    assert listed(out).loc["91"].tolist() == ["Grünau", 48.1, 11.2, 515, True]


def test_nsrdb_says_everything_above_its_header(imports, out):
    imports(
        "Source,Location ID,City,Latitude,Longitude,Time Zone,Elevation,Local Time Zone,Dew Point Units,"
        "Temperature Units,Pressure Units,Relative Humidity Units,Wind Direction Units,Wind Speed Units\n"
        "NSRDB,4711,-,33.45,-111.98,-7,337,-5,c,c,mbar,%,Degrees,m/s\n"
        "Year,Month,Day,Hour,Minute,GHI,Temperature,Pressure,Relative Humidity,Wind Direction,Wind Speed\n"
        "2020,1,1,0,0,0,4.5,970,50.5,20,3.5\n"
    )
    holds(out, "2020-01-01 07:00", [4.5, 970, 50.5, 3.5, 20, nan])
    assert listed(out).loc["4711", "elevation"] == 337
