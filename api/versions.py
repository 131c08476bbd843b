"""Record and inspect changes to operators, so that saved nets keep their behaviour.

A net stores the version of each operator. An older operator is upgraded when the net is run, and a
newer one is refused. The classes and their methods have the names of Paddle's registry.

Example:
    ```python
    import blobnet
    from blobnet import versions


    @blobnet.operator("Grow")
    def grow(x, *, times: float = 2.0):
        return (x + 1) * times


    grow.changed("Scale as well.", versions.new_argument("times", "The factor.", default=1.0))
    assert versions.get_op_version_map()["Grow"].version_id() == 1
    ```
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
    """Return an `OpVersion` by name for each operator that has changed, including Paddle's.

    Operators that are not listed are at version 0.
    """
    ours = {name: op.version for name, op in _operators.items() if op.version.version_id()}
    return _histories_of_paddles() | ours
