"""Reading and writing the two kinds of file that hold a campaign's truth.

*Orders* say what should run, and a number is taken by creating its file. *Journals* say what happened, and
each has one writer. Replaying both gives the state.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from campaign import files
from campaign.errors import CampaignError
from campaign.run import append
from campaign.state import orders
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.orders import Order
from campaign.state.records import FOLLOW_UP, Attempt, Event, Job, Worker, build, plain

CHUNK = 1 << 20  # bytes of a journal held at once
KINDS: dict[str, type[Event]] = {"worker": Worker, "job": Job, "attempt": Attempt}


def encode(event: Event) -> dict[str, Any]:
    """An event as a journal's line. On disk, the follow-up job has an empty pool."""
    values = plain(event)
    if values.get("pool") == FOLLOW_UP:
        values["pool"] = ""
    return {type(event).__name__.lower(): values}


def decode(line: dict[str, Any]) -> list[Event]:
    if "job" in line:
        line["job"]["pool"] = line["job"].get("pool") or FOLLOW_UP
    return [build(kind, line[name]) for name, kind in KINDS.items() if name in line]


class Reader:
    """Keeps a Campaign up to date with its folder. What it is told itself stays in memory."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.campaign = Campaign(folder.name)
        self.last_order = 0  # the last that was read
        self.offsets: dict[str, int] = {}  # by journal, the bytes that were read

    def refresh(self) -> None:
        """Replay what is new. Only files that have grown are opened."""
        self.read_orders()
        if self.folder.journals.is_dir():
            with os.scandir(self.folder.journals) as entries:
                grown = [
                    each.name for each in entries if each.stat().st_size > self.offsets.get(each.name, 0)
                ]
            for name in grown:
                self.read_journal(name)

    def read_orders(self) -> None:
        while (path := self.folder.order(self.last_order + 1)).exists():
            try:
                stored = json.loads(path.read_bytes())
            except ValueError as error:
                raise CampaignError(f"{path} is damaged ({error}). Restore it from a backup.") from None
            if stored["format"] > orders.FORMAT:
                raise CampaignError(f"{self.folder.path} was written by a newer release. Upgrade campaign.")
            self.last_order += 1
            self.campaign.apply_order(orders.decode(stored), self.last_order)

    def read_journal(self, name: str) -> None:
        while True:
            start = self.offsets.get(name, 0)
            lines, offset = files.read_lines(self.folder.journals / name, start, CHUNK)
            applied = [self.campaign.apply_event(event) for line in lines for event in decode(line)]
            if not all(applied):  # a lagging file system can show an attempt before its order
                return
            self.offsets[name] = offset
            if offset - start < CHUNK:
                return

    def record(self, *events: Event) -> None:
        for event in events:
            self.campaign.apply_event(event)

    def order(self, order: Order) -> bool:
        self.campaign.apply_order(order, self.last_order + 1)
        return True


class Writer(Reader):
    """A Reader whose events and orders also go to the folder."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self.name = f"command-{os.urandom(6).hex()}"  # of its journal
        self.patient = False  # whether to wait while the disk is full; a job can, a person cannot

    @property
    def journal(self) -> Path:
        return self.folder.journals / f"{self.name}.jsonl"

    def record(self, *events: Event, sync: bool = False) -> None:
        for event in events:
            append(self.journal, encode(event), sync, self.patient)
            super().record(event)

    def order(self, order: Order) -> bool:
        """Give the next order. False if another came first: then decide again, on the refreshed state."""
        if not files.create(self.folder.order(self.last_order + 1), orders.encode(order)):
            self.refresh()
            return False
        super().order(order)
        self.last_order += 1
        return True
