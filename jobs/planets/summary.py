"""`scores.json`: what a run leaves for the report. Reading it needs neither torch nor xarray."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from campaign import replacing
from campaign_jobs.formats import check_format

FORMAT = 1
NAME = "scores.json"

Summary = dict[str, Any]


def write(folder: Path, summary: Summary) -> None:
    with replacing(folder / NAME) as path:
        path.write_text(json.dumps({"format": FORMAT, **summary}), encoding="utf-8")


def read(folder: Path) -> Summary:
    summary: Summary = json.loads((folder / NAME).read_text(encoding="utf-8"))
    check_format(folder / NAME, summary.get("format"), FORMAT)
    return summary
