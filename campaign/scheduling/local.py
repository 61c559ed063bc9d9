"""Workers on this machine, for `--local`."""

from __future__ import annotations

import math
import os
import subprocess

from campaign.errors import CampaignError
from campaign.scheduling import decisions, machine, queue
from campaign.state.records import Pool, Role, State
from campaign.state.store import Reader


class LocalWorkers:
    """Keeps a child process on each GPU, or else each core, while there are runs for it."""

    def __init__(self, store: Reader) -> None:
        self.folder, self.campaign = store.folder, store.campaign
        self.cards = list(machine.cards())
        self.children: dict[int, tuple[Pool, subprocess.Popen[bytes]]] = {}  # by slot
        self._crashes = 0  # in a row, with no attempt between them
        self._attempts = -1

    def reap(self) -> bool:
        """Whether a worker has ended."""
        ended = [slot for slot, (_, child) in self.children.items() if child.poll() is not None]
        for slot in ended:
            if self.children.pop(slot)[1].returncode > 0:
                attempts = self.campaign.attempt_count()
                self._crashes = self._crashes + 1 if attempts == self._attempts else 0
                self._attempts = attempts
        if self._crashes > decisions.FRUITLESS_ROUNDS:
            raise CampaignError(f"{decisions.FRUITLESS}. See {self.folder.job_log('local')}")
        return bool(ended)

    def fill(self) -> None:
        running = self.campaign.tally(State.RUNNING)
        for key, waiting in self.campaign.tally(State.PENDING).items():
            pool = self.campaign.pools[key]
            if pool.site:
                continue
            cards = [] if pool.gpus == 0 else self.cards
            slots = self.campaign.facts.workers or len(cards) or machine.cores()
            wanted = math.ceil((waiting + running[key]) / (pool.per_gpu * pool.per_process))
            wanted -= sum(other.key == key for other, _ in self.children.values())
            for slot in [slot for slot in range(slots) if slot not in self.children][: max(0, wanted)]:
                card = {"CUDA_VISIBLE_DEVICES": cards[slot % len(cards)]} if cards else {}
                self.children[slot] = pool, self._spawn(pool, card, max(1, machine.cores() // slots))

    def _spawn(self, pool: Pool, env: dict[str, str], threads: int) -> subprocess.Popen[bytes]:
        self.folder.slurm.mkdir(exist_ok=True)
        command = [*queue.worker_command(self.folder, pool, Role.LOCAL), str(threads), str(os.getpid())]
        with self.folder.job_log("local").open("ab") as log:
            return subprocess.Popen(
                command, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> None:
        for _, child in self.children.values():
            child.terminate()
        for _, child in self.children.values():
            child.wait()
