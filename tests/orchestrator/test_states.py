"""Properties of the run state machine, and of folding a campaign's files."""

import dataclasses
import typing
from dataclasses import astuple

import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st

from campaign.scheduling import planning
from campaign.scheduling.reconcile import View
from campaign.state import ledger, rules
from campaign.state.folder import Folder
from campaign.state.ledger import Ledger
from campaign.state.orders import Order, Plan
from campaign.state.records import (
    Attempt,
    Cause,
    Group,
    Job,
    Outcome,
    Pool,
    Recipe,
    RunRecord,
    State,
    Worker,
    field_types,
)
from campaign.state.store import Reader, Writer
from campaign.terminal import screen
from campaign.worker import faults
from campaign.worker.faults import Blame

CARD_FULL = "RuntimeError: CUDA out of memory"
POOL = Pool("p", None, {}, [], {}, 1, 1, "python", "runtime")
ENDS = st.sampled_from(
    [
        (Outcome.SUCCEEDED, None),
        (Outcome.FAILED, Cause.ERROR),
        (Outcome.FAILED, Cause.OUT_OF_MEMORY),
        (Outcome.FINAL, Cause.DIVERGED),
        (Outcome.INTERRUPTED, Cause.PREEMPTED),
        (Outcome.INTERRUPTED, Cause.LOST),
        (Outcome.CANCELLED, None),
    ]
)


def planned(folder, runs=None, groups=None, retries=2, interruptions=3):
    runs, groups = runs or [RunRecord("r", "g", 0, {})], groups or {"g": Group("g", "", {})}
    store = Writer(folder) if folder.path.exists() else Reader(folder)
    recipe = Recipe("", "m:f", None, "/", "code", "p", retries, interruptions, None, "TERM", [], None)
    wish = planning.Wish(Plan(groups, runs), {run.id for run in runs}, lambda run: recipe)
    order = planning.submit(store.campaign, wish, set()).order
    order.pools = [POOL]
    assert store.order(order)
    return store


@pytest.fixture(scope="module")
def nowhere(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("states") / "full")


def live(store, ends):
    """Execute the run while it is pending. Returns the events."""
    run, events = store.campaign.runs["r"], []
    for outcome, cause in ends:
        if run.state is not State.PENDING:
            break
        started = Attempt("r", len(run.attempts) + 1, "w", run.recipe, round=run.round)
        store.record(started)
        assert run.state is State.RUNNING
        events += [started, dataclasses.replace(started, ended=1.0, outcome=outcome, cause=cause)]
        store.record(events[-1])
    return events


@given(st.lists(ENDS, min_size=12, max_size=12), st.integers(0, 3), st.integers(0, 5))
def test_every_run_ends_within_its_bounds_and_not_before(nowhere, ends, retries, interruptions):
    store = planned(nowhere, retries=retries, interruptions=interruptions)
    live(store, ends)
    run = store.campaign.runs["r"]
    outcomes = [attempt.outcome for attempt in run.attempts]
    assert run.state in (State.SUCCEEDED, State.FAILED, State.CANCELLED)
    assert (
        outcomes[:-1].count(Outcome.FAILED) <= retries
        and outcomes[:-1].count(Outcome.INTERRUPTED) <= interruptions
    )
    assert set(outcomes[:-1]) <= {Outcome.FAILED, Outcome.INTERRUPTED}
    assert (run.state is State.SUCCEEDED) == (outcomes[-1] is Outcome.SUCCEEDED)
    if outcomes[-1] is Outcome.INTERRUPTED:
        assert outcomes.count(Outcome.INTERRUPTED) == interruptions + 1
    if run.attempts[-1].cause is Cause.ERROR:
        assert outcomes.count(Outcome.FAILED) == retries + 1


@given(st.lists(ENDS, max_size=8), st.randoms())
def test_events_give_the_same_state_in_any_order_and_however_often(nowhere, ends, generator):
    store, other = planned(nowhere), planned(nowhere)
    events = live(store, ends)
    # Someone who finds a worker dead knows less than its own account, which must win.
    guesses = [
        dataclasses.replace(each, ended=0.5, outcome=Outcome.INTERRUPTED, cause=Cause.LOST)
        for each in events
        if each.outcome and each.cause is not Cause.LOST
    ]
    shuffled = events * 2 + guesses
    generator.shuffle(shuffled)
    other.record(*shuffled)
    assert other.campaign.runs == store.campaign.runs


@given(st.lists(ENDS, max_size=8))
def test_cancel_spares_results_and_retry_restores_the_budget(nowhere, ends):
    store = planned(nowhere)
    live(store, ends)
    run, before = store.campaign.runs["r"], store.campaign.runs["r"].state
    store.order(Order(cancel=["r"], reason="cancelled"))
    assert run.state is (before if before in (State.SUCCEEDED, State.FAILED) else State.CANCELLED)
    if before is not State.SUCCEEDED:
        store.order(planning.start(store.campaign, [run], lambda run: store.campaign.recipes[run.recipe]))
        assert len(live(store, [(Outcome.FAILED, Cause.ERROR)] * 9)) == 2 * 3


