import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["minidb", "lmdb", "leveldb"])
def db_type(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def heeding_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and tests of Ctrl-C would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
