"""The trial, on a CPU. Repeated calls stand in for CUDA graphs, and a made-up clock for the card's speed."""

import contextlib
import itertools
import os
import signal
import time
from types import SimpleNamespace

import pytest
import torch
from toy_training import stop_after, task, together, trace, trial_run

from campaign import NodeFault, Run
from campaign_jobs.training import accelerate, rehearsal, trial
from campaign_jobs.training.device import Lane
from campaign_jobs.training.trainer import finish

PARAMS = {"max_epochs": 3}
SEEDS = range(1, 5)


def repeat(work):
    """A capture that is quicker to make than a trace, but runs the Python again."""
    output = work()
    return lambda: output.copy_(work()), output


@pytest.fixture
def card(monkeypatch):
    """`card.fault(seeds)` is called at each replay, and what it returns is added to a weight's last bit."""
    card = SimpleNamespace(fault=lambda seeds: None, now=0.0, lanes=0, eager=1.0, capture=repeat)
    card.replayed = lambda seeds: 0.1 / seeds
    card.streams = itertools.cycle(range(32))
    monkeypatch.setattr(accelerate, "_owners", type(accelerate._owners)())
    turn = Lane.turn

    class Replaying(Lane):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.stream = next(card.streams)
            card.lanes += 1  # every try is a fork, so this counts the seeds of one

        def prepare(self, function, changes=()):
            replay = accelerate.replayed(function, changes, self.generators, card.capture)

            def call(batch):
                output = replay(batch)
                if changes and (bits := card.fault(card.lanes)):
                    changes[0].detach().view(torch.int32)[0, 0] += bits
                return output

            return call

    @contextlib.contextmanager
    def timed_turn(lane, *position):
        if "train" in position:
            card.now += card.replayed(card.lanes) if isinstance(lane, Replaying) else card.eager
        with turn(lane, *position):
            yield

    monkeypatch.setattr(Lane, "turn", timed_turn)
    monkeypatch.setattr(rehearsal, "clock", lambda device: 1000 * card.now)
    monkeypatch.setattr(accelerate, "GraphLane", Replaying)
    monkeypatch.setattr(accelerate, "can_replay", lambda device: True)
    return card


def test_no_two_living_runs_replay_graphs_on_one_stream(card):
    def lanes(count):
        return [accelerate.lane(torch.device("cpu"), seed, graphs=True) for seed in range(count)]

    first = lanes(34)
    assert [type(lane) is Lane for lane in first] == [False] * 32 + [True] * 2
    first.append(first)  # only the garbage collector can free them
    del first
    assert Lane not in map(type, lanes(32))


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    return [finish(task(Run(PARAMS, seed, tmp_path_factory.mktemp("eager")))) for seed in SEEDS]


def train(folder, way):
    """All seeds, as a worker would run them."""
    runs = [Run(PARAMS, seed, folder / str(seed), way=way) for seed in SEEDS]
    waves = [runs[first : first + way["seeds"]] for first in range(0, len(runs), way["seeds"])]
    return [result for wave in waves for result in together(*map(task, wave))]


def segfault():
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # or pytest would print a stack
    os.kill(os.getpid(), signal.SIGSEGV)


def throw(error):
    raise error


FAULTS = {
    "crashed (Segmentation fault)": segfault,
    "crashed (RuntimeError: not capturable)": lambda: throw(RuntimeError("not capturable\nat all")),
    "hung": lambda: time.sleep(600),
    "gave other bits": lambda: 1,
    "ran out of memory": lambda: throw(torch.OutOfMemoryError()),
    "was killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def test_a_sound_card_takes_graphs_with_every_seed(tmp_path, card, eager):
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=4))
    assert (way["graphs"], way["seeds"], way["gain"], way["refused"]) == (True, 4, 40, [])
    assert way["summary"] == "CUDA graphs for 4 seeds a process: 40.0× the speed of eager steps for one seed."
    assert train(tmp_path, way) == eager
    assert card.lanes == 4


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_of_the_graphs_ends_on_eager_steps(tmp_path, monkeypatch, card, eager, reason):
    card.fault = lambda seeds: FAULTS[reason]()
    if reason == "hung":
        limits = iter([60, 1, 60])
        fork = trial._in_a_fork
        monkeypatch.setattr(trial, "_in_a_fork", lambda r, w, _, *a, **k: fork(r, w, next(limits), *a, **k))
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=4))
    assert (way["graphs"], way["seeds"]) == (False, 4)
    assert f"Refused CUDA graphs for one seed: it {reason}" in way["summary"]
    assert train(tmp_path, way) == eager


