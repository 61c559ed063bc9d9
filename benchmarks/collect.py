"""Time and peak memory of `campaign collect`, imports included.

python benchmarks/collect.py                # made-up campaigns of 190 and 1,900 runs
python benchmarks/collect.py --runs 9500
python benchmarks/collect.py --campaign runs/full

The made-up campaigns have the station study's shape and 40 metrics a run, but not that study's own sections.
They grow in two ways: by more seeds, and by more cells.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CAMPAIGN = [sys.executable, "-m", "campaign"]
TASK = """
import random

def train(run):
    rng = random.Random(f"{run.seed} {run.params}")
    yield
    for epoch in range(1, 31):
        run.log(epoch=epoch, val_loss=1 / epoch + rng.random() / 50)
    return {f"metric_{at}": 1 + len(run.params["model"]) / 20 + rng.gauss(0, 0.02) for at in range(40)}
"""


def make(folder, seeds, variants):
    """Run 19 × seeds × variants runs that train nothing."""
    shared = {"task": "made_up:train", "metric": "metric_0", "compare": "model"}
    extra = {"variant": list(range(variants))} if variants > 1 else {}
    models = ["agcrn", "clcrn", "mtgode", "stgode"]
    manifest = {
        "name": "made-up",
        "seeds": f"1..{seeds}",
        "resources": {"gpus": 0, "per_process": seeds},
        "groups": {
            "regression": {
                **shared,
                "grid": {"model": models, "target": ["heat", "pressure", "humidity", "wind"], **extra},
                "factorial": {"learned": ["agcrn", "mtgode"], "continuous": ["mtgode", "stgode"]},
            },
            "detection": {**shared, "grid": {"model": models[:3], **extra}},
        },
    }
    (folder / "made_up.py").write_text(TASK)
    (folder / "manifest.yaml").write_text(json.dumps(manifest))
    environment = {**os.environ, "CAMPAIGN_DIR": str(folder / "runs")}
    submit = [*CAMPAIGN, "submit", "manifest.yaml", "--local"]
    subprocess.run(submit, cwd=folder, env=environment, check=True, capture_output=True)
    return folder / "runs" / "made-up"


def measure(name, campaign, repeats):
    """Print the best of some runs, and the largest memory."""
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen([*CAMPAIGN, "collect", str(campaign)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"collect failed for {name}")
        samples.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    wall, cpu, memory = zip(*samples, strict=True)
    print(f"{name:<40} {min(wall):5.1f} s wall {min(cpu):5.1f} s CPU {max(memory):5.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1900, help="of the large campaigns; a multiple of 190")
    parser.add_argument("--campaign", type=Path, help="time this campaign's folder instead")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    if options.campaign:
        measure(options.campaign.name, options.campaign.absolute(), options.repeats)
        return
    factor = max(1, options.runs // 190)
    for seeds, variants in dict.fromkeys([(10, 1), (10 * factor, 1), (10, factor)]):
        with tempfile.TemporaryDirectory() as folder:
            name = f"{19 * seeds * variants:,} runs: {19 * variants} cells of {seeds} seeds"
            measure(name, make(Path(folder), seeds, variants), options.repeats)


if __name__ == "__main__":
    main()
