"""Reading and writing the two kinds of file that hold a campaign's truth.

*Orders* say what should run, and a number is taken by creating its file. *Journals* say what happened, and
each has one writer. Replaying both gives the state.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from campaign import files
from campaign.errors import CampaignError
from campaign.run import Lines
from campaign.state import orders
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.orders import Order
from campaign.state.records import FOLLOW_UP, Attempt, Event, Job, Worker, build, plain

CLOSED = -1  # in place of the offset in a journal whose writer has finished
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

    def refresh(self, fresh: bool = True) -> None:
        """Replay what is new. Unless `fresh`, trust this host's cache: enough to show, never to decide."""
        self.read_orders(fresh)
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(self.folder.journals):
                offset = self.offsets.get(name, 0)
                if offset != CLOSED and (fresh or (self.folder.journals / name).stat().st_size > offset):
                    self.read_journal(name)

    def read_orders(self, fresh: bool = True) -> None:
        exists = files.exists if fresh else Path.exists
        while exists(path := self.folder.order(self.last_order + 1)):
            try:
                stored = json.loads(path.read_bytes())
            except ValueError as error:
                raise CampaignError(f"{path} is damaged ({error}). Restore it from a backup.") from None
            if stored["format"] > orders.FORMAT:
                raise CampaignError(f"{self.folder.path} was written by a newer release. Upgrade campaign.")
            self.last_order += 1
            self.campaign.apply_order(orders.decode(stored), self.last_order)

    def read_journal(self, name: str) -> None:
        if (offset := self.offsets.get(name, 0)) == CLOSED:
            return
        for text in files.lines(self.folder.journals / name, offset):
            line = files.parse(text)
            for event in decode(line):
                if not self.campaign.apply_event(event):  # its order is newer than our last look
                    self.read_orders()
                    if not self.campaign.apply_event(event):
                        return
            offset += len(text) + 1
            self.offsets[name] = CLOSED if "closed" in line else offset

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
        self.begin()
        self.patient = False  # whether to wait while the disk is full: jobs do, commands do not

    def begin(self, name: str = "") -> None:
        """Write to a new journal from now on."""
        self.journal = Lines(self.folder.journals / f"{name or 'command-' + os.urandom(6).hex()}.jsonl")
        self._written = False

    def close(self) -> None:
        """Mark the journal as complete, so that readers need not open it again."""
        if self._written:
            with contextlib.suppress(OSError):
                self.journal.add({"closed": True}, patient=False)
            self.journal.close()
            self.begin()

    def record(self, *events: Event, sync: bool = False) -> None:
        for event in events:
            self.journal.add(encode(event), sync, self.patient)
            self._written = True
            super().record(event)

    def order(self, order: Order) -> bool:
        """Give the next order. False if another came first: then decide again, on the refreshed state."""
        if not files.create(self.folder.order(self.last_order + 1), orders.encode(order)):
            self.refresh()
            return False
        super().order(order)
        self.last_order += 1
        return True
