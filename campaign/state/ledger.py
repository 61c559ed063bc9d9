"""The SQLite ledger: a stored Index, so that a command reads only what is new.

Shared file systems have no dependable locks, so SQLite never touches the file. The database is read into
memory, changed there, and written back by a rename. Of two commands at once the later wins, and what the
other had folded in is simply read again from the journals.
"""

from __future__ import annotations

import itertools
import json
import os
import sqlite3
import sys
import typing
from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sql
from sqlalchemy.pool import StaticPool

from campaign.files import replacing
from campaign.scheduling.reconcile import View, settle
from campaign.state.folder import Folder
from campaign.state.index import Facts, Index, attempt_from
from campaign.state.records import Attempt, Group, Job, Pool, Recipe, RunRecord, State, Worker, plain

SCHEMA_VERSION = 1
BATCH = 2_000  # rows written at once, to bound the memory
SCHEMA = sql.MetaData()


def _table(name: str, record: type, *keys: str) -> sql.Table:
    """A table with a column for each field of a record. A run's attempts have their own table."""

    def kind(annotation: Any) -> Any:
        if typing.get_origin(annotation) in (dict, list):
            return sql.JSON
        inner = (typing.get_args(annotation) or [annotation])[0]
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


class Ledger:
    def __init__(self, folder: Folder, read_only: bool = False) -> None:
        self.path = folder.ledger
        self.index = Index(folder, read_only=read_only)
        self._stored = ""
        self._connect()
        try:
            self._database.deserialize(self.path.read_bytes() or b"empty")
            self._load()
        except (OSError, sqlite3.Error, sql.exc.SQLAlchemyError, ValueError, LookupError, TypeError) as error:
            if not isinstance(error, FileNotFoundError):
                reason = getattr(error, "orig", error)
                print(
                    f"The ledger {self.path} is unusable ({reason}). Rebuilding it from the run files.",
                    file=sys.stderr,
                )
            self.index = Index(folder, read_only=read_only)
            self._connect()
        self.index.refresh()

    def _connect(self) -> None:
        self._database = sqlite3.connect(":memory:")
        self._engine = sql.create_engine("sqlite://", creator=lambda: self._database, poolclass=StaticPool)

    def _load(self) -> None:
        index = self.index
        with self._engine.connect() as connection:

            def rows(table: sql.Table) -> Iterator[dict[str, Any]]:
                names = table.columns.keys()
                return (dict(zip(names, row, strict=True)) for row in connection.execute(table.select()))

            version = connection.exec_driver_sql("PRAGMA user_version").scalar()
            if version != SCHEMA_VERSION:
                raise ValueError(f"its schema version is {version}, not {SCHEMA_VERSION}")
            if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise ValueError(verdict)
            meta = {row["key"]: json.loads(row["value"]) for row in rows(META)}
            index.facts, index.offsets = Facts(**meta["facts"]), meta["offsets"]
            index.groups = {each["name"]: Group(**each) for each in meta["groups"]}
            index.recipes = {each["key"]: Recipe(**each) for each in meta["recipes"]}
            index.pools = {each["key"]: Pool(**each) for each in meta["pools"]}
            index.workers = {row["id"]: Worker(**row) for row in rows(WORKERS)}
            index.jobs = {row["id"]: Job(**row) for row in rows(JOBS)}
            states = {state.value: state for state in State}
            for row in rows(RUNS):
                row["state"] = states[row["state"]]
                index.runs[row["id"]] = RunRecord(**row)
            for attempt in sorted(map(attempt_from, rows(ATTEMPTS)), key=lambda attempt: attempt.number):
                index.runs[attempt.run].attempts.append(attempt)
        self._stored = self._mark()

    def _mark(self) -> str:
        return json.dumps([self.index.facts.orders, self.index.offsets], sort_keys=True)

    def save(self) -> None:
        """Store what is new. A failure loses nothing, so it is only mentioned."""
        index = self.index
        if index.read_only:
            return
        index.refresh()
        if self._mark() == self._stored:
            return
        meta = {
            "schema_version": SCHEMA_VERSION,
            "facts": plain(index.facts),
            "offsets": index.offsets,
            **{
                name: [plain(each) for each in getattr(index, name).values()]
                for name in ("groups", "recipes", "pools")
            },
        }
        runs = [index.runs[id] for id in index.changed]
        with self._engine.begin() as connection:

            def store(table: sql.Table, rows: Iterable[dict[str, Any]]) -> None:
                remaining = iter(rows)
                while values := list(itertools.islice(remaining, BATCH)):
                    connection.execute(table.insert().prefix_with("OR REPLACE"), values)

            if not self._stored:
                SCHEMA.create_all(connection)
                connection.exec_driver_sql(f"PRAGMA user_version = {SCHEMA_VERSION}")
            store(META, ({"key": key, "value": json.dumps(value)} for key, value in meta.items()))
            store(RUNS, map(plain, runs))
            store(ATTEMPTS, (plain(attempt) for run in runs for attempt in run.attempts))
            store(WORKERS, map(plain, index.workers.values()))
            store(JOBS, map(plain, index.jobs.values()))
        index.changed.clear()
        self._stored = self._mark()
        try:
            with replacing(self.path) as temporary:
                temporary.write_bytes(self._database.serialize())
        except OSError as error:
            print(
                f"The ledger {self.path} could not be saved ({error.strerror}). No result is lost.",
                file=sys.stderr,
            )


def observe(folder: Folder) -> tuple[Index, View]:
    """A campaign as it is now: also someone else's, or one on a full disk."""
    ledger = Ledger(folder, read_only=not os.access(folder.journals, os.W_OK))
    try:
        view = settle(ledger.index)
    except OSError:
        ledger.index.read_only = True
        view = settle(ledger.index)
    ledger.save()
    return ledger.index, view
