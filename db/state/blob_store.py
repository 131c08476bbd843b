"""How storage sees a workspace: as named values that it can take and put back."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard, runtime_checkable


@runtime_checkable
class BlobStore(Protocol):
    def snapshot(self) -> Mapping[str, object]:
        """Give every blob that has a value, without copying. Valid until the store next changes."""

    def restore(self, blobs: Mapping[str, object]) -> None:
        """Take over these values, which the caller gives up, and keep the other blobs."""

    def random_state(self) -> dict[str, Any]:
        """Give the position of each random stream, as JSON data."""

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        """Put the streams back where `random_state` found them; on bad data, change nothing."""


def is_store(value: object) -> TypeGuard[BlobStore]:
    """A mapping whose keys serve as attributes is not asked for any, since that may add them."""
    is_data = isinstance(value, Mapping) and not hasattr(type(value), "snapshot")
    return not is_data and isinstance(value, BlobStore)
