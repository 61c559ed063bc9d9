"""Time `campaign data import` on made-up CSV files, and on ten times as much.

python benchmarks/station_data.py [--stations 32] [--scales 1 10] [--layout one|files|shuffled]

A scale of 1 is 32 stations × 10 years in one file, 2.8 million rows. The scale of 10 writes 1.6 GB.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOURS = 87_672


def write(folder: Path, stations: int, layout: str) -> None:
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    times = pa.array(pd.date_range("2015-01-01", periods=HOURS, freq="h").strftime("%Y-%m-%d %H:%M:%S"))
    means = {
        "temperature": 15,
        "pressure": 990,
        "humidity": 60,
        "wind_speed": 9,
        "wind_direction": 180,
        "rain": 9,
    }
    for station in range(stations):
        # Shuffled, every part of the file holds every station.
        ids = (station + np.arange(HOURS) * (layout == "shuffled")) % stations
        columns = {"time": times, "station": ids}
        for name, mean in means.items():
            columns[name] = pa.array(
                (mean + rng.uniform(-9, 9, HOURS)).round(1), mask=rng.random(HOURS) < 0.02
            )
        table = pa.table(columns).take(rng.permutation(HOURS) if layout == "shuffled" else np.arange(HOURS))
        with (folder / f"{station if layout == 'files' else 'all'}.csv").open("ab") as file:
            pyarrow.csv.write_csv(
                table, file, pyarrow.csv.WriteOptions(include_header=not file.tell(), quoting_style="none")
            )
    rows = (f"{station},{-30 + station / 100},25\n" for station in range(stations))
    (folder / "stations.csv").write_text("id,latitude,longitude\n" + "".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, default=32)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--layout", choices=["one", "files", "shuffled"], default="one")
    given = parser.parse_args()
    print("       rows  input (MB)  wall (s)  CPU (s)  peak (MB)")
    for scale in given.scales:
        with tempfile.TemporaryDirectory() as temporary:
            (raw := Path(temporary, "raw")).mkdir()
            # In a process of its own, since a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write, args=(raw, given.stations * scale, given.layout))
            writer.start()
            writer.join()
            command = [
                sys.executable,
                "-m",
                "campaign",
                "data",
                "import",
                str(raw),
                "--out",
                f"{temporary}/set",
            ]
            start = time.perf_counter()
            _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("The import failed.")
            size = sum(path.stat().st_size for path in raw.iterdir()) / 1e6
            print(
                f"{given.stations * scale * HOURS:11,} {size:11,.0f} {time.perf_counter() - start:9.1f} "
                f"{used.ru_utime + used.ru_stime:8.1f} {used.ru_maxrss / 1024:10,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
