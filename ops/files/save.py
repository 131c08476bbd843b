"""Save, and Checkpoint, which saves every so many iterations."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Required, TypedDict, Unpack

from google.protobuf.message import DecodeError

from blobnet.base import interrupts
from blobnet.db import drivers, locations, storage
from blobnet.db.drivers import local
from blobnet.db.proto.blob_pb2 import BlobSerializationOptions, SerializationOptions
from blobnet.db.ranks.groups import ALONE, Group
from blobnet.db.records.chunker import DEFAULT_CHUNK_SIZE, WHOLE, ChunkOptions
from blobnet.db.runs.owner import Call, Run
from blobnet.db.runs.patterns import Pattern
from blobnet.db.runs.plan import Policy
from blobnet.db.runs.series import Series
from blobnet.db.state.flat_state import Flat, flatten_blobs
from blobnet.db.storage.background import Saver, wait_for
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
    wait_for(location)
    _write(location, arguments, _flatten(ctx.inputs, blobs, location, arguments))


def checkpoint(
    iteration: Longs,
    *blobs: object,
    ctx: Context,
    every: int = 1,
    keep: int | None = None,
    background: bool = False,
    reuse_unchanged: bool = False,
    **arguments: Unpack[SaveArguments],
) -> None:
    """When `iteration` is a multiple of `every`, save all the inputs and the random streams.

    `db` is a pattern, such as "step_%05d.minidb", that takes the iteration. Save's other arguments
    apply. With `keep`, only that many of the newest steps stay. With `background`, the net goes on
    once the inputs are copied, and a failure is raised by the operator's next run. With
    `reuse_unchanged` and the `db_type` "shards", a step stores only the rows that have changed.
    """
    if every < 1 or (keep is not None and keep < 1):
        raise Error(f"every and keep must be 1 or more, not {every if every < 1 else keep}")
    if iteration.size == 0:
        raise Error(f"the counter {ctx.inputs[0]!r} is empty. Give it one element")
    if not ctx.state:
        ctx.state["steps"] = _Steps(
            ctx, arguments, Policy(every, keep=keep), background, reuse_unchanged
        )
    ctx.state["steps"].reach(int(iteration.flat[0]), (iteration, *blobs))


class _Steps:
    """With `keep` or reuse, the steps are a run. Otherwise they are only written, as in Caffe2."""

    def __init__(
        self, ctx: Context, arguments: SaveArguments, policy: Policy, background: bool, reuse: bool
    ) -> None:
        self._ctx, self._arguments, self._background = ctx, arguments, background
        self._pattern, self._every = Pattern(arguments["db"]), policy.every or 1
        self._group = storage.group_for(arguments["db_type"]) or ALONE
        self._saver, self._run = Saver(), None
        if policy.keep is not None or reuse:
            self._run = Run(
                series_of(ctx.workspace.root, arguments),
                policy,
                _options(arguments),
                background=background,
                reuse_unchanged=reuse,
                # A net has no end that would release a lock held for longer.
                holds_lock=False,
            )

    def reach(self, step: int, blobs: Sequence[object]) -> None:
        # Ranks learn of a failure at different steps, and so keep it for the next save.
        if self._group.size == 1:
            (self._run or self._saver).poll()
        if step % self._every:
            return
        root, absolute = self._ctx.workspace.root, self._arguments.get("absolute_path", False)
        location = locations.absolute(locate(root, self._pattern.name(step), absolute))
        flat = _flatten(self._ctx.inputs, blobs, location, self._arguments)
        flat.notes.update(step=step, random=self._ctx.workspace.random_state())
        if self._run is not None:
            self._group.each(self._run.wait, "saving")
        # Another binding of this operator may have a save in flight, or a failure yet to be seen.
        self._group.each(lambda: wait_for(os.path.dirname(location), raising=True), "saving")
        if self._run is not None:
            self._run.reach(step, lambda: Call(step), _Flattened(flat))
            return
        write = functools.partial(_write_step, location, self._arguments)
        with interrupts.at_safe_points():
            self._saver.start(location, flat, write, self._background)


class _Flattened(NamedTuple):
    state: Flat

    def flatten(self, location: str, ranks: Group | None) -> Flat:
        return self.state

    def rehearse(self, location: str, ranks: Group | None) -> None:
        """It has been flattened, and so can be."""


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


def _write_step(location: str, arguments: SaveArguments, flat: Flat) -> list[Warning]:
    with (
        local.replacing_links() if Pattern(arguments["db"]).holds_step else contextlib.nullcontext()
    ):
        _write(location, arguments, flat)
    return []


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


def _options(arguments: SaveArguments) -> Callable[[str], ChunkOptions]:
    try:
        entries = SerializationOptions.FromString(arguments.get("options", b"")).options
        rules = [(re.compile(entry.blob_name_regex or "(?s).*"), _of(entry)) for entry in entries]
    except (DecodeError, re.error) as error:
        raise Error(f"options is not a valid SerializationOptions: {error}") from None
    fallback = ChunkOptions(_chunk_size(arguments.get("chunk_size", -1), default=-1, whole=0))
    return lambda name: next((chosen for rule, chosen in rules if rule.fullmatch(name)), fallback)


def _of(entry: BlobSerializationOptions) -> ChunkOptions:
    size = _chunk_size(entry.chunk_size, default=0, whole=-1)
    return ChunkOptions(size, bfloat16=entry.float_format == entry.FLOAT_BFLOAT16)


def _chunk_size(given: int, *, default: int, whole: int) -> int:
    if given < -1:
        raise Error(f"chunk_size cannot be {given}. Use {default} for the default")
    return {default: DEFAULT_CHUNK_SIZE, whole: WHOLE}.get(given, given)
