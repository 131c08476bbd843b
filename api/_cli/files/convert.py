"""`convert`, whose writing `verify --salvage` shares."""

import functools
import os
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, Self

from blobnet._cli import terminal, words
from blobnet._cli.files import pretrained, sources
from blobnet._cli.options import refuse_existing
from blobnet.base import dtypes
from blobnet.base.errors import Error, listed, warn
from blobnet.base.notebook import counted
from blobnet.db import drivers, locations, storage
from blobnet.db.access import by_format, entries
from blobnet.db.drivers import filesystem
from blobnet.db.drivers.local import Replacement
from blobnet.db.foreign import table
from blobnet.db.ranks.groups import ALONE
from blobnet.db.records.deferred import Deferred
from blobnet.db.records.inventory import Inventory, Item
from blobnet.db.state import subtrees, trees
from blobnet.db.state.flat_state import Flat
from blobnet.db.storage.files import options_for

_FILES = [format.reader for format in table.FORMATS if format.reader and format.is_written]
_ABOUT_SHARDS = ("ranks", "random_by_rank", "part", "added", "part_size")


class Target(NamedTuple):
    location: str
    format: str
    compress: bool = False
    # For safetensors: the most bytes in one file.
    shard_size: int | None = None

    @classmethod
    def at(
        cls,
        location: str,
        format: str | None,
        force: bool,
        compress: bool = False,
        shard_size: str | None = None,
    ) -> Self:
        location = locations.checked(location)
        format = format or suffix_of(location)
        if format not in known_formats():
            cause = f"{format!r} is no format that blobnet writes" if format else "it has no suffix"
            raise Error(
                f"Cannot write {location}: {cause}. "
                f"Give one of {listed(known_formats())} as its suffix. "
                "For a model, give 'onnx' or 'lite'."
            )
        if format in _FILES and (compress or locations.scheme(location)):
            what = "compressed" if compress else "written to URLs"
            raise Error(f"Cannot write {location}: only dbs are {what}. Use the suffix .minidb.")
        refuse_existing(location, force)
        # A file would hide the shards of its name, and shards would take the place of a file.
        others = pretrained.files_at(location) if format == "safetensors" else []
        for path in others:
            refuse_existing(path, force)
        if shard_size is None:
            return cls(location, format, compress, sys.maxsize if {*others} - {location} else None)
        if format != "safetensors":
            raise Error(f"Cannot write {location}: --max-shard-size is for safetensors. Drop it.")
        return cls(location, format, shard_size=pretrained.bytes_in(shard_size))

    def is_source_of(self, inventory: Inventory) -> bool:
        """Tell whether writing here would take away a file that `inventory` was read from."""
        own = pretrained.files_at(self.location) if self.format == "safetensors" else []
        return _resolved(inventory.location) in map(_resolved, (self.location, *own))

    def replaces(self, location: str) -> bool:
        """Tell whether writing here would change what is at `location`."""
        own, other = (_resolved(each) for each in (self.location, location))
        return own == other or own.startswith(f"{other}/") or other.startswith(f"{own}/")


def known_formats() -> list[str]:
    return [*drivers.names(), *_FILES]


def suffix_of(location: str) -> str:
    return os.path.splitext(locations.checked(location).rstrip("/"))[1][1:].lower()


def _resolved(location: str) -> str:
    path = location.removeprefix("file://")
    return locations.absolute(path) if locations.scheme(path) else os.path.realpath(path)


def convert(
    source: str, target: Target, *, entry: str | None, partial: bool, as_json: bool
) -> None:
    with sources.opened(source) as inventory:
        by_format.require_tensors(inventory)
        if entry is not None and target.is_source_of(inventory):
            raise Error(
                f"Cannot convert {source} in place: --only loses the rest. Name another output."
            )
        if entry is not None:
            inventory = pretrained.entry_of(
                inventory, entry, keeps_ties=target.format != "safetensors"
            )
        is_a_models_folder = entry is not None or target.shard_size is not None
        report = write(inventory, target, partial=partial, makes_folder=is_a_models_folder)
    if as_json:
        terminal.print_json({"input": inventory.location, **report})
    else:
        blobs = counted(report["written"], "blob")
        terminal.say(f"Wrote {blobs} ({words.size(report['bytes'])}) to {target.location}.")


