"""Every shipped task on the pretend GPU: no mixed devices, no wait inside a batch, and the CPU's result."""

import importlib.metadata
import pkgutil

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_gpu import pretend_gpu
from synthetic_planet import SMALL, atmosphere, saved
from toy_training import task

from campaign import Run
from campaign_jobs.cities.task import COLUMNS
from campaign_jobs.training.trainer import finish

STATIONS = {"data": "builtin:synthetic", "stride": 2003, "width": 4}
MIXER = {"data": "builtin:synthetic", "stride": 2003, "model": "campaign_models.mixer:Mixer"}
CITIES = ["lstm", "gru", "ensemble", "kan", "tkan", "tkan-mish"]
# Dropout is off where a card draws it in another way than a CPU.
CASES = [
    ("stations.regression", STATIONS | {"model": "agcrn"}),
    ("stations.regression", STATIONS | {"model": "clcrn", "layers": 1}),
    ("stations.regression", STATIONS | {"model": "mtgode", "dropout": 0}),
    ("stations.regression", STATIONS | {"model": "stgode", "dropout": 0, "middle": 2, "head_width": 8}),
    ("stations.regression", MIXER | {"features": ["calendar", "anomaly"], "predict": "anomaly"}),
    ("stations.detection", MIXER | {"features": ["threshold"]}),
    ("stations.detection", STATIONS | {"model": "mtgode", "dropout": 0}),
    *(("cities.forecast", {"model": model, "hidden": 4, "window": 3}) for model in CITIES),
    ("cities.same_day", {"window": 3}),
    *(("planets.forecast", {"model": model}) for model in ("magma", "lstm", "tcn")),
]
TASKS = importlib.metadata.entry_points(group="campaign.tasks")


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """The data of each study, and a cache for all."""
    folder, days = tmp_path_factory.mktemp("devices"), pd.date_range("2020-01-01", periods=120)
    values = np.random.default_rng(0).normal(20, 1, (len(COLUMNS), len(days))).round(2)
    dates = {"YEAR": days.year, "MO": days.month, "DY": days.day}
    pd.DataFrame(dates | dict(zip(COLUMNS, values, strict=True))).to_csv(folder / "town.csv", index=False)
    planet = saved(atmosphere(120), folder / "planet")
    return folder / "cache", {
        "stations": {},
        "cities": {"data": str(folder), "city": "town", "batch_size": 128},
        "planets": SMALL | {"data": str(planet), "width": 8, "batch_size": 18},
    }


def test_no_task_is_left_out():
    assert {name for name, _ in CASES} == TASKS.names


@pytest.mark.parametrize(("name", "params"), CASES, ids=[f"{n}-{p.get('model')}" for n, p in CASES])
def test_a_task_keeps_its_tensors_on_the_card_and_never_waits_in_a_batch(tmp_path, given, name, params):
    cache, data = given
    declared = TASKS[name].load()
    params = declared.params(**data[name.split(".")[0]] | params, max_epochs=1).model_dump(mode="json")
    function = pkgutil.resolve_name(declared.function)
    expected = finish(function(Run(params | {"device": "cpu"}, 1, tmp_path / "cpu", cache=cache)))
    with pretend_gpu() as found:
        metrics = finish(function(Run(params, 1, tmp_path / "card", cache=cache)))
    assert found == []
    for metric in ("val_loss", declared.metric):
        assert metrics[metric] == pytest.approx(expected[metric], rel=1e-3)


def test_the_pretend_gpu_finds_a_wait_and_mixed_devices(tmp_path):
    with pretend_gpu() as found:
        finish(task(Run({"max_epochs": 1}, 1, tmp_path / "a"), spoil=lambda loss, _: loss * bool(loss > 0)))
        with pytest.raises(RuntimeError, match="mixes tensors"):
            finish(task(Run({}, 1, tmp_path / "b"), spoil=lambda loss, _: (loss * torch.ones(2)).sum()))
    assert len(found) == 8  # batches
