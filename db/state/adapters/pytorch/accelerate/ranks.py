"""Which rank a saved value belongs to. It says so itself, since rank 0 may have saved alone."""

import sys
from collections.abc import Mapping
from typing import Any

from blobnet.db.state.marks import PerRank


def here() -> tuple[int, int]:
    """Give this process's rank, and the number of ranks."""
    state = sys.modules["accelerate.state"].PartialState()
    return state.process_index, state.num_processes


def nearest(saved: Any) -> Any:
    """Of the values that ranks saved together, give this rank's; or else rank 0's."""
    if isinstance(saved, PerRank):
        return saved.value
    if not (isinstance(saved, list) and saved):
        return saved
    rank, size = here()
    return saved[rank if len(saved) == size else 0]


def is_own(entries: Mapping[str, Any]) -> bool:
    return bool(entries["rank"] == here())
