"""The folder that a sharded checkpoint is written in, on a disk or in an object store."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from blobnet.base import threads
from blobnet.base.errors import Error, StoreError
from blobnet.db import drivers, locations
from blobnet.db.drivers import atomic, filesystem, local
from blobnet.db.drivers.base import Writer
from blobnet.db.drivers.minidb import MiniDB
from blobnet.db.drivers.objects import layout, manifest, store
from blobnet.db.drivers.shards import MANIFEST, PART


class NewFolder(NamedTuple):
    """Parts go in `path`. Nothing shows until `manifest` is committed and the block is left."""

    path: str
    manifest: Writer
    # The names of the parts, which the block adds before they are written.
    parts: set[str]
    # In a store, once the block is left: as `tags_in` would give.
    tags: dict[str, str | None]
    # Whether the parts of another step may be brought in.
    can_share: bool = True


def new_folder(
    location: str, present: Callable[[], Collection[str]]
) -> contextlib.AbstractContextManager[NewFolder]:
    """Rank 0 holds this while all ranks write. It commits the manifest if the block succeeds.

    `present` gives the parts of the checkpoint that is there now.
    """
    return _in_store(location, present) if locations.scheme(location) else _on_disk(location)


@contextlib.contextmanager
def _on_disk(location: str) -> Iterator[NewFolder]:
    with local.Replacement(location) as replacement:
        os.mkdir(path := replacement.path)
        with MiniDB().open_writer(os.path.join(path, MANIFEST), 0) as writer:
            yield (folder := NewFolder(path, writer, set(), {}))
            _check_arrival(location, folder.parts, os.listdir(path))
            writer.commit()
        replacement.publish()


@contextlib.contextmanager
def _in_store(location: str, present: Callable[[], Collection[str]]) -> Iterator[NewFolder]:
    # Started first: its commit then fails if another comes before it, whose cleaning is thus safe.
    with (
        drivers.at(location, "minidb").create(f"{location}/{MANIFEST}") as writer,
        layout.replacing(location) as old,
    ):
        # The old checkpoint may have the same parts, and would take them along when it goes.
        folder = NewFolder(location, writer, set(), {}, can_share=not old)
        # The old checkpoint's parts stay until the next save, for the sake of its open readers.
        spared = {MANIFEST, *(present() if old else ())}
        try:
            yield folder
            folder.tags.update(tags_in(location))
            arrived = [os.path.dirname(key) for key in folder.tags if key.endswith(manifest.NAME)]
            _check_arrival(location, folder.parts, arrived)
        except BaseException:
            with contextlib.suppress(OSError):
                keys = store.current().keys(location)
                layout.remove(
                    location, [key for key in keys if os.path.dirname(key) in folder.parts]
                )
            raise
        writer.commit()
    layout.remove(location, [key for key in old if key.partition("/")[0] not in spared])


def _check_arrival(location: str, parts: set[str], present: Collection[str]) -> None:
    if lost := parts.difference(present):
        raise Error(
            f"Cannot save to {location}: rank 0 does not see {min(lost)}, which was written. "
            "Use a location that all ranks share, and that no other job writes to."
        )


def tags_in(location: str) -> dict[str, str | None]:
    """Give the objects that make up a checkpoint's parts in a store, each with its tag."""
    tags = store.current().tags(location).items()
    return {key: tag for key, tag in tags if PART.fullmatch(os.path.dirname(key))}


def files_of(parts: Iterable[str], location: str, tags: Iterable[str]) -> dict[str, list[str]]:
    """Give what each part is made of: in a store, some of the objects in `tags`."""
    if not locations.scheme(location):
        return {part: [part] for part in parts}
    objects = collections.defaultdict(list)
    for key in tags:
        objects[os.path.dirname(key)].append(key)
    return {part: objects[part] for part in parts if part in objects}


def share_parts(source: str, files: Mapping[str, Iterable[str]], folder: str) -> list[str]:
    """Link parts into a new folder, or have the server copy them. Give those that are there."""
    is_remote, failed = bool(locations.scheme(folder)), set()

    def share(part: str, file: str) -> None:
        try:
            if is_remote:
                store.current().copy(f"{source}/{file}", f"{folder}/{file}")
            else:
                os.link(f"{atomic.current(source)}/{file}", f"{folder}/{file}")
        except StoreError:
            raise
        except OSError:  # It has gone, or the file system has no links. It is written instead.
            failed.add(part)

    tasks = (functools.partial(share, part, file) for part in files for file in files[part])
    with threads.limited_to(1):
        threads.run(tasks, remote=is_remote)
    return [part for part in files if part not in failed]


def new_part(folder: str, name: str, size_hint: int) -> Writer:
    """Its folder is hidden, so a part needs no staging."""
    start = (
        drivers.at(folder, "minidb").create if locations.scheme(folder) else MiniDB().open_writer
    )
    return start(f"{folder}/{name}", size_hint)


def sync_parts(folder: str, names: Iterable[str]) -> None:
    """Called after the last is written, so that the disk is never idle in between."""
    for name in () if locations.scheme(folder) else names:
        filesystem.current.sync(f"{folder}/{name}")
