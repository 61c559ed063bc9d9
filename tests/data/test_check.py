import re
import subprocess
import sys

import numpy as np
import pytest
from station_files import data, weather

from campaign import InputError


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
