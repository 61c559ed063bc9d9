import os
import subprocess
from pathlib import Path

import pytest
from driving import Cluster, Project, SharedProject
from hypothesis import settings

# Tests run side by side, and results on a CPU depend on the number of threads.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("CAMPAIGN_TEST_DATA") or Path(__file__).parents[2] / "shared")


@pytest.fixture(scope="session")
def unavailable():
    """Skip for want of something outside the project. CI has everything, so there it is a failure."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@pytest.fixture(scope="session")
def shared(unavailable):
    """The folder of real data, which is not part of the project."""
    if not (SHARED / "data").is_dir():
        unavailable(f"the real data sets are not in {SHARED}; set CAMPAIGN_TEST_DATA")
    return SHARED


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
def disk(project, unavailable):
    """The project's state folder, on a file system of 4 MB."""
    path = project.path / "runs"
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path]
    if subprocess.run(mount, capture_output=True).returncode:
        unavailable("mounting a small file system needs root")
    yield path
    subprocess.run(["umount", "--lazy", path])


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
def lagging(clusters):
    """An ordinary user's folder on two nodes, where each host caches what it knows of files for 30 s."""
    cluster = clusters(NODES=2, GPUS=2, LAG=30, ACCOUNTING=0)
    yield SharedProject(cluster)
    cluster.reset()


@pytest.fixture
def without_accounting(on):
    return on(GPUS=2, ACCOUNTING=0, MAX_ARRAY=3, MIN_JOB_AGE=2)