@pytest.mark.parametrize(
    ("reason", "seeds"),
    [("gave other bits", 1), ("crashed (Segmentation fault)", 1), ("ran out of memory", 2)],
)
def test_a_fault_in_company_ends_on_fewer_seeds(tmp_path, card, eager, reason, seeds):
    card.fault = lambda seeds: seeds > 2 and FAULTS[reason]()
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=4))
    assert (way["graphs"], way["seeds"]) == (True, seeds)
    assert way["refused"] == [f"CUDA graphs for 4 seeds a process: it {reason}"]
    card.fault = lambda seeds: None
    assert train(tmp_path, way) == eager


@pytest.mark.parametrize(
    ("function", "refused"),
    [("task", []), ("with_a_schedule", ["CUDA graphs for one seed: it gave other bits"])],
)
def test_a_late_change_that_a_replay_would_miss_is_found(tmp_path, card, function, refused):
    card.capture = trace
    trace(lambda: torch.ones(1))  # so that its slow imports precede the forks
    run = trial_run(tmp_path, {"max_epochs": 50}, most_seeds=1, function=f"toy_training:{function}")
    assert trial.trial(run)["refused"] == refused


def test_a_slower_way_is_not_taken(tmp_path, card):
    card.replayed = lambda seeds: 0.1 * seeds
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=2))
    assert (way["graphs"], way["seeds"]) == (True, 1)
    assert way["refused"] == ["CUDA graphs for 2 seeds a process: it was slower"]


def test_a_forced_number_of_seeds_never_gets_graphs_that_failed_with_it(tmp_path, card):
    card.fault = lambda seeds: seeds > 1
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=2, forced=True))
    assert (way["graphs"], way["seeds"]) == (False, 2)


@pytest.mark.parametrize("asked", [True, False])
def test_the_parameter_forces_a_way(tmp_path, card, asked):
    card.replayed = lambda seeds: 5.0 if asked else 0.1
    params = PARAMS | {"cuda_graphs": asked}
    assert trial.trial(trial_run(tmp_path, params, most_seeds=1))["graphs"] == asked
    next(task(Run(params, 1, tmp_path / "run", way={"graphs": not asked})))
    assert card.lanes == asked


def test_a_run_resumes_in_another_way(tmp_path, card, eager):
    assert finish(task(Run(PARAMS, 1, tmp_path, way={"graphs": True}, should_stop=stop_after(11)))) is None
    assert finish(task(Run(PARAMS | {"cuda_graphs": False}, 1, tmp_path))) == eager[0]


def test_the_answer_is_cached_by_card_code_and_shape(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(trial, "_decide", lambda run, *_: asked.append(run) or {"seeds": len(asked)})

    def answer(params, alike=(), **facts):
        return trial.trial(trial_run(tmp_path, params, **facts), alike)["seeds"]

    assert answer({"lr": 1}) == answer({"lr": 2}) == answer({"target": "rain"}, ["target"]) == 1
    assert [answer({"batch_size": 3}), answer({}, fingerprint="L40S"), answer({}, most_seeds=9)] == [2, 3, 4]
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    assert answer({}) == 5


def test_on_a_cpu_seeds_share_a_process_unless_they_disturb_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "clock", lambda device: 0.0)
    monkeypatch.setattr(trial, "TIE", 1e6)  # real times are noise here
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=3))
    assert (way["graphs"], way["seeds"], way["refused"]) == (False, 3, [])
    way = trial.trial(trial_run(tmp_path, PARAMS, most_seeds=3, function="toy_training:with_a_global"))
    assert (way["seeds"], way["refused"]) == (1, ["eager steps for 3 seeds a process: it gave other bits"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_dead_card_is_the_nodes_fault_and_no_answer(tmp_path):
    with pytest.raises(NodeFault, match="no working GPU"):
        trial.trial(trial_run(tmp_path, {"device": "auto"}, gpus=1))
    assert not list(tmp_path.glob("cache/*/way.json"))


def test_a_task_that_trains_nothing_is_not_cached_for_others(tmp_path):
    assert trial.trial(trial_run(tmp_path, {}, function="builtins:id"))["summary"] == "No network is trained."
    assert not list(tmp_path.glob("cache/*/way.json"))


def test_a_stop_ends_the_trial_and_its_fork(tmp_path):
    run = trial_run(
        tmp_path, {}, function="toy_training:asleep", should_stop=lambda: (tmp_path / "cache/pid").exists()
    )
    with pytest.raises(InterruptedError):
        trial.trial(run)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "cache/pid").read_text()), 0)
