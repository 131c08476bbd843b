"""How operators have changed, and whether the passes still suit them. The names are Paddle's.

A change is declared beside its operator:

    shift.changed("Add a rate.", new_argument("rate", "Multiplies the shift.", default=1.0))
"""

from blobnet._paddle.translation import histories as _histories_of_paddles
from blobnet.runtime.passes.registry import PassVersionChecker
from blobnet.runtime.schemas.schema import operators as _operators
from blobnet.runtime.schemas.versions import (
    OpAttrInfo,
    OpBugfixInfo,
    OpCheckpoint,
    OpInputOutputInfo,
    OpUpdateInfo,
    OpUpdateType,
    OpVersion,
    OpVersionDesc,
    bugfix,
    changed_default,
    new_argument,
    new_input,
    new_output,
)

__all__ = [
    "OpAttrInfo",
    "OpBugfixInfo",
    "OpCheckpoint",
    "OpInputOutputInfo",
    "OpUpdateInfo",
    "OpUpdateType",
    "OpVersion",
    "OpVersionDesc",
    "PassVersionChecker",
    "bugfix",
    "changed_default",
    "get_op_version_map",
    "new_argument",
    "new_input",
    "new_output",
]


def get_op_version_map() -> dict[str, OpVersion]:
    """Give the history of each operator that has changed, Paddle's too. Others are at 0."""
    ours = {name: op.version for name, op in _operators.items() if op.version.version_id()}
    return _histories_of_paddles() | ours
