"""CPU time of what surrounds the training of a station run: preparation, baselines and scoring.

python benchmarks/stations.py [DATA_SET]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from campaign_jobs.metrics import Ranking
from campaign_jobs.stations import detection, linear, regression
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.variables import SYNTHETIC


def timed(name, function):
    began = time.process_time()
    result = function()
    seconds = time.process_time() - began
    print(f"{name:48}{seconds:8.3f} s", flush=True)
    return result, seconds


def main(source, cache):
    _, first = timed("prepare", lambda: prepare(source, cache))
    data, again = timed("open the prepared data", lambda: prepare(source, cache))
    size = sum(path.stat().st_size for path in data.folder.iterdir())
    print(f"A later run starts {first / again:,.0f} times faster, from {size / 1e6:,.0f} MB of cache.\n")

    starts = data.split.starts("test")
    timed("fit one variable's damped anomaly and ridge", lambda: linear.Linear(data, "temperature"))
    timed("score six regression baselines, stride 1", lambda: regression.reference(data, "temperature", 1))
    blocks = data.split.blocks(starts)
    labels = data.split.ahead(data.labels("temperature"), starts)
    scores = np.random.default_rng(0).random(labels.shape, np.float32) + np.float32(0.2) * labels
    timed("one label's whole summary, stride 1", lambda: detection.detection(scores, labels, 0.5, blocks))

    def ours():
        ranking = Ranking(scores, labels)
        return ranking.pr_auc, ranking.roc_auc

    def plain():
        pairs = labels[labels >= 0], scores[labels >= 0]
        return average_precision_score(*pairs), roc_auc_score(*pairs)

    areas, quick = timed(f"both areas of {labels.size:,} pairs", ours)
    expected, slow = timed("the same, every pair given to scikit-learn", plain)
    print(
        f"{slow / quick:.0f} times faster; they differ by {np.abs(np.subtract(areas, expected)).max():.0e}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if len(sys.argv) > 1 else SYNTHETIC, Path(folder))
