"""The cache and the format check that all studies share."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from campaign import InputError, replacing
from campaign_jobs import cache
from campaign_jobs.formats import check_format


def write(folder):
    with replacing(folder / "values.npy") as path:
        np.save(path, np.arange(100))


def load(folder):
    assert np.load(folder / "values.npy", mmap_mode="r").sum() == 4950
    return folder


def get(root, build=write, inputs=1, code="campaign_jobs.formats", **options):
    return cache.cached(root, "toy", inputs=inputs, code=code, build=build, load=load, **options)


def test_a_folder_is_built_once_for_its_inputs(tmp_path):
    first = get(tmp_path)
    assert get(tmp_path, build=None) == first
    assert list(tmp_path.iterdir()) == [first]
    assert get(tmp_path, inputs=2) != first


@pytest.mark.parametrize(
    ("edited", "rebuilt"), [("builder", True), ("helper", True), ("deep/late", True), ("model", False)]
)
def test_an_edit_counts_if_the_builder_imports_it(tmp_path, monkeypatch, edited, rebuilt):
    package = tmp_path / f"toy_{Path(edited).name}"
    (package / "deep").mkdir(parents=True)
    sources = {
        "builder": f"import json\nfrom {package.name} import helper\n",
        "helper": f"import {package.name}.builder\ndef f():\n    from {package.name}.deep.late import X\n",
        "deep/late": "X = 1\n",
        "model": "",
    }
    for name, text in sources.items():
        (package / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cache, "PACKAGES", (package.name,))
    first = get(tmp_path, code=f"{package.name}.builder")
    (package / f"{edited}.py").write_text(sources[edited] + "X = 2\n")
    cache.code_hash.cache_clear()
    assert (get(tmp_path, code=f"{package.name}.builder") != first) == rebuilt


@pytest.mark.parametrize("size", [None, 0, 50, 500])
def test_a_purged_or_cut_file_is_built_again(tmp_path, size):
    file = get(tmp_path) / "values.npy"
    file.unlink() if size is None else file.write_bytes(file.read_bytes()[:size])
    assert get(tmp_path) == file.parent


def test_a_failed_build_leaves_only_its_finished_files_for_the_next(tmp_path):
    def fail(folder):
        raise InputError("bad data")

    with pytest.raises(InputError, match="bad data"):
        get(tmp_path, fail)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="bad data"):
        get(tmp_path, lambda folder: (write(folder), fail(folder)))
    assert [get(tmp_path, lambda folder: None)] == list(tmp_path.iterdir())


def test_runs_wait_for_a_slow_builder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "HEARTBEAT", 0.02)
    monkeypatch.setattr(cache, "SILENCE", 1)
    builds = []

    def slowly(folder):
        builds.append(folder)
        time.sleep(1.5)
        write(folder)

    with ThreadPoolExecutor(3) as pool:
        found = set(pool.map(lambda _: get(tmp_path, slowly), range(3)))
    assert len(builds) == 1 and found == set(tmp_path.iterdir())


def test_a_silent_builder_is_overtaken_and_then_uses_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "HEARTBEAT", 60)
    began, overtaken = threading.Event(), threading.Event()

    def frozen(folder):
        began.set()
        overtaken.wait(30)
        write(folder)

    def stop():
        raise TimeoutError

    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(get, tmp_path, frozen)
        began.wait(30)
        with pytest.raises(TimeoutError):
            get(tmp_path, check=stop)
        monkeypatch.setattr(cache, "SILENCE", 0.1)
        first = get(tmp_path)
        overtaken.set()
    assert [late.result()] == [first] == list(tmp_path.iterdir())


def test_earlier_formats_pass_and_others_are_named():
    assert [check_format(Path("a"), found, 2) for found in (1, "2", np.array(2))] == [1, 2, 2]
    for found, message in ((3, "a has format 3.*up to 2.*upgrade"), (None, "no format"), ("x", "format x")):
        with pytest.raises(InputError, match=message):
            check_format(Path("a"), found, 2)
