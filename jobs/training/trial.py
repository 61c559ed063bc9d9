"""Find the fastest way to train that gives the bits of an eager run, by trying each way where it will run.

Every try is a process of its own, so that a crash or a hang only rules that way out. This module does not
import torch: a cached answer costs a worker almost nothing.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import json
import math
import multiprocessing
import signal
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from campaign import NodeFault, Trial, replacing
from campaign_jobs.cache import cached
from campaign_jobs.training.ways import Measured, NothingToTrain, Refused, TooLittleMemory, Way

RATES = ("lr", "lr_milestones", "lr_factor")  # they change numbers, and no kernel
MOST_STREAMS = 31  # torch hands out 32 streams in a circle, and may take one itself
LEAST_LIMIT, MOST_LIMIT = 60.0, 600.0  # seconds for one try; the worker gives a whole trial 1,800
PATIENCE = 2.0  # a try may take this many times what its seeds would take one after another
TIE = 1.1  # ways within this factor of the fastest count as equal, and the one with most seeds wins

Answer = dict[str, Any]


def trial(run: Trial, alike: Collection[str] = ()) -> Answer:
    """The trial of any task that uses the trainer. Runs that differ only in `alike` share one answer."""
    shape = {name: value for name, value in run.params.items() if name not in (*RATES, *alike)}
    versions = [run.function, run.fingerprint, importlib.metadata.version("torch")]

    def build(folder: Path) -> None:
        began = time.monotonic()
        importlib.import_module("campaign_jobs.training.rehearsal")  # once, for all the forks
        answer = _decide(run, time.monotonic() - began)
        with replacing(folder / "way.json") as temporary:
            temporary.write_text(json.dumps(answer | {"seconds": round(time.monotonic() - began, 1)}))

    try:
        answer: Answer = cached(
            run.cache,
            "trial",
            inputs=[versions, shape, run.most_seeds, run.forced],
            code=__name__,
            build=build,
            load=lambda folder: json.loads((folder / "way.json").read_text()),
            check=lambda: _check_stop(run),
        )
    except NothingToTrain:
        return {"seeds": 1, "graphs": False, "summary": "No network is trained."}
    return answer


def _check_stop(run: Trial) -> None:
    if run.stopping:
        raise InterruptedError("The trial was asked to stop.")


@dataclass
class _Tries:
    """The ways tried so far. A way passes if it trains to the same bits as the `reference`."""

    run: Trial
    reference: Measured
    passed: dict[Way, Measured]
    refused: dict[Way, Refused]

    def passes(self, way: Way) -> bool:
        expected = self.reference.digests
        limit = min(
            LEAST_LIMIT + PATIENCE * way.seeds * self.reference.wall_seconds / len(expected), MOST_LIMIT
        )
        try:
            measured = _in_a_fork(self.run, way, limit)
            if any(digest != expected[n % len(expected)] for n, digest in enumerate(measured.digests)):
                raise Refused("it gave other bits")
        except Refused as reason:
            self.refused[way] = reason
            return False
        self.passed[way] = measured
        return True

    def share(self, graphs: bool) -> bool:
        """Try as many seeds as may share a process, and half as many each time that memory runs out."""
        seeds = self.run.most_seeds if self.run.forced else min(self.run.most_seeds, MOST_STREAMS)
        while seeds > 1:
            if self.passes(way := Way(graphs, seeds)):
                return True
            if self.run.forced or not isinstance(self.refused[way], TooLittleMemory):
                break
            seeds = math.ceil(seeds / 2)
        return False


def _decide(run: Trial, import_seconds: float) -> Answer:
    asked = run.params.get("cuda_graphs")
    reference = _in_a_fork(run, Way(bool(asked), 1), MOST_LIMIT, reference=True)
    plain = Way(bool(asked) and reference.on_card, 1)
    tries = _Tries(run, reference, {plain: reference}, {})
    graphs = reference.on_card and asked is None and tries.passes(Way(True, 1))
    if not (graphs and tries.share(graphs=True)):
        tries.share(plain.graphs)

    # A short run may not earn back a capture, and gains most by sharing the start of a process.
    costs = {
        way: (import_seconds + measured.start_seconds) / way.seeds + measured.steps * measured.step_seconds
        for way, measured in tries.passed.items()
        if way.seeds == run.most_seeds or not run.forced
    }
    best = min(costs.values(), default=0)
    near = [way for way, cost in costs.items() if cost <= TIE * best]
    chosen = max(near, key=lambda way: (way.seeds, -costs[way]), default=plain)
    slower = {way: Refused("it was slower") for way in costs if way > chosen}
    refused = [f"{way}: {reason}" for way, reason in (tries.refused | slower).items()]
    gains = {way: reference.step_seconds / measured.step_seconds for way, measured in tries.passed.items()}

    summary = str(chosen)
    if chosen != plain:
        summary += f": {gains[chosen]:.1f}× the speed of {plain}"
    if chosen.seeds > 1 and gains[chosen] < TIE:
        summary += ", with one start-up for all"
    summary = ". Refused ".join([summary[0].upper() + summary[1:], *refused])
    return {
        "seeds": chosen.seeds,
        "graphs": chosen.graphs,
        "gain": round(gains[chosen], 2),
        "refused": refused,
        "step_seconds": {str(way): measured.step_seconds for way, measured in tries.passed.items()},
        "summary": f"{summary}.",
    }


def _in_a_fork(run: Trial, way: Way, limit: float, reference: bool = False) -> Measured:
    """Rehearse in a process of its own. This one never touches the card, or its forks could not."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(run, way, reference, sender))
    began = time.monotonic()
    child.start()
    sender.close()
    try:
        while not receiver.poll(0.2):
            _check_stop(run)
            if time.monotonic() - began > limit:
                raise Refused(f"it hung, and was ended after {limit:.0f} s")
        result = receiver.recv()
    except EOFError:
        child.join(LEAST_LIMIT)
        _check_stop(run)  # the signal that stops a job reaches the fork too
        code = child.exitcode or 0
        if code == -signal.SIGKILL:
            raise TooLittleMemory("it was killed, as happens when the host's memory runs out") from None
        raise Refused(
            f"it crashed ({signal.strsignal(-code) if code < 0 else f'exit code {code}'})"
        ) from None
    finally:
        child.kill()
        child.join(LEAST_LIMIT)  # a process that is stuck in the driver may outlast even that
        receiver.close()
    if isinstance(result, Measured):
        return replace(result, wall_seconds=time.monotonic() - began)
    raise result


def _child(run: Trial, way: Way, reference: bool, sender: Connection) -> None:
    from campaign_jobs.training.rehearsal import refusal, rehearse

    try:
        sender.send(rehearse(run, way, reference))
    except (Refused, NothingToTrain, NodeFault) as error:
        sender.send(error)
    except Exception as error:  # whatever a way raises rules it out
        sender.send(refusal(error))
