import os
from pathlib import Path

import pytest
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
