import re
from pathlib import Path

from campaign import Run
from campaign_jobs.training.trainer import finish


def test_the_task_in_the_manual_learns(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    metrics = finish(names["train"](Run({"lr": 0.03, "max_epochs": 20, "device": "cpu"}, 1, tmp_path)))
    assert metrics["test_mae"] < 0.1
