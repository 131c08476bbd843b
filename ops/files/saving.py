"""Save, and Checkpoint, which saves every so many iterations."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Required, TypedDict, Unpack

from google.protobuf.message import DecodeError

from blobnet.db import drivers, locations, storage
from blobnet.db.groups import ALONE
from blobnet.db.proto.blob_pb2 import BlobSerializationOptions, SerializationOptions
from blobnet.db.records.chunking import DEFAULT_CHUNK_SIZE, WHOLE, Options
from blobnet.db.runs.patterns import Pattern
from blobnet.db.runs.retention import Retention
from blobnet.db.runs.series import Series, Step
from blobnet.db.runs.writer import RunWriter
from blobnet.db.state.flattening import Flat, flatten_blobs
from blobnet.db.storage import background as background_saves
from blobnet.ops.files.names import locate, refuse_repeats, stripped
from blobnet.runtime import Context, Error, Longs, operator


class SaveArguments(TypedDict, total=False):
    db: Required[str]
    db_type: Required[str]
    absolute_path: bool
    strip_prefix: str
    blob_name_overrides: Sequence[str]
    chunk_size: int
    options: bytes
    db_options: str


@operator("Save", outputs=0)
def save(*blobs: object, ctx: Context, **arguments: Unpack[SaveArguments]) -> None:
    """Save the inputs to `db`, atomically and durably, replacing any db that is there.

    `db` lies under the workspace's root folder unless `absolute_path` is set. A blob is stored
    under its name, less everything through `strip_prefix`; or under its `blob_name_overrides`.

    `chunk_size` counts the elements of a record: -1 is the default, and 0 is all of them.
    `options` is a SerializationOptions, whose first entry that matches a stored name gives its
    `float_format` and its `chunk_size`; there 0 is the default, and -1 is all. `db_options` is
    ignored.
    """
    location = locate(ctx.workspace.root, arguments["db"], arguments.get("absolute_path", False))
    background_saves.wait_for(location)
    _write(location, arguments, _flatten(ctx.inputs, blobs, location, arguments))


def checkpoint(
    iteration: Longs,
    *blobs: object,
    ctx: Context,
    every: int = 1,
    keep: int | None = None,
    background: bool = False,
    **arguments: Unpack[SaveArguments],
) -> None:
    """When `iteration` is a multiple of `every`, save all the inputs and the random streams.

    `db` is a pattern, such as "step_%05d.minidb", that takes the iteration. Save's other arguments
    apply. With `keep`, only that many of the newest steps stay. With `background`, the net goes on
    once the inputs are copied, and a failure is raised by the operator's next run.
    """
    if every < 1 or (keep is not None and keep < 1):
        raise Error(f"every and keep must be 1 or more, not {every if every < 1 else keep}")
    if iteration.size == 0:
        raise Error(f"the counter {ctx.inputs[0]!r} is empty. Give it one element")
    if not ctx.state:
        ctx.state["pattern"], ctx.state["saver"] = (
            Pattern(arguments["db"]),
            background_saves.Saver(),
        )
    saver: background_saves.Saver = ctx.state["saver"]
    group = storage.group_for(arguments["db_type"]) or ALONE
    # Ranks learn of a failure at different steps, and so keep it for the next save.
    if group.size == 1:
        saver.raise_failure()
    step = int(iteration.flat[0])
    if step % every:
        return

    root, name = ctx.workspace.root, ctx.state["pattern"].name(step)
    location = locations.absolute(locate(root, name, arguments.get("absolute_path", False)))
    flat = _flatten(ctx.inputs, (iteration, *blobs), location, arguments)
    flat.notes.update(step=step, random=ctx.workspace.random_state())
    if keep is None:
        write = functools.partial(_write, location, arguments)
    else:
        if "writer" not in ctx.state:
            series = series_of(root, arguments)
            ctx.state["writer"] = RunWriter(series, Retention(keep), _options(arguments))
        write = functools.partial(_write_and_prune, ctx.state["writer"], Step(step, location))
    # Another binding of this operator may have a save in flight, or a failure that nobody has seen.
    group.each(lambda: background_saves.wait_for(os.path.dirname(location), raising=True), "saving")
    saver.start(location, flat, write, background)


CHECKPOINT_TYPES = ("Checkpoint", "Snapshot")
for _name in CHECKPOINT_TYPES:
    operator(_name, outputs=0)(checkpoint)


def _flatten(
    inputs: Sequence[str], blobs: Sequence[object], location: str, arguments: SaveArguments
) -> Flat:
    # Mistakes are raised here, and not later by a save in the background.
    drivers.at(location, arguments["db_type"])
    _options(arguments)
    stored = dict(zip(stored_names(inputs, arguments), blobs, strict=True))
    ranks = storage.group_for(arguments["db_type"])
    return (ranks or ALONE).each(lambda: flatten_blobs(stored, location, ranks), "saving")


def _write(location: str, arguments: SaveArguments, flat: Flat) -> None:
    storage.write(location, arguments["db_type"], flat, options=_options(arguments))


def _write_and_prune(writer: RunWriter, step: Step, flat: Flat) -> None:
    def claim() -> None:
        held.enter_context(writer.series.claim())

    # A net has no end that would release a longer hold.
    with contextlib.ExitStack() as held:
        (flat.group or ALONE).first(claim, "saving")
        writer.write(step, flat)


def series_of(root: str, arguments: SaveArguments) -> Series:
    """Give the run that a Checkpoint operator writes."""
    folder, last = os.path.split(arguments["db"])
    if not Pattern(last).holds_step or Pattern(folder).holds_step:
        raise Error(
            f"db={arguments['db']!r} names no series of steps. "
            "Put %d in its last part, as in 'step_%05d.minidb'"
        )
    folder = locate(root, Pattern(folder).name(0) or ".", arguments.get("absolute_path", False))
    return Series(folder, last, arguments["db_type"])


def stored_names(inputs: Sequence[str], arguments: SaveArguments) -> Sequence[str]:
    overrides, prefix = arguments.get("blob_name_overrides"), arguments.get("strip_prefix", "")
    if overrides and prefix:
        raise Error("blob_name_overrides and strip_prefix cannot both be given. Drop one")
    if overrides and len(overrides) != len(inputs):
        raise Error(f"there are {len(overrides)} blob_name_overrides for {len(inputs)} inputs")
    names = overrides or [stripped(name, prefix) for name in inputs]
    refuse_repeats(names, "the stored names")
    return names


def _options(arguments: SaveArguments) -> Callable[[str], Options]:
    try:
        entries = SerializationOptions.FromString(arguments.get("options", b"")).options
        rules = [(re.compile(entry.blob_name_regex or "(?s).*"), _of(entry)) for entry in entries]
    except (DecodeError, re.error) as error:
        raise Error(f"options is not a valid SerializationOptions: {error}") from None
    fallback = Options(_chunk_size(arguments.get("chunk_size", -1), default=-1, whole=0))
    return lambda name: next((chosen for rule, chosen in rules if rule.fullmatch(name)), fallback)


def _of(entry: BlobSerializationOptions) -> Options:
    size = _chunk_size(entry.chunk_size, default=0, whole=-1)
    return Options(size, bfloat16=entry.float_format == entry.FLOAT_BFLOAT16)


def _chunk_size(given: int, *, default: int, whole: int) -> int:
    if given < -1:
        raise Error(f"chunk_size cannot be {given}. Use {default} for the default")
    return {default: DEFAULT_CHUNK_SIZE, whole: WHOLE}.get(given, given)
