"""The SQLite ledger: the replayed state, stored so that a command reads only what is new.

Shared file systems have no dependable locks, so the file is never changed in place. It is copied into
memory, changed there, and replaced by a rename. Of two commands at once the later wins, and what the other
had replayed is simply read again from the journals.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import operator
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.pool import StaticPool

from campaign.files import replacing
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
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
    field_types,
    plain,
)
from campaign.state.store import Reader, Writer

SCHEMA_VERSION = 4
BATCH = 1_000  # rows read or written at once, to bound the memory
REMEMBERED = 20_000  # distinct values of a column
SCHEMA = sql.MetaData()
UNUSABLE = (sqlite3.Error, sql.exc.SQLAlchemyError, ValueError, LookupError, TypeError)
META = sql.Table("meta", SCHEMA, sql.Column("key", sql.Text, primary_key=True), sql.Column("value", sql.Text))
# The few records of these kinds are kept as JSON in the table `meta`.
SMALL: dict[str, type] = {"groups": Group, "recipes": Recipe, "pools": Pool, "sources": Source}
NUMBERS = {int: sql.Integer, float: sql.Float, bool: sql.Integer}
Converter = Callable[[Any], Any] | None  # None leaves a column as it is


class Table:
    """A column for each field of a record, but for a run's attempts, which have their own table.

    Values are converted a column at a time, which for 100,000 runs is twice as fast as a row at a time.
    """

    def __init__(self, name: str, record: type, *keys: str) -> None:
        self.record = record
        self.types = {field: kind for field, kind in field_types(record).items() if field != "attempts"}
        columns: Iterable[sql.Column[Any]] = (
            sql.Column(field, NUMBERS.get(kind, sql.Text), primary_key=field in keys)
            for field, kind in self.types.items()
        )
        self.table = sql.Table(name, SCHEMA, *columns)

    def read(self, connection: sql.Connection) -> Iterator[Any]:
        """The records. They share their equal texts, dicts and lists, which nearly halves the memory."""
        decoders = [_decoder(kind) for kind in self.types.values()]
        for rows in connection.execute(self.table.select()).partitions(BATCH):
            yield from map(self.record, *_columns(rows, decoders))

    def write(self, connection: sql.Connection, records: Iterable[Any]) -> None:
        statement = str(self.table.insert().prefix_with("OR REPLACE").compile(connection))
        encoders = [_encoder(kind) for kind in self.types.values()]
        rows = map(operator.attrgetter(*self.types), records)
        while batch := list(itertools.islice(rows, BATCH)):
            connection.exec_driver_sql(statement, list(zip(*_columns(batch, encoders), strict=True)))


def _columns(rows: Sequence[Iterable[Any]], converters: list[Converter]) -> Iterator[Iterable[Any]]:
    for convert, values in zip(converters, zip(*rows, strict=True), strict=True):
        yield map(convert, values) if convert else values


def _remembering(convert: Callable[[Any], Any]) -> Converter:
    return functools.lru_cache(REMEMBERED)(lambda value: None if value is None else convert(value))


def _decoder(kind: type) -> Converter:
    return None if kind in (int, float) else _remembering(json.loads if kind in (dict, list) else kind)


def _encoder(kind: type) -> Converter:
    if kind in (dict, list):
        return _json
    # SQLite would take bools and enums as they are, but slowly.
    return None if kind in (int, float, str) else _remembering(int if kind is bool else str)


def _json(value: dict[str, Any] | list[Any] | None) -> str | None:
    if value is None:
        return None
    return json.dumps(value) if value else str(value)  # most are empty, and `str` is much quicker


RUNS = Table("runs", RunRecord, "id")
ATTEMPTS = Table("attempts", Attempt, "run", "number")
WORKERS = Table("workers", Worker, "id")
JOBS = Table("jobs", Job, "id")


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
        self._engine = sql.create_engine("sqlite://", creator=lambda: self._database, poolclass=StaticPool)

    def _load(self) -> None:
        with _unlocked(self.path, "ro") as file:
            file.backup(self._database)
        with self._engine.connect() as connection:
            version = connection.exec_driver_sql("PRAGMA user_version").scalar()
            if not version:
                raise ValueError("it is empty")
            if version != SCHEMA_VERSION:
                return
            if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise ValueError(verdict)
            meta = {key: json.loads(value) for key, value in connection.execute(META.select())}
            campaign = Campaign(self.store.folder.name, build(Facts, meta["facts"]))
            for name, kind in SMALL.items():
                setattr(campaign, name, {key: build(kind, each) for key, each in meta[name].items()})
            campaign.workers = {worker.id: worker for worker in WORKERS.read(connection)}
            campaign.jobs = {job.id: job for job in JOBS.read(connection)}
            campaign.runs = {run.id: run for run in RUNS.read(connection)}
            for attempt in sorted(ATTEMPTS.read(connection), key=operator.attrgetter("number")):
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
        runs = [run for id, run in campaign.runs.items() if id in self._changed]
        with self._engine.begin() as connection:
            if not self._saved:
                SCHEMA.create_all(connection)
                connection.exec_driver_sql(f"PRAGMA user_version = {SCHEMA_VERSION}")
            rows = [{"key": key, "value": json.dumps(value, default=plain)} for key, value in meta.items()]
            connection.execute(META.insert().prefix_with("OR REPLACE"), rows)
            RUNS.write(connection, runs)
            ATTEMPTS.write(connection, (attempt for run in runs for attempt in run.attempts))
            WORKERS.write(connection, campaign.workers.values())
            JOBS.write(connection, campaign.jobs.values())
        self._changed.clear()
        self._saved = self._progress()
        try:
            with replacing(self.path) as temporary, _unlocked(temporary, "rwc") as file:
                file.execute("PRAGMA journal_mode = OFF")
                self._database.backup(file)
        except (OSError, sqlite3.Error) as error:
            print(f"The ledger {self.path} could not be saved ({error}). No result is lost.", file=sys.stderr)


@contextlib.contextmanager
def writing(folder: Folder) -> Iterator[Writer]:
    """A campaign to change. Its ledger is brought up to date afterwards."""
    store = Writer(folder)
    ledger = Ledger(store)
    try:
        yield store
    finally:
        store.close()
        store.refresh()
        ledger.save()


def replay(folder: Folder, save: bool = True) -> Reader:
    """A campaign as its files have it. Nothing is written but the ledger, and that only where we may."""
    store = Reader(folder)
    ledger = Ledger(store)
    if save:
        ledger.save()
    return store
