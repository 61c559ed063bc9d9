from chaos import ROUND, break_claims, storm


def test_a_short_storm_does_no_harm(user):
    harm, applied = storm(user, runs=140, seed=0, seconds=0.4, rounds=1)
    assert harm == {"lost": 0, "with two live attempts": 0, "finished and repeated": 0}
    assert applied.keys() == set(ROUND)


def test_the_harness_notices_broken_claims(user):
    break_claims(user)
    harm, _ = storm(user, runs=12, seed=0, rounds=0)
    assert harm["with two live attempts"] or harm["finished and repeated"]
