"""Notes on a whole db: a JSON object that rides on record 0, under its checksum."""

from types import NoneType
from typing import Any

_TYPES: dict[str, tuple[type, ...]] = {
    # About the records
    "order": (list,),
    "aliases": (dict,),
    "placeholder": (bool,),
    # About the state
    "tree": (list,),
    "random": (dict,),
    "store": (dict,),
    # About shards
    "ranks": (int,),
    "random_by_rank": (list,),
    "part": (str,),
    "added": (int,),
    "part_size": (int,),
    # About the run
    "step": (int,),
    "epoch": (int, float, NoneType),
    "score": (float, NoneType),
    "best_score": (float, NoneType),
    "higher_is_better": (bool,),
    "sound": (bool,),
    "nans": (dict,),
}


def check(notes: Any) -> None:
    """Raise `ValueError` unless the notes have the types that their readers count on."""
    if not isinstance(notes, dict):
        raise ValueError("they are not an object")
    for key, kinds in _TYPES.items():
        if key in notes and not isinstance(notes[key], kinds):
            raise ValueError(f"{key!r} is of the wrong type")
    names = [*notes.get("order", ()), *notes.get("aliases", {}).values()]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a blob's name is not a string")
    if not all(isinstance(count, int) for count in notes.get("nans", {}).values()):
        raise ValueError("a count of NaNs is not a number")
