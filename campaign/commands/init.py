from __future__ import annotations

from pathlib import Path

import click

from campaign.slurm import site

MANIFEST = """\
# A campaign: every point of a grid, for every seed. Check it with: campaign submit sweep.yaml --dry-run
name: sweep
site: cluster.sbatch      # your cluster's sbatch header
seeds: 1..3               # inclusive; or a list
retries: 2                # further attempts after a crash
# resources: {gpus: 1, cpus: 4, memory: 16G, time: 4:00:00}    # overrides the site

groups:
  main:
    # No shell is involved. "{args}" is every parameter and the seed: --lr 0.01 --seed 1
    # For Hydra, write "{overrides}". For one value, write "{lr}" or "{seed}".
    command: [python, train.py, "{args}"]
    # Or, in place of `command`, a function `def train(run)` that reads run.params and returns that dict:
    # task: train:train
    grid:
      lr: [0.01, 0.03, 0.1]
    # Scores are read from $CAMPAIGN_RUN_DIR/metrics.json, or from what your script already writes:
    # metrics: results.json                          # or a CSV file, or: tensorboard
    # metrics: {pattern: 'loss (?P<loss>\\S+)'}       # in what it prints
    metric: loss          # the headline; add `goal: max` where higher is better
    compare: lr           # the axis that the report ranks
"""

SCRIPT = '''\
"""An example to replace with your own: it fits a line to made-up points."""

import argparse
import json
import os
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

random.seed(args.seed)
points = [(x / 50, 3 * x / 50 + random.gauss(0, 0.1)) for x in range(50)]
slope = 0.0
for x, y in random.sample(points, len(points)):
    slope -= args.lr * 2 * (slope * x - y) * x
loss = sum((slope * x - y) ** 2 for x, y in points) / len(points)

print(f"slope {slope:.3f}, loss {loss:.4f}")
Path(os.environ.get("CAMPAIGN_RUN_DIR", "."), "metrics.json").write_text(json.dumps({"loss": loss}))
'''


@click.command("init")
@click.option("--site", "name", default="slurm", metavar="SITE", help="The shipped site to start from.")
def command(name: str) -> None:
    """Write a starter manifest and site file here.

    Adds an example train.py if you have none. No file is ever overwritten.

    \b
    Example:
      campaign init --site uct-l40s-student
    """
    header = site.locate(name, Path.cwd()).read_text(encoding="utf-8")
    for file, text in {"sweep.yaml": MANIFEST, "cluster.sbatch": header, "train.py": SCRIPT}.items():
        try:
            with open(file, "x", encoding="utf-8") as stream:
                stream.write(text)
            click.echo(f"Wrote {file}")
        except FileExistsError:
            click.echo(f"Kept your {file}")
    click.echo(
        "Next:\n"
        "  1. Put your #SBATCH lines in cluster.sbatch, then: campaign doctor --site cluster.sbatch\n"
        "  2. Put your command and grid in sweep.yaml, then: campaign submit sweep.yaml\n"
        "To try it on this machine first: campaign submit sweep.yaml --local"
    )
