"""`save`, `load` and `verify`: whole states to and from one db."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobnet.db import drivers, dtypes
from blobnet.db.errors import Error, MissingBlobError, did_you_mean, listed
from blobnet.db.records import encodings
from blobnet.db.records.chunking import Options
from blobnet.db.records.reading import Load, no_records, read_notes
from blobnet.db.records.writing import write_db
from blobnet.db.runs import background
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import paths, trees
from blobnet.db.state.flattening import flatten

Location: TypeAlias = str | os.PathLike[str]


def as_location(path: Location) -> str:
    try:
        location = os.fsdecode(path)
    except TypeError:
        raise Error(f"A db's location must be a path, not a {type(path).__name__}.") from None
    if not location or "\0" in location:
        raise Error(f"{location!r} is not a path. Give the location of a db.")
    return location


def save(path: Location, state: Any, db_type: str = "minidb", *, compress: bool = False) -> None:
    """Save a state, atomically and durably: on any failure, the old db at `path` stays whole.

    Args:
        state: A workspace, or nested dicts, lists and tuples of arrays, numbers, strings, bytes,
            None, random generators, and objects that have `state_dict` and `load_state_dict`.
        compress: Compress the arrays, losslessly. Caffe2 cannot read the result.
    """
    location = as_location(path)
    flat = flatten(state, location)
    write_db(location, db_type, flat.blobs, notes=flat.notes, options=options_for(compress))


def options_for(compress: bool) -> Options:
    if compress:
        encodings.zstandard()
    return Options(compress=compress)


def load(
    path: Location,
    *,
    names: Iterable[Any] | None = None,
    into: Any = None,
    strict: bool = True,
    db_type: str | None = None,
) -> Any:
    """Load a state. Every byte that is returned has been checked, and a failure changes nothing.

    Args:
        names: Read only these entries. A nested one is named by its keys, joined by "/" or in a
            tuple.
        into: A workspace that takes the blobs, or a state to fill in place, which is returned.
        strict: If false, load what fits `into` and `names`, and warn of the rest.
        db_type: The driver, which is otherwise told from what is at `path`.

    Raises:
        CorruptDBError: The db is damaged.
    """
    location = as_location(path)
    state, _ = read_state(location, db_type, names, strict, convert=not isinstance(into, BlobStore))
    return state if into is None else fill(into, state, location, strict, partial=names is not None)


def read_state(
    location: str,
    db_type: str | None = None,
    names: Iterable[Any] | None = None,
    strict: bool = True,
    *,
    convert: bool = True,
) -> tuple[Any, dict[str, Any]]:
    """Give a db's state and its notes."""
    chosen = None if names is None else _chosen(names)
    background.wait_for(location)
    with drivers.open_reader(location, db_type) as reader, trees.checking(location):
        wanted: Iterable[str] | None = chosen
        found: set[Any] = set()
        tree = None if chosen is None else (read_notes(reader, location) or {}).get("tree")
        if tree is not None and chosen is not None:
            tree = [trees.select(tree[0], chosen, found)]
            wanted = trees.blob_names(tree[0])
        elif chosen is not None:
            # Without a tree, an entry's path is its one key.
            wanted = chosen = {
                n[0] if type(n) is tuple and len(n) == 1 else n: None for n in chosen
            }
        loaded = Load(reader, location, None if wanted is None else set(wanted).__contains__)
        if loaded.is_empty:
            raise no_records(location)
        whole = loaded.notes.get("tree")
        if absent := [
            name for name in chosen or () if name not in (found if whole else loaded.blobs)
        ]:
            known = trees.entry_names(whole[0]) if whole else loaded.others
            hint = did_you_mean(str(absent[0]), known)
            _report(MissingBlobError(f"{location} has no {listed(absent)}.{hint}"), strict)
        if whole is None:
            return loaded.blobs, loaded.notes
        return trees.Builder(loaded.blobs, convert=convert).build((tree or whole)[0]), loaded.notes


def _chosen(names: Iterable[Any]) -> dict[Any, None]:
    try:
        return dict.fromkeys([names] if isinstance(names, str) else names)
    except TypeError:
        raise Error(
            f"names must be a list of keys, or of tuples of keys, not {names!r:.80}."
        ) from None


def fill(into: Any, state: Any, location: str, strict: bool, *, partial: bool = False) -> Any:
    """Put a loaded state into a workspace or a template: all of it, or none."""
    if isinstance(into, BlobStore):
        blobs: dict[str, object] = {}
        for name, blob in _as_blobs(state, ()):
            if name in blobs:
                raise Error(
                    f"Cannot load {location} into a workspace: two of its entries would both be "
                    f"blob {name!r}. Load it without `into`, and name them apart."
                )
            blobs[name] = blob
        into.restore(blobs)
        return into
    from blobnet.db.state.fitting import Fit

    fit = Fit(into, state, partial=partial)
    if fit.problems:
        lines = "".join(f"\n  {problem}" for problem in fit.problems)
        advice = "Nothing was changed. To load what fits, pass strict=False." * strict
        _report(Error(f"{location} does not fit the state:{lines}\n{advice}".rstrip()), strict)
    try:
        return fit.apply()
    except Error as error:
        raise Error(f"{location} does not fit the state: {error}") from error.__cause__


def _report(error: Error, strict: bool) -> None:
    if strict:
        raise error
    warnings.warn(str(error), stacklevel=4)


def _as_blobs(state: Any, path: paths.Path) -> Iterator[tuple[str, object]]:
    if isinstance(state, Mapping | list | tuple):
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _as_blobs(item, (*path, key))
    elif isinstance(state, str):
        yield paths.as_name(path), dtypes.as_bytes(state)
    elif isinstance(state, int | float | complex | np.generic):
        array = np.array(state)
        yield paths.as_name(path), str(state).encode() if array.dtype == object else array
    elif state is not None:
        yield paths.as_name(path), state


class Verified(NamedTuple):
    """What `verify` found in a db that is whole, as far as can be told."""

    location: str
    blobs: int
    # False for a db that Caffe2 wrote, of which only the structure can be checked.
    has_checksums: bool

    def __str__(self) -> str:
        checks = "every checksum matches" if self.has_checksums else _NO_CHECKSUMS
        return f"{self.location}: {self.blobs} blobs; {checks}"


_NO_CHECKSUMS = "its structure is whole, but it has no checksums, so changed values would pass"


def verify(path: Location, *, db_type: str | None = None) -> Verified:
    """Read and check all of a db, holding only a few chunks at a time. Raises as `load` would."""
    location = as_location(path)
    background.wait_for(location)
    with drivers.open_reader(location, db_type) as reader:
        loaded = Load(reader, location, keep=False)
    if loaded.is_empty:
        raise no_records(location)
    if "tree" in loaded.notes:
        with trees.checking(location):
            trees.Builder(loaded.blobs, convert=False).build(loaded.notes["tree"][0])
    return Verified(location, len(loaded.blobs), loaded.sealed)
