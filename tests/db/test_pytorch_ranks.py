"""What PyTorch's users do on several ranks, rightly or by mistake."""

import pytest

from support import forks

pytestmark = pytest.mark.slow

pytest.importorskip("torch")
cases = pytest.importorskip("support.torch_cases")

_SCRIPT = """
from support import torch_cases
os.chdir(sys.argv[1])
tell(torch_cases.outcomes(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    with forks.launcher() as launch:
        return [
            own[0]
            for count, names in cases.BY_RANKS.items()
            for own in launch(count, _SCRIPT, tmp_path_factory.mktemp("cases"), *names)
        ]


@pytest.mark.parametrize("name", [name for names in cases.BY_RANKS.values() for name in names])
def test_that(outcomes, name):
    failures = [own[name] for own in outcomes if name in own]
    assert set(failures) == {None}, "\n".join(filter(None, failures))