def write(
    inventory: Inventory, target: Target, *, partial: bool, makes_folder: bool = False
) -> dict[str, Any]:
    """Write atomically. What cannot be held is refused, unless `partial`, or else warned of."""
    is_file = target.format in _FILES
    refusal = by_format.module(target.format).refusal if is_file else _db_refusal
    items = entries.blobs_of(inventory) if is_file else inventory.items
    reasons = {n: refusal(n, item) if item.is_readable else item.type for n, item in items.items()}
    refused = {name: why for name, why in reasons.items() if why}
    losses = list(_losses(inventory, target))
    if refused:
        causes = "; ".join(sorted(set(refused.values())))
        problem = f"{target.format} cannot hold {words.some(refused)} ({causes})"
        if not partial:
            would_a_db = is_file and all(items[name].is_readable for name in refused)
            advice = "Convert to a db, or pass" if would_a_db else "Pass"
            raise Error(
                f"Cannot write {target.location}: {problem}. {advice} --partial to skip that."
            )
        losses.append(f"Left out, since {problem}.")
    if losses and target.is_source_of(inventory):
        raise Error(f"Cannot convert {target.location} in place. {losses[0]} Name another output.")
    kept = only(inventory.having(items, inventory.notes), items.keys() - refused.keys())
    with terminal.progress(f"Writing {target.location}", kept.size) as advance:
        kept.items = {
            name: item._replace(read=functools.partial(_read, item, advance))
            for name, item in kept.items.items()
        }
        if makes_folder and not locations.scheme(target.location):
            with drivers.explaining("write", target.location):
                filesystem.make_folders(os.path.dirname(target.location) or ".")
        (_write_file if is_file else _write_db)(kept, target)
    for loss in losses:
        warn(loss)
    return {
        "output": target.location,
        "format": target.format,
        "written": len(entries.blobs_of(kept)),
        "bytes": kept.size,
        "left_out": list(refused),
        "warnings": losses,
    }


def only(inventory: Inventory, names: Collection[str]) -> Inventory:
    """Give an inventory of these items alone, with notes that speak of no others."""
    items = {name: item for name, item in inventory.items.items() if name in names}
    notes = dict(inventory.notes)
    if "aliases" in notes:
        notes["aliases"] = {n: stored for n, stored in notes["aliases"].items() if stored in items}
    with trees.checking(inventory.location):
        if "tree" in notes:
            present = {*items, *notes.get("aliases", ())}
            notes["tree"] = [subtrees.keeping(notes["tree"][0], present)]
    return inventory.having(items, notes)


def _db_refusal(name: str, item: Item) -> str | None:
    return item.type if item.shape is not None and item.dtype is None else None


def _losses(inventory: Inventory, target: Target) -> Iterator[str]:
    notes, facts, format = inventory.notes, inventory.facts, target.format
    nodes = entries.nodes_of(inventory)
    if "inputs" in facts and (facts["inputs"] or facts["outputs"]):
        yield "Only the model's parameters are converted, and not its net."
    if "metadata" in facts and format != "safetensors":
        yield f"The metadata is left out: {words.value(facts['metadata'], 200)}."
    if any(trees.is_per_rank(node) for _, node in nodes):
        yield "What each rank had as its own becomes a list by rank, and is no longer a PerRank."
    if "random_by_rank" in notes:
        yield "The ranks' own random streams are left out."
    if format not in _FILES:
        return
    if scalars := entries.scalars_of(inventory):
        yield f"{format} holds only tensors, so these are left out: {words.some(scalars)}."
    if told := [key for key in (*entries.PROGRESS, "random") if notes.get(key) not in (None, {})]:
        yield f"{format} holds no notes, so these are left out: {listed(told)}."
    if any(len(path) > 1 for path, _ in nodes):
        yield f"{format} has no nesting, so keys are joined by '/'. --only NAME takes one model."
    if aliases := notes.get("aliases"):
        yield f"{format} ties no tensors, so these become copies: {words.some(aliases)}."


def _read(item: Item, advance: Callable[[int], None]) -> Any:
    blob = item.read()
    advance(item.size or 0)
    return blob


def _write_file(inventory: Inventory, target: Target) -> None:
    with drivers.explaining("write", target.location):
        if target.shard_size is not None:
            pretrained.write_shards(inventory, target.location, target.shard_size)
            return
        with Replacement(target.location) as replacement:
            with open(replacement.path, "wb") as file:
                by_format.module(target.format).write(inventory, file)
            replacement.publish()


def _write_db(inventory: Inventory, target: Target) -> None:
    group = ALONE if target.format == drivers.SHARDS else None
    # Strings are read at once, since they are cut into chunks by their lengths.
    blobs = {
        name: item.read()
        if item.shape is None or (dtype := item.dtype) is None or dtype == dtypes.STRING
        else Deferred(dtype, item.shape, item.read)
        for name, item in inventory.items.items()
    }
    notes = {key: note for key, note in inventory.notes.items() if key not in _ABOUT_SHARDS}
    flat = Flat(blobs, notes, group)
    storage.write(target.location, target.format, flat, options=options_for(target.compress))