@given(st.lists(ENDS, max_size=8), st.lists(ENDS, max_size=8))
def test_after_a_redo_a_run_lives_as_if_it_were_new(nowhere, before, after):
    store, new = planned(nowhere), planned(nowhere)
    live(store, before)
    run = store.campaign.runs["r"]
    order = planning.start(store.campaign, [run], lambda run: store.campaign.recipes[run.recipe])
    store.order(dataclasses.replace(order, redo=["r"]))
    assert len(live(store, after)) == len(live(new, after))
    assert run.state is new.campaign.runs["r"].state


def test_a_late_result_of_a_superseded_attempt_does_not_count(nowhere):
    store = planned(nowhere)
    first, _ = live(store, [(Outcome.INTERRUPTED, Cause.LOST)])
    store.record(Attempt("r", 2, "other"), dataclasses.replace(first, ended=9.0, outcome=Outcome.SUCCEEDED))
    assert store.campaign.runs["r"].state is State.RUNNING


@given(st.lists(ENDS, max_size=6))
def test_the_ledger_holds_what_the_files_say(tmp_path_factory, ends):
    folder = Folder(tmp_path_factory.mktemp("ledger"))
    folder.make()
    store = planned(folder)
    for end in ends:
        live(store, [end])
        Ledger(Reader(folder)).save()
    stored = Ledger(Reader(folder)).store
    assert stored.campaign == store.campaign


def any_of(record, **fixed):
    """A record with any value in every field, as JSON and SQLite can hold it."""
    text, number = st.text('aé{}"1 ', max_size=3), st.floats(-1e9, 1e9)
    value = st.one_of(st.none(), st.booleans(), st.integers(), number, text, st.lists(number, max_size=2))
    plain = {str: text, int: st.integers(0, 2**62), float: number, bool: st.booleans()}
    plain |= {dict: st.dictionaries(text, value, max_size=2), list: st.lists(value, max_size=2)}
    fields = {}
    for name, kind in field_types(record).items():
        fields[name] = plain[kind] if kind in plain else st.sampled_from(kind)
        if type(None) in typing.get_args(typing.get_type_hints(record)[name]):
            fields[name] |= st.none()
    return st.builds(record, **fields | {name: st.just(each) for name, each in fixed.items()})


@given(any_of(RunRecord, attempts=[]), any_of(Attempt), any_of(Worker), any_of(Job))
def test_each_table_gives_back_any_record_with_its_types(run, attempt, worker, job):
    with sqlalchemy.create_engine("sqlite://").begin() as connection:
        ledger.SCHEMA.create_all(connection)
        tables = ledger.RUNS, ledger.ATTEMPTS, ledger.WORKERS, ledger.JOBS
        for table, record in zip(tables, (run, attempt, worker, job), strict=True):
            table.write(connection, [record])
            [back] = table.read(connection)
            assert back == record and list(map(type, astuple(back))) == list(map(type, astuple(record)))


@pytest.mark.parametrize(
    ("params", "group", "alike"),
    [({"x": 1}, "g", True), ({"x": True}, "g", False), ({"x": 2}, "g", False), ({"x": 1}, "h", False)],
)
def test_the_seeds_of_a_cell_have_its_group_and_values(params, group, alike):
    assert RunRecord("a", "g", 1, {"x": 1}).is_seed_of(RunRecord("b", group, 2, params)) is alike


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("bad object at 0x7f3a2c", "bad object at 0x55d0ee", True),
        ("no runs/3fa2c1d09e7b/best.pt", "no runs/bb01f7e2a4c9/best.pt", True),
        ("loss is 1.5 at step 20", "loss is 12 at step 3", True),
        ("KeyError: 'lr'", "KeyError: 'wd'", False),
    ],
)
def test_two_sightings_of_an_error_have_one_signature(one, other, alike):
    assert (rules.signature(one) == rules.signature(other)) is alike


def test_fields_that_a_later_release_adds_do_not_stop_a_worker(tmp_path):
    folder = Folder(tmp_path)
    folder.make()
    live(planned(folder), [(Outcome.SUCCEEDED, None)])
    for path in (folder.order(1), *folder.journals.iterdir()):
        path.write_text(path.read_text().replace('"code": ', '"novel": 1, "code": '))
    reader = Reader(folder)
    reader.refresh()
    assert reader.campaign.runs["r"].state is State.SUCCEEDED


def test_a_journal_read_in_pieces_gives_the_same_state(tmp_path, monkeypatch):
    folder = Folder(tmp_path)
    folder.make()
    writer = planned(folder)
    live(writer, [(Outcome.FAILED, Cause.ERROR), (Outcome.SUCCEEDED, None)])
    for size in (1, 100, 700):
        monkeypatch.setattr("campaign.files.BLOCK", size)
        reader = Reader(folder)
        reader.refresh()
        assert reader.campaign.runs == writer.campaign.runs


