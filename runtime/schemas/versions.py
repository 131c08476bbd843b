"""How each operator has changed, so that a saved net outlives the code that wrote it.

The names, and the methods that read them, are those of Paddle's registry.
"""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from blobnet.base.errors import Error
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.arguments import make_argument, stored_value


class OpUpdateType(enum.IntEnum):
    """The kind of an update to an operator.

    Attributes:
        kInvalid: Not used. It is here because Paddle has it.
        kModifyAttr: An argument's default changed.
        kNewAttr: An argument was added.
        kNewInput: An input was added.
        kNewOutput: An output was added.
        kBugfixWithBehaviorChanged: A fix changed the results.
    """

    kInvalid = 0
    kModifyAttr = 1
    kNewAttr = 2
    kNewInput = 3
    kNewOutput = 4
    kBugfixWithBehaviorChanged = 5


class OpUpdateInfo:
    """The base class for the details of an update, as `Update.info` returns them."""

    def __init__(self, remark: str) -> None:
        self._remark = remark

    def remark(self) -> str:
        """Return the description of the update."""
        return self._remark


class OpBugfixInfo(OpUpdateInfo):
    """The details of a fix that changed an operator's results."""


class _NamedInfo(OpUpdateInfo):
    def __init__(self, name: str, remark: str) -> None:
        super().__init__(remark)
        self._name = name

    def name(self) -> str:
        """Return the name of the argument, input or output."""
        return self._name


class OpInputOutputInfo(_NamedInfo):
    """The details of a new input or output."""


class OpAttrInfo(_NamedInfo):
    """The details of a new argument, or of one whose default changed."""

    def __init__(self, name: str, remark: str, default_value: Any) -> None:
        super().__init__(name, remark)
        self._default_value = default_value

    def default_value(self) -> Any:
        """Return the value that operators saved before the change get if they lack the argument."""
        return self._default_value


@dataclasses.dataclass(frozen=True)
class Update:
    """One item of a change to an operator, made by `versions.new_argument` and its siblings."""

    _type: OpUpdateType
    _info: OpUpdateInfo

    def type(self) -> OpUpdateType:
        """Return the kind of update, as an `OpUpdateType`."""
        return self._type

    def info(self) -> OpUpdateInfo:
        """Return the details, as the subclass of `OpUpdateInfo` for this kind of update."""
        return self._info


def new_argument(name: str, remark: str, default: Any) -> Update:
    """Return an update for `Operator.changed` that records a new argument.

    Args:
        name: The argument's name.
        remark: A description of it.
        default: The value that older operators get, which must preserve their behaviour.
    """
    return Update(OpUpdateType.kNewAttr, OpAttrInfo(name, remark, default))


def changed_default(name: str, remark: str, old_default: Any) -> Update:
    """Return an update for `Operator.changed` that records a new default for an argument.

    Args:
        name: The argument's name.
        remark: A description of the change.
        old_default: The previous default, which older operators get if they left the argument out.
    """
    return Update(OpUpdateType.kModifyAttr, OpAttrInfo(name, remark, old_default))


def new_input(name: str, remark: str) -> Update:
    """Return an update that records the new input `name`, described by `remark`.

    Older operators keep the inputs that they have, so the new one must be optional.
    """
    return Update(OpUpdateType.kNewInput, OpInputOutputInfo(name, remark))


def new_output(name: str, remark: str) -> Update:
    """Return an update that records the new output `name`, described by `remark`.

    Older operators keep the outputs that they have, so the new one must be optional.
    """
    return Update(OpUpdateType.kNewOutput, OpInputOutputInfo(name, remark))


def bugfix(remark: str) -> Update:
    """Return an update that records a fix that changed results, described by `remark`.

    Older operators are refused, unless `Operator.changed` is also given an `upgrade`.
    """
    return Update(OpUpdateType.kBugfixWithBehaviorChanged, OpBugfixInfo(remark))


# Gets an older operator's arguments by name, and gives the arguments with which the next version
# behaves the same, or None if there are none.
Upgrade: TypeAlias = Callable[[dict[str, Any]], dict[str, Any] | None]


@dataclasses.dataclass(frozen=True)
class OpVersionDesc:
    """The updates that make up one change to an operator."""

    _updates: tuple[Update, ...]

    def infos(self) -> list[Update]:
        """Return the updates, as a list of `Update`s."""
        return list(self._updates)


@dataclasses.dataclass(frozen=True)
class OpCheckpoint:
    """One change to an operator, from one version to the next. It is unrelated to saved state."""

    _note: str
    _updates: tuple[Update, ...]
    _upgrade: Upgrade | None

    def note(self) -> str:
        """Return the summary of the change."""
        return self._note

    def version_desc(self) -> OpVersionDesc:
        """Return the change's updates, as an `OpVersionDesc`."""
        return OpVersionDesc(self._updates)

    def _apply(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        infos = [update.info() for update in self._updates]
        defaults = {i.name(): i.default_value() for i in infos if isinstance(i, OpAttrInfo)}
        if self._upgrade is not None:
            return self._upgrade(defaults | arguments)
        changes_results = any(isinstance(info, OpBugfixInfo) for info in infos)
        return None if changes_results else defaults | arguments


class OpVersion:
    """One operator's history of changes."""

    def __init__(self) -> None:
        self._checkpoints: list[OpCheckpoint] = []

    def version_id(self) -> int:
        """Return the current version, which is the number of recorded changes."""
        return len(self._checkpoints)

    def checkpoints(self) -> list[OpCheckpoint]:
        """Return the changes as a list of `OpCheckpoint`s, oldest first."""
        return list(self._checkpoints)


def record_change(
    history: OpVersion, note: str, updates: Sequence[Update], upgrade: Upgrade | None
) -> None:
    if not updates:
        raise Error(f"The change {note!r} lists no update. Say what changed.")
    history._checkpoints.append(OpCheckpoint(note, tuple(updates), upgrade))


def upgraded(op: OperatorDef, history: OpVersion) -> OperatorDef:
    """Give an operator of today's version that behaves as `op` did in its own."""
    if op.op_version == history.version_id():
        return op
    stored = {argument.name: stored_value(argument) for argument in op.arg}
    arguments = upgraded_arguments(stored, op.op_version, history)
    copy = OperatorDef()
    copy.CopyFrom(op)
    copy.op_version = history.version_id()
    del copy.arg[:]
    copy.arg.extend(make_argument(k, v) for k, v in arguments.items() if v is not None)
    return copy


def upgraded_arguments(
    arguments: dict[str, Any], saved_at: int, history: OpVersion
) -> dict[str, Any]:
    """Give the arguments with which today's version behaves as version `saved_at` did."""
    current = history.version_id()
    if not 0 <= saved_at <= current:
        raise Error(
            f"it was saved at version {saved_at}, and this program has version {current}. "
            "Update blobnet, or the code that declares the operator"
        )
    for version, checkpoint in enumerate(history._checkpoints[saved_at:], saved_at + 1):
        changed = checkpoint._apply(arguments)
        if changed is None:
            raise Error(
                f"it was saved at version {saved_at}, and its old behaviour cannot be "
                f"kept past version {version} ({checkpoint.note()}). To accept the new "
                f"behaviour, build the net again or set its op_version to {current}"
            )
        arguments = changed
    return arguments
