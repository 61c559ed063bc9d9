"""The SQLite ledger: the replayed state, stored so that a command reads only what is new.

Shared file systems have no dependable locks, so the file is never changed in place. It is copied into
memory, changed there, and replaced by a rename. Of two commands at once the later wins, and what the other
had replayed is simply read again from the journals.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sqlite3
import sys
import types
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.pool import StaticPool

from campaign.files import replacing
from campaign.state.campaign import Campaign
from campaign.state.records import (
    Attempt,
    Facts,
    Group,
    Job,
    Pool,
    Recipe,
    RunRecord,
    Source,
    Worker,
    build,
    plain,
)
from campaign.state.store import Reader

SCHEMA_VERSION = 4
BATCH = 2_000  # rows written at once, to bound the memory
SCHEMA = sql.MetaData()
UNUSABLE = (sqlite3.Error, sql.exc.SQLAlchemyError, ValueError, LookupError, TypeError)
# The few records of these kinds are kept as JSON in the table `meta`.
SMALL: dict[str, type] = {"groups": Group, "recipes": Recipe, "pools": Pool, "sources": Source}


def _table(name: str, record: type, *keys: str) -> sql.Table:
    """A table with a column for each field of a record. A run's attempts have their own table."""

    def kind(annotation: Any) -> Any:
        inner = typing.get_args(annotation)[0] if isinstance(annotation, types.UnionType) else annotation
        if typing.get_origin(inner) in (dict, list):
            return sql.JSON(none_as_null=True)
        return {int: sql.Integer, float: sql.Float, bool: sql.Boolean}.get(inner, sql.Text)

    columns = [
        sql.Column(field, kind(annotation), primary_key=field in keys)
        for field, annotation in typing.get_type_hints(record).items()
        if field != "attempts"
    ]
    return sql.Table(name, SCHEMA, *columns)


META = sql.Table("meta", SCHEMA, sql.Column("key", sql.Text, primary_key=True), sql.Column("value", sql.Text))
RUNS = _table("runs", RunRecord, "id")
ATTEMPTS = _table("attempts", Attempt, "run", "number")
WORKERS = _table("workers", Worker, "id")
JOBS = _table("jobs", Job, "id")


def _unlocked(path: Path, mode: str) -> contextlib.closing[sqlite3.Connection]:
    """A connection that takes no lock. `serialize` would be simpler, but many clusters' SQLite lacks it."""
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?vfs=unix-none&mode={mode}", uri=True))


class Ledger:
    """Fills a new Reader or Writer from the stored state and the files, and stores it again."""

    def __init__(self, store: Reader) -> None:
        self.store, self.path = store, store.folder.ledger
        self._saved = ""  # how far the files had been read when the database was made
        self._connect()
        try:
            if self.path.exists():
                self._load()
        except UNUSABLE as error:
            reason = getattr(error, "orig", error)
            message = f"The ledger {self.path} is unusable ({reason}). Rebuilding it from the run files."
            print(message, file=sys.stderr)
        if not self._saved:
            self._connect()
        self._changed = store.campaign.subscribe()
        store.refresh()

    def _connect(self) -> None:
        self._database = sqlite3.connect(":memory:")
        # Most values are tiny or empty, and `json.loads` and `dumps` would spend their time around them.
        decode, encode = json.JSONDecoder().raw_decode, json.JSONEncoder().encode
        self._engine = sql.create_engine(
            "sqlite://",
            creator=lambda: self._database,
            poolclass=StaticPool,
            json_deserializer=lambda text: {} if text == "{}" else [] if text == "[]" else decode(text)[0],
            json_serializer=lambda value: "{}" if value == {} else "[]" if value == [] else encode(value),
        )

    def _load(self) -> None:
        with _unlocked(self.path, "ro") as file:
            file.backup(self._database)
        with self._engine.connect() as connection:

            def rows(table: sql.Table) -> Iterator[dict[str, Any]]:
                names = [sys.intern(str(column.name)) for column in table.columns]  # quicker as keywords
                batches = connection.execute(table.select()).partitions(BATCH)
                return (dict(zip(names, row, strict=True)) for batch in batches for row in batch)

            version = connection.exec_driver_sql("PRAGMA user_version").scalar()
            if not version:
                raise ValueError("it is empty")
            if version != SCHEMA_VERSION:
                return
            if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise ValueError(verdict)
            meta = {row["key"]: json.loads(row["value"]) for row in rows(META)}
            campaign = Campaign(self.store.folder.name, build(Facts, meta["facts"]))
            for name, kind in SMALL.items():
                setattr(campaign, name, {key: build(kind, each) for key, each in meta[name].items()})
            campaign.workers = {row["id"]: build(Worker, row) for row in rows(WORKERS)}
            campaign.jobs = {row["id"]: build(Job, row) for row in rows(JOBS)}
            campaign.runs = {row["id"]: build(RunRecord, row) for row in rows(RUNS)}
            for attempt in sorted(
                (build(Attempt, row) for row in rows(ATTEMPTS)), key=lambda each: each.number
            ):
                campaign.runs[attempt.run].attempts.append(attempt)
        self.store.campaign, self.store.offsets = campaign, meta["offsets"]
        self.store.last_order = campaign.facts.orders
        self._saved = self._progress()

    def _progress(self) -> str:
        return json.dumps([self.store.last_order, self.store.offsets], sort_keys=True)

    def save(self) -> None:
        """Store what is new, where we may. A failure loses nothing, so it is only mentioned."""
        if self._progress() == self._saved or not os.access(self.path.parent, os.W_OK):
            return
        campaign = self.store.campaign
        meta = {"schema_version": SCHEMA_VERSION, "offsets": self.store.offsets}
        meta |= {name: getattr(campaign, name) for name in ("facts", *SMALL)}
        runs = [campaign.runs[id] for id in self._changed]
        with self._engine.begin() as connection:

            def insert(table: sql.Table, rows: Iterable[dict[str, Any]]) -> None:
                remaining = iter(rows)
                while values := list(itertools.islice(remaining, BATCH)):
                    connection.execute(table.insert().prefix_with("OR REPLACE"), values)

            if not self._saved:
                SCHEMA.create_all(connection)
                connection.exec_driver_sql(f"PRAGMA user_version = {SCHEMA_VERSION}")
            insert(META, ({"key": key, "value": json.dumps(meta[key], default=plain)} for key in meta))
            insert(RUNS, map(plain, runs))
            insert(ATTEMPTS, (plain(attempt) for run in runs for attempt in run.attempts))
            insert(WORKERS, map(plain, campaign.workers.values()))
            insert(JOBS, map(plain, campaign.jobs.values()))
        self._changed.clear()
        self._saved = self._progress()
        try:
            with replacing(self.path) as temporary, _unlocked(temporary, "rwc") as file:
                file.execute("PRAGMA journal_mode = OFF")
                self._database.backup(file)
        except (OSError, sqlite3.Error) as error:
            print(f"The ledger {self.path} could not be saved ({error}). No result is lost.", file=sys.stderr)