def test_an_attempt_seen_before_its_order_is_not_lost(tmp_path):
    folder = Folder(tmp_path)
    folder.make()
    live(planned(folder), [(Outcome.SUCCEEDED, None)])
    folder.order(1).rename(tmp_path / "lagging")
    reader = Reader(folder)
    reader.refresh()
    (tmp_path / "lagging").rename(folder.order(1))
    reader.refresh()
    assert reader.campaign.runs["r"].state is State.SUCCEEDED


@given(st.randoms())
def test_190_runs_fit_one_screen_whatever_their_states(nowhere, generator):
    models, targets = (
        ["mtgode", "stgode", "agcrn", "clcrn"],
        ["temperature", "pressure", "humidity", "wind_speed"],
    )
    groups = {
        "regression": Group("regression", "", {"model": models, "target": targets}),
        "detection": Group("detection", "", {"model": models[:3]}),
    }
    cells = [("regression", {"model": m, "target": t}) for m in models for t in targets] + [
        ("detection", {"model": m}) for m in models[:3]
    ]
    runs = [
        RunRecord(f"{seed}{n:010}", group, seed, params)
        for seed in range(42, 52)
        for n, (group, params) in enumerate(cells)
    ]
    store = planned(nowhere, runs, groups, retries=0)
    for run in generator.sample(runs, generator.randrange(190)):
        outcome = generator.choice([None, Outcome.SUCCEEDED, Outcome.FAILED])
        cause = Cause.ERROR if outcome is Outcome.FAILED else None
        store.record(
            Attempt(
                run.id,
                1,
                "w",
                ended=outcome and 60.0,
                outcome=outcome,
                cause=cause,
                detail=generator.choice("abcde") * 200,
            )
        )
    lines = screen.overview(store, View(), (80, 24)).plain.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80 and all(line.isascii() for line in lines)
    assert lines[-1].startswith("Next: campaign ") and any("clcrn wind_speed" in line for line in lines)


@pytest.mark.parametrize(
    ("history", "error", "waited", "expected"),
    [
        # Each word is an attempt, in the order of time: its worker, its cell and seed, and + if it worked.
        ("Aa1 Aa2 Aa3", "RuntimeError: boom", False, Blame.RUN),  # nothing has ever worked
        ("Aa1+ Aa2 Aa3 Aa4", "RuntimeError: boom", False, Blame.UNKNOWN),
        ("Aa1+ Aa2 Aa3 Aa4", "RuntimeError: boom", True, Blame.RUN),
        ("Aa1+ Ab1 Ab2 Ab3", "KeyError: 'width'", False, Blame.RUN),
        ("Ab1 Aa1+ Ab2 Ab3 Ab4", "RuntimeError: boom", False, Blame.RUN),  # one broken model
        ("Ba1+ Aa2 Aa3 Aa4", "RuntimeError: boom", False, Blame.UNKNOWN),
        ("Aa2 Ba1+ Aa3 Aa4", "RuntimeError: boom", False, Blame.PLACE),
        ("Aa1", CARD_FULL, False, Blame.RUN),  # there is no other card to try
        ("Aa1 Aa2 Aa3", CARD_FULL, False, Blame.UNKNOWN),
        ("Ba1+ Aa2", CARD_FULL, False, Blame.UNKNOWN),
        ("Ba1+ Aa2 Aa3 Aa4", CARD_FULL, False, Blame.PLACE),
        ("Ba1+ Ab1 Ab1 Ab1", CARD_FULL, True, Blame.PLACE),  # nothing has worked on this card
        ("Ba1+ Bb1 Ab1 Ab1", CARD_FULL, True, Blame.RUN),  # too large for any card
        ("Ba1+ Ab1 Aa2+ Ab1", CARD_FULL, False, Blame.RUN),  # others fit on this card
        ("Aa1", "OSError: [Errno 116] Stale file handle", False, Blame.UNKNOWN),
    ],
)
def test_a_failure_is_laid_on_its_run_only_with_evidence(tmp_path, history, error, waited, expected):
    runs = [RunRecord(f"{cell}{seed}", "g", seed, {"x": cell}) for cell in "ab" for seed in range(1, 5)]
    store, streak = planned(Folder(tmp_path / "none"), runs), []
    for moment, word in enumerate(history.split(), 1):
        run, worked = store.campaign.runs[word[1:3]], word.endswith("+")
        attempt = Attempt(run.id, len(run.attempts) + 1, word[0], started=moment, ended=moment + 0.5)
        failed = dataclasses.replace(attempt, outcome=Outcome.FAILED, cause=Cause.ERROR, detail=error)
        ended = dataclasses.replace(attempt, outcome=Outcome.SUCCEEDED) if worked else failed
        store.record(Worker(word[0], "p"), ended)
        if word[0] == "A":
            streak = [] if worked else [*streak, ended]
    assert faults.blame(store.campaign, streak, waited, now=99) is expected
