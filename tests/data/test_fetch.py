"""`campaign data fetch` against a server on loopback. The publishers' hosts are never called."""

import io
import os
import threading
import zipfile
from datetime import date, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pandas as pd
import pytest
from station_files import assert_holds, data, ghcnh_text, knmi_text, listed, observations, weather

from campaign import InputError
from campaign_jobs.stations.data import fetch
from campaign_jobs.stations.data.catalogue import GHCNH_NETWORK, KNMI_NETWORK

FIRST, SECOND = "/uurgeg_260_2011-2020.zip", "/uurgeg_260_2021-2030.zip"


@pytest.fixture
def server(monkeypatch):
    """`files` are served by path, after that path's `faults`: a status, "cut", or another body."""
    state = SimpleNamespace(files={}, faults={}, asked=[], waits=[], since=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            state.since.append(self.headers["If-Modified-Since"])
            body = state.files.get(self.path, b"")
            fault = state.faults[self.path].pop(0) if state.faults.get(self.path) else None
            body = fault if isinstance(fault, bytes) else body
            self.send_response(fault if isinstance(fault, int) else 200 if body else 404)
            self.send_header("Content-Length", len(body))
            if fault == 429:
                self.send_header("Retry-After", "30")
            self.end_headers()
            self.wfile.write(body[:100] if fault == "cut" else body)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=state.waits.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        state.fetch = lambda *arguments: data(
            "fetch", *arguments, "--url", f"http://127.0.0.1:{httpd.server_port}"
        )
        yield state
        httpd.shutdown()


def publish(server, ids):
    """Serve two days around the end of a decade, which is where KNMI cuts its archives."""
    frame = weather(ids, "2020-12-31").round({"humidity": 0})
    for (id, late), rows in frame.groupby(["station", frame["time"] > "2021-01-01"]):
        name, packed = f"uurgeg_{id}_{'2021-2030' if late else '2011-2020'}", io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr(f"{name}.txt", knmi_text(rows))
        server.files[f"/{name}.zip"] = packed.getvalue()
    return frame


def test_the_default_knmi_network(server, out):
    frame = publish(server, KNMI_NETWORK)
    said = server.fetch("knmi", "--out", out).output
    assert_holds(out, frame)
    assert "[64/64] uurgeg_391_2021-2030.zip" in said
    assert "Royal Netherlands Meteorological Institute" in said
    assert listed(out)["coastal"].sum() == 14
    assert "kept from before" in server.fetch("knmi", "--out", out).output
    assert len(server.asked) == 64 + 32 * (date.today() < date(2031, 3, 1))  # the decade that is open


def test_faults_are_retried_with_growing_waits(server, out):
    frame = publish(server, ["260"])
    server.faults = {FIRST: [503, "cut", b"<html>Sign in</html>", 429]}
    server.fetch("knmi", "260", "--out", out)
    assert server.waits == [1, 2, 4, 30]
    assert_holds(out, frame)


@pytest.mark.parametrize(("faults", "requests"), [([500] * 5, 5), ([401], 1)])
def test_a_failure_keeps_finished_files_and_writes_no_data_set(server, out, tmp_path, faults, requests):
    frame = publish(server, ["260"])
    server.faults = {SECOND: list(faults)}
    with pytest.raises(OSError, match=f"2021-2030.zip could not be fetched: HTTP {faults[0]}"):
        server.fetch("knmi", "260", "--out", out)
    assert [path.name for path in tmp_path.rglob("*")] == ["out-downloads", FIRST[1:]]
    server.fetch("knmi", "260", "--out", out)
    assert server.asked == [FIRST] + [SECOND] * (requests + 1)
    assert_holds(out, frame)


def test_a_file_fetched_before_its_period_ended_is_refreshed(server, out, tmp_path):
    name = "GHCNh_SFI0000FALE_2020.psv"
    reports = [("2020-03-01 06:00", {"temperature": 21.5}), ("2020-03-01 07:00", {"temperature": 22.5})]

    def temperatures(published, fetched=None, faults=()):
        if fetched:
            os.utime(tmp_path / "out-downloads" / name, (fetched.timestamp(),) * 2)
        server.files[f"/2020/psv/{name}"] = ghcnh_text(reports[:published]).encode()
        server.faults[f"/2020/psv/{name}"] = list(faults)
        server.fetch("ghcnh", "SFI0000FALE", "--years", "2020", "--out", out, "--force")
        return observations(out)["temperature"].tolist()

    assert temperatures(1) == temperatures(2) == [21.5]
    assert len(server.asked) == 1
    spring = datetime(2020, 3, 11, 12)
    assert temperatures(2, spring, [304]) == [21.5]
    assert "Mar 2020" in server.since[-1]
    with pytest.raises(OSError, match="HTTP 403"):  # and nothing is built from the stale file
        temperatures(2, spring, [403])
    assert temperatures(2, spring) == [21.5, 22.5]


def test_ghcnh_goes_on_without_a_year_that_a_station_lacks(server, out):
    server.faults = {f"/2020/psv/GHCNh_{id}_2020.psv": [403] for id in GHCNH_NETWORK[10:]}
    for id in GHCNH_NETWORK[:2]:
        text = ghcnh_text([("2020-03-01 06:00", {"temperature": 21.5})], id)
        server.files[f"/2020/psv/GHCNh_{id}_2020.psv"] = text.encode()
    said = server.fetch("ghcnh", "--years", "2020", "--out", out).output
    assert "lacks 27 files" in said
    assert "NOAA" in said
    assert observations(out)[["time", "temperature"]].to_numpy().tolist() == 2 * [
        [pd.Timestamp("2020-03-01 06:00"), 21.5]
    ]


@pytest.mark.parametrize(("id", "message"), [("../x", "not a knmi station id"), ("111", "has none of these")])
def test_wrong_ids(server, out, id, message):
    with pytest.raises(InputError, match=message):
        server.fetch("knmi", id, "--out", out)


def test_the_default_networks_are_the_reference_ones(shared):
    assert tuple(listed(shared / "data/stations/knmi-32").index) == KNMI_NETWORK
    candidates = pd.read_csv(shared / "data/stations/south-africa-candidates.csv")
    assert tuple(candidates["ghcnh_id"].dropna()) == GHCNH_NETWORK
