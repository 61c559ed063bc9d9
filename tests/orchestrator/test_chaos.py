"""Short forms of `make chaos`."""

import pytest
from chaos import ROUND, SETTINGS, break_claims, flat, staged, storm
from driving import SharedProject


@pytest.mark.long
def test_a_short_storm_does_no_harm(clusters):
    project = SharedProject(clusters(**SETTINGS))
    harm, applied = storm(project, flat(project, 120, seconds=4, long=30), 0, sorted(set(ROUND)), 1, pause=1)
    assert set(harm.values()) == {0}, harm
    assert applied.keys() == set(ROUND)


@pytest.mark.long
def test_stages_keep_their_order_in_a_storm_on_slurm_24(clusters):
    project = SharedProject(clusters(**SETTINGS, SLURM=24))
    kinds = ["kill_run", "kill_worker", "two_submits", "requeue", "crash_node", "fill_card"]
    harm, applied = storm(project, staged(project, trials=16, seeds=3, seconds=3), 0, kinds, 1, pause=3)
    assert set(harm.values()) == {0}, harm
    assert applied.keys() == set(kinds)


def test_the_harness_notices_broken_claims(user):
    break_claims(user)
    harm, _ = storm(user, flat(user, 4, seconds=1), seed=0, rounds=0)
    assert harm["live twice"] or harm["repeated"]
