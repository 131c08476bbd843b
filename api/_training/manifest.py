"""What a step of `train` says about its own blobs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from blobnet._training.roles import Role
from blobnet.base.errors import Error


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Names are those of the workspace that was saved.

    Attributes:
        fixed: The blobs that still had the value that the init net fixed.
        others: Those that do not tell one net from another, such as what `after_step` made.
        objects: Those that are saved by their state.
        deleted: Those that were there at the start, and are gone.
        inputs: The digest of each that the net reads, and that is not saved since it is as fed.
        stored_as: Those that are stored under other names, with these.
        started_as: The first type and shape of each blob that had since taken another.
        roles: How to know the blobs with made-up names that were there from the start.
        counters: The label of each operator that counts in a blob with a made-up name.
    """

    fixed: list[str]
    others: list[str]
    objects: list[str]
    deleted: list[str]
    inputs: dict[str, str]
    stored_as: dict[str, str]
    started_as: dict[str, str]
    roles: dict[str, Role]
    counters: dict[str, str]

    def as_notes(self) -> dict[str, Any]:
        roles = {name: [*role[:2], *role.clues] for name, role in self.roles.items()}
        return {"train": vars(self) | {"roles": roles}}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any] | None, source: str) -> Self | None:
        if notes is None or "train" not in notes:
            return None
        try:
            found = notes["train"]
            roles = {name: _strings(role) for name, role in found["roles"].items()}
            return cls(
                fixed=_strings(found["fixed"]),
                others=_strings(found["others"]),
                objects=_strings(found["objects"]),
                deleted=_strings(found["deleted"]),
                inputs=_table(found["inputs"]),
                stored_as=_table(found["stored_as"]),
                started_as=_table(found["started_as"]),
                roles={name: Role(role[0], role[1], role[2:]) for name, role in roles.items()},
                counters=_table(found["counters"]),
            )
        except (AttributeError, LookupError, TypeError) as error:
            raise Error(
                f"The newest checkpoint of {source} describes its blobs in a form that this "
                f"blobnet does not know ({error!r}). Resume it with the version that wrote it."
            ) from error


def _strings(items: Any) -> list[str]:
    return [str(item) for item in items]


def _table(entries: Any) -> dict[str, str]:
    return {name: str(value) for name, value in entries.items()}
