"""How a record is cut into parts and windows. Loads nothing, so that `submit` can import it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from campaign_jobs.stations.variables import HOURS_IN, HOURS_OUT


@dataclass(frozen=True)
class Protocol:
    """The hours that a forecast reads and predicts, and where the parts begin. By default, the study's."""

    history: int = HOURS_IN
    horizon: int = HOURS_OUT
    split: tuple[date, date] | None = None  # the first days of validation and test; None for 60/20/20

    @property
    def window(self) -> int:
        return self.history + self.horizon


STUDY = Protocol()
