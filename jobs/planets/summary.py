"""`scores.json`: what a run leaves for the report. Reading it needs neither torch nor xarray."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from campaign import InputError, replacing

FORMAT = 1
NAME = "scores.json"

Summary = dict[str, Any]


def write(folder: Path, summary: Summary) -> None:
    with replacing(folder / NAME) as path:
        path.write_text(json.dumps({"format": FORMAT, **summary}), encoding="utf-8")


def read(folder: Path) -> Summary:
    summary: Summary = json.loads((folder / NAME).read_text(encoding="utf-8"))
    if summary["format"] != FORMAT:
        raise InputError(
            f"{folder / NAME} has format {summary['format']}; this release reads format {FORMAT}."
        )
    return summary
