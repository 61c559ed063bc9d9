# The publishers' layouts, tried in this order. `Layout` in headings.py says what each key means.
# A heading is a regular expression in lower case, without accents, spaces and punctuation.

- name: KNMI
  marks: [stn, yyyymmdd]
  columns: {yyyymmdd: time, "hh?": hour, t: temperature 0.1 C, p: pressure 0.1 hPa, u: humidity %,
            ff: wind_speed 0.1 m/s, dd: wind_direction degrees, rh: precipitation 0.1 mm}
  zone: UTC
  certain: true
  flags:
    - &calm {of: wind_direction, when: {"{}": "0+|990"}, value: .nan}  # calm and variable; north is 360
    - {of: precipitation, when: {"{}": "-1"}, value: 0}  # a trace, under 0.05 mm
  credit: "Source: Royal Netherlands Meteorological Institute (KNMI). Its pressure is reduced to sea level."
- name: NOAA GHCNh
  marks: ["station(id)?", "(temperature|stationlevelpressure|relativehumidity|wind.*|precipitation)qualitycode"]
  columns: {temperature: temperature C, stationlevelpressure: pressure hPa, relativehumidity: humidity %,
            windspeed: wind_speed m/s, winddirection: wind_direction degrees,
            precipitation: precipitation mm, precipitationreporttype: report}
  zone: UTC
  rain: last
  certain: true
  ragged: true
  flags:  # Tables 2 and 3 of the documentation of version 1.1. A code's meaning depends on its source.
    - *calm
    - {of: precipitation, when: {"{}measurementcode": "T|2(-.*)?"}, value: 0}  # a trace
    - {of: precipitation, when: {"{}measurementcode": "[134](-.*)?"}}  # impossible, or of a longer time
    - {when: {"{}qualitycode": "[23]|[a-z].*"}}
    - {when: {"{}qualitycode": "[67]", "{}sourcecode": "3[0-9]{2}"}}
    - {when: {"{}qualitycode": "5", "{}sourcecode": "22[0-3]|34[78]"}}  # removed
    - {when: {"{}qualitycode": "[A-Z]", "{}sourcecode": "382"}}
  credit: "Source: NOAA National Centers for Environmental Information, GHCNh. Records from outside the US are
    for research and education, and should not be passed on (WMO Resolution 40)."
- name: NOAA LCD
  marks: [date, "hourly(drybulbtemperature|precipitation|windspeed|stationpressure)"]
  columns: {hourlydrybulbtemperature: temperature, hourlystationpressure: pressure,
            hourlyrelativehumidity: humidity %, hourlywindspeed: wind_speed,
            hourlywinddirection: wind_direction degrees, hourlyprecipitation: precipitation}
  units_by_pressure:  # The same headings come in US and in metric units.
    '[123]\d\b.*': {temperature: F, pressure: inHg, wind_speed: mph, precipitation: in}
    '(\d|10)\d\d\b.*': {temperature: C, pressure: hPa, wind_speed: m/s, precipitation: mm}
  zone: local standard
  rain: last
  flags: [*calm]
  credit: "Source: NOAA National Centers for Environmental Information, Local Climatological Data."
- name: INMET  # The patterns pass over accented letters, which it writes, drops or garbles by the year.
  marks: [data.*, hora.*, ".*(ototalhor|veldaesta|bulboseco|relativadoarhor|ventovelocidadehor|ventodire.*hor).*"]
  columns: {data.*: time, hora.*: hour, "precipita.{0,6}ototal.*": precipitation mm,
            "press.{0,3}oatmosf.{0,3}ricaaon.{0,3}veldaesta.*": pressure hPa, umidaderelativadoar.*: humidity %,
            temperaturadoarbulboseco.*: temperature C, ventodire.*: wind_direction degrees,
            ventovelocidade.*: wind_speed m/s}
  zone: UTC
  certain: true
  encoding: latin-1
  credit: "Source: Instituto Nacional de Meteorologia (INMET), Brazil."
- name: DWD
  marks: [stationsid, messdatum]
  columns: {stationsid: station, messdatum: time, "tt(tu|10|std)?": temperature C, "rf(tu|10|std)?": humidity %,
            p0|pp10|pstd: pressure hPa, p: pressure hPa, f|ff|ff10: wind_speed m/s,
            d|dd|dd10: wind_direction degrees, r1|rws10: precipitation mm}
  zone: UTC
  rain: sum
  certain: true
  flags: [*calm]
  credit: "Source: Deutscher Wetterdienst (DWD). Its times were read as UTC. Where a station's
    Metadaten_Parameter file says MEZ, they may be an hour late: --years leaves such periods out."
- name: DWD stations
  marks: [stationsid, geogrbreite]
  columns: {stationsid: station, stationsname: name, geogrbreite: latitude, geogrlaenge: longitude,
            stationshoehe: elevation}
  certain: true
  encoding: latin-1
- name: Iowa ASOS
  marks: [valid.*, "tmp[fc]|sknt|sped|p01[im]|drct"]
  columns: {tmpc: temperature C, tmpf: temperature F, relh: humidity %, drct: wind_direction degrees,
            sknt: wind_speed knots, sped: wind_speed mph, p01m: precipitation mm, p01i: precipitation in,
            mslp: pressure hPa, alti: pressure inHg}
  rain: last
  flags:
    - *calm
    - {of: precipitation, when: {"{}": "0[.,]0001"}, value: 0}  # a trace, if the download asked for a number
    # Reports with a Q group come from outside North America. They give no rain, and the archive writes 0.
    - {of: precipitation, when: {"{}": "0", metar: ".* Q[0-9]{4}.*"}}
  credit: "Source: Iowa Environmental Mesonet. Its pressure is reduced to sea level."
- &meteostat
  name: Meteostat
  marks: [hour, "(temp|rhum|prcp|wspd|pres)source"]
  columns: {temp: temperature C, rhum: humidity %, prcp: precipitation mm, wdir: wind_direction degrees,
            wspd: wind_speed km/h, pres: pressure hPa}
  zone: UTC
  flags: [{when: {"{}source": "(?i).*(mosmix|forecast|model).*"}}]  # it fills gaps with forecasts
  credit: "Source: Meteostat and its data providers. Its pressure is reduced to sea level."
- {<<: *meteostat, marks: [temp, rhum, wspd, wpgt|coco|dwpt], zone: ""}  # an export, in any zone
- name: Environment Canada
  marks: ["datetime(lst|utc)?", climateid|tempflag|winddir10sdeg]
  columns: {climateid: station}
  zone: local standard
  ragged: true  # an hour without observations ends after its time
  flags: [*calm]
  credit: "Source: Environment and Climate Change Canada."
- name: Open-Meteo
  marks: [time, "(temperature2m|relativehumidity2m|wind(speed|direction)10m).*"]
  columns: {"precipitation(mm|inch)": precipitation}  # its "rain" leaves out snow
  rain: sum
  ragged: true  # a daily table may follow
  credit: "Source: Open-Meteo.com. Its values come from weather models, not from a station."
- name: Campbell TOA5
  marks: [timestamp, record]
  columns: {"airt[cf](avg)?": temperature, "bp(mbar|hpa|kpa|mmhg|inhg)?(avg)?": pressure,
            "ws(ms|mph|kph|kts)?(avg|swvt)?": wind_speed, "winddird[1u]wvt": wind_direction}
