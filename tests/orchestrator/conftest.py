import pytest
from driving import Cluster, Project


@pytest.fixture(scope="session")
def clusters(unavailable):
    """A running cluster with the given settings, shared by the tests of this process."""
    running = {}

    def get(**settings):
        key = repr(settings)
        if key not in running:
            cluster = Cluster(**settings)
            if problem := cluster.up():
                cluster.down()
                unavailable(f"a private Slurm cannot start here (it needs root on Debian): {problem}")
            running[key] = cluster
        return running[key]

    yield get
    for cluster in running.values():
        cluster.down()


@pytest.fixture
def project(tmp_path):
    """A user's folder, on a machine where Slurm does not answer."""
    return Project(tmp_path)


@pytest.fixture
def on(tmp_path, clusters):
    """A user's folder on a cluster with the given settings, which is left idle afterwards."""
    used = []

    def get(**settings):
        used.append(clusters(**settings))
        return Project(tmp_path, used[-1])

    yield get
    for cluster in used:
        cluster.reset()
        cluster.cap(-1)


@pytest.fixture
def user(on):
    return on(GPUS=2)


@pytest.fixture
def without_accounting(on):
    return on(GPUS=2, ACCOUNTING=0, MAX_ARRAY=3, MIN_JOB_AGE=2)
