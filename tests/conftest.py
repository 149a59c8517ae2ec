from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from vizinho.i18n.language import set_language
from vizinho.search.brute_force import BRUTE_FORCE_BUDGET

# Otherwise small searches would use brute force until the filters are compiled, and so not test them.
BRUTE_FORCE_BUDGET.remaining_cycles = 0

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def reset_language():
    yield
    set_language(None)


@pytest.fixture
def coarse_regions(monkeypatch):
    """Lower the resolution of the page's decision regions, whose predictions take most of the time to render it."""
    monkeypatch.setattr("vizinho.report.plots.decision_boundary.MAX_RESOLUTION", 80)


@pytest.fixture(scope="session")
def data():
    """The directory of public tables beside the checkout."""
    shared_directory = Path(__file__).parents[2] / "shared"
    # Only a missing directory skips. If it exists, a missing table fails its test.
    if not shared_directory.is_dir():
        pytest.skip("the public tables in ../shared/data are absent")
    return shared_directory / "data"
