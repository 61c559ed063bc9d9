import numpy as np
import pandas as pd
import pytest

from campaign import InputError
from campaign_jobs.cities.power import read_power
from campaign_jobs.cities.task import COLUMNS

HEADER = (
    "-BEGIN HEADER-\nNASA/POWER Daily Data\nDates (month/day/year): 01/01/2020 through 10/26/2020\n"
    "The value for missing source data, where there is none: -999\n-END HEADER-\n"
)


def dated(city, **columns):
    days = pd.to_datetime(city[["YEAR", "MO", "DY"]].set_axis(["year", "month", "day"], axis=1))
    return city.drop(columns=["MO", "DY"]).assign(**{name: make(days) for name, make in columns.items()})


@pytest.mark.parametrize(
    "save",
    [
        lambda city: HEADER + city.to_csv(index=False, na_rep="-999.0", lineterminator="\r\n"),
        lambda city: "\ufeff" + city.to_csv(index=False, sep=";", decimal=",", na_rep="-999,00").lower(),
        lambda city: dated(city, DOY=lambda days: days.dt.day_of_year).to_csv(index=False, na_rep="-99"),
        lambda city: dated(city, Date=lambda days: days.dt.strftime("%d/%m/%Y")).to_csv(index=False),
        lambda city: pd.concat([city, city[:9]]).assign(WS2M=3).iloc[::-1, ::-1].to_csv(index=False),
    ],
)
def test_a_file_as_downloaded_or_saved_again(city, tmp_path, save):
    city.loc[5, "PS"] = np.nan
    (tmp_path / "a.csv").write_bytes(save(city).encode())
    daily = read_power(tmp_path / "a.csv", COLUMNS)
    np.testing.assert_array_equal(daily.values, city[list(COLUMNS)])
    np.testing.assert_array_equal(daily.days, np.datetime64("2020-01-01") + np.arange(300))


def test_a_gap_and_a_missing_value_mask_the_samples_that_touch_them(city, score):
    whole = score(city, "persistence")[1]
    city.loc[[20, 299], "QV2M"] = -999
    metrics, masked = score(city.drop(index=270), "persistence")
    assert (metrics["test_days"], metrics["masked_samples"]) == (46 - 15 - 1, 15 + 15 + 1)
    np.testing.assert_array_equal(masked.forecast, whole.forecast[np.isin(whole.days, masked.days)])
    assert np.isfinite(score(city.drop(index=270), "kan")[0]["test_r2"])


def test_fewer_columns_can_be_chosen(city, score):
    metrics = score(city[["YEAR", "MO", "DY", "T2M", "PS"]].assign(PS=90), "ridge", inputs=["ps", "t2m"])[0]
    assert metrics["test_skill"] > 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda city: city.drop(columns="QV2M"), "has no column QV2M.*params.inputs"),
        (lambda city: city.drop(columns="DY"), "not a NASA POWER daily file"),
        (lambda city: city.assign(HR=0), "is hourly"),
        (lambda city: city[:0], "no days"),
        (lambda city: city[:100], "100 days, which leaves 8 for validation"),
        (lambda city: city.assign(RH2M=-999), "no 15 complete days in a row for training.*RH2M lacks 216"),
        (lambda city: city.assign(PS=city["PS"].astype(object).mask(city.index == 3, "x")), "row 5: PS 'x'"),
        (
            lambda city: city.assign(DY=city["DY"].mask(city.index == 59, 30)),
            "row 61: DY '30' does not exist",
        ),
        (lambda city: pd.concat([city, city[:1].assign(PS=1)]), "rows 2 and 302: two sets of values"),
    ],
)
def test_a_file_that_cannot_serve_is_refused(city, score, spoil, message):
    with pytest.raises(InputError, match=message):
        score(spoil(city), "ridge")
