"""Load and DBExists."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from blobnet.base import dtypes
from blobnet.base.errors import MissingBlobError, did_you_mean, listed, warn
from blobnet.db import drivers, locations, storage
from blobnet.db.access.cursor import Cursor
from blobnet.db.ranks import jobs
from blobnet.db.records.db_reader import Load, no_records
from blobnet.db.records.inventory import Inventory, Loaded
from blobnet.db.state import rank_filter, trees
from blobnet.db.storage import background
from blobnet.ops.files.names import locate, refuse_repeats, stripped
from blobnet.ops.files.readers import DBReader
from blobnet.runtime import MANY, Context, Error, TensorSpec, no_gradient, operator


@operator("Load", inputs=(0, MANY), outputs=(0, MANY))
def load(
    *readers: DBReader,
    ctx: Context,
    db: str = "",
    dbs: Sequence[str] = (),
    db_type: str = "",
    absolute_path: bool = False,
    add_prefix: str = "",
    strip_prefix: str = "",
    source_blob_names: Sequence[str] = (),
    load_all: bool = False,
    allow_incomplete: bool = False,
    keep_device: bool = False,
    shape: Sequence[int] = (),
    dtype: int = 1,
) -> None:
    """Load the outputs from `db`, from `dbs`, or from the input readers: all of them, or none.

    A stored name loses everything through `strip_prefix`, and then gains `add_prefix`. Output i
    takes the blob of its own name, or else `source_blob_names[i]`. `load_all` loads every blob, and
    `allow_incomplete` lets outputs be absent. A reader is read on from where it stands.

    Blobs saved on a GPU load like any other, unless `keep_device` is set. `shape` and `dtype` serve
    only shape inference, for a single output.
    """
    targets = _targets(ctx.outputs, source_blob_names, strip_prefix, load_all)

    def renamed(stored: str) -> str:
        return add_prefix + stripped(stored, strip_prefix)

    wanted = None if load_all else lambda stored: renamed(stored) in targets
    enough = None if load_all else len(targets)
    found: dict[str, tuple[str, Any]] = {}
    with contextlib.ExitStack() as held:
        cursors = [held.enter_context(_holding(reader)) for reader in readers]
        from_cursors = [
            Load(cursor.reader, cursor.location, wanted, start=cursor.position, enough=enough)
            for cursor in cursors
        ]
        places = [cursor.location for cursor in cursors]
        loads: Sequence[Loaded] = from_cursors
        if not readers:
            places = _locations(ctx, dbs or [db], db_type, absolute_path)
            for place in places:
                background.wait_for(place)
            work = functools.partial(_read, wanted, enough)
            loads = [storage.read_db(place, db_type, work) for place in places]
        for place, loaded in zip(places, loads, strict=True):
            _collect(found, place, loaded, renamed, keep_device)
        absent = [name for name in targets if name not in found]
        if absent and (load_all or not allow_incomplete):
            raise _absence(absent, places, loads, renamed)
        for cursor, read in zip(cursors, from_cursors, strict=True):
            if read.last_used is not None:
                cursor.seek(cursor.reader.position(read.last_used))
    ctx.workspace.restore({targets.get(name, name): blob for name, (_, blob) in found.items()})


load.gradient(no_gradient)


@load.infer
def _(*, shape: Sequence[int], dtype: int, outputs: int) -> TensorSpec | None:
    known = outputs == 1 and shape and dtype in dtypes.BY_CAFFE2_CODE
    return TensorSpec(shape, dtypes.BY_CAFFE2_CODE[dtype]) if known else None


def _targets(
    outputs: Sequence[str], sources: Sequence[str], strip_prefix: str, load_all: bool
) -> dict[str, str]:
    """Give, for each name that is asked for, the output that takes it."""
    if sources and (strip_prefix or load_all):
        raise Error("source_blob_names cannot be combined with strip_prefix or load_all")
    if sources and len(sources) != len(outputs):
        raise Error(f"there are {len(sources)} source_blob_names for {len(outputs)} outputs")
    refuse_repeats(sources, "source_blob_names")
    return dict(zip(sources or outputs, outputs, strict=True))


def _locations(ctx: Context, dbs: Sequence[str], db_type: str, absolute_path: bool) -> list[str]:
    places = [locate(ctx.workspace.root, db, absolute_path) for db in dbs]
    if not db_type:
        raise Error(f"argument 'db_type' is required. Use one of {listed(drivers.names())}")
    refuse_repeats(dbs, "dbs")
    return places


@contextlib.contextmanager
def _holding(reader: DBReader) -> Iterator[Cursor]:
    with reader.lock:
        yield reader.open()


def _read(wanted: Callable[[str], bool] | None, enough: int | None, source: Inventory) -> Loaded:
    storage.refuse_part(source)
    location = source.location
    if source.format != drivers.SHARDS:
        return source.load(wanted, enough=enough)
    with trees.checking(location):
        own = rank_filter.blob_names(source.notes, jobs.world)
    if own and not any(own.values()):
        warn(
            f"{location} is from a job of size {source.notes['ranks']}. What each rank had as its "
            f"own, such as {min(own)!r}, does not carry over to size {jobs.world().size}."
        )

    def is_wanted(stored: str) -> bool:
        name = own.get(stored, stored)
        return name is not None and (wanted is None or wanted(name))

    loaded = source.load(is_wanted)
    loaded.blobs = {own.get(stored) or stored: blob for stored, blob in loaded.blobs.items()}
    return loaded


def _collect(
    found: dict[str, tuple[str, Any]],
    location: str,
    loaded: Loaded,
    renamed: Callable[[str], str],
    keep_device: bool,
) -> None:
    if loaded.is_empty:
        warn(f"{location} holds no records, so nothing is loaded from it.")
    if keep_device and loaded.on_devices:
        raise Error(
            f"blob {min(loaded.on_devices)!r} of {location} was saved on a CUDA or other device, "
            "and blobnet runs on CPUs. Drop keep_device to load it here"
        )
    for stored, blob in loaded.blobs.items():
        name = renamed(stored)
        if name in found:
            raise Error(
                f"two blobs would be loaded as {name!r}: one from {found[name][0]}, and "
                f"{stored!r} from {location}. Load them apart, with add_prefix or source_blob_names"
            )
        if isinstance(blob, DBReader):
            blob.open()
        found[name] = location, blob


def _absence(
    absent: list[str], places: list[str], loads: Sequence[Loaded], renamed: Callable[[str], str]
) -> Error:
    if all(loaded.is_empty for loaded in loads):
        return no_records(places[0])
    hint = did_you_mean(absent[0], (renamed(name) for loaded in loads for name in loaded.others))
    advice = hint or " To go on without, set allow_incomplete and not load_all."
    return MissingBlobError(f"there is no {listed(absent)} in {' and '.join(places)}.{advice}")


@operator("DBExists")
def db_exists(
    *, ctx: Context, db_name: str, db_type: str = "", absolute_path: bool = False
) -> bool:
    """Tell whether a db of `db_type`, or without one of any type, is at `db_name`.

    A damaged db exists too, so that a script fails to load it rather than starts afresh over it.
    """
    location = locate(ctx.workspace.root, db_name, absolute_path)
    background.wait_for(location)
    locations.refuse_dangling(location)
    with drivers.explaining("open", location):
        if db_type:
            return drivers.at(location, db_type).recognizes(location)
        return drivers.recognize(location) is not None


@db_exists.infer
def _() -> TensorSpec:
    return TensorSpec((), bool)
