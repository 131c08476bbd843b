"""One `checkpoint-N` folder, and how to tell that it is whole.

It is a pretrained folder with `trainer_state.json`, as transformers writes it. A db stands in for
the pickles of the optimizer and the rest, and holds the checksums of the other files.
"""

import contextlib
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from blobnet.base.errors import CorruptDBError, Error, MissingDBError, NotADBError, damage, warn
from blobnet.db import drivers, storage
from blobnet.db.access import loader
from blobnet.db.ranks.groups import Group
from blobnet.transformers import _digests

STATE, BASE, TRAINER_STATE = "state.shards", "base.shards", "trainer_state.json"
_VERSION = 1

_DAMAGE = (CorruptDBError, MissingDBError, NotADBError)
# Users and their callbacks edit these, and a resume does not read them.
_DESCRIPTIONS = re.compile(
    r"(.*/)?(\w*config\.json|README\.md|tokenizer\.\w+|chat_template\.jinja|training_args\.bin)"
)
_STOCK_ZIPS = re.compile(r"(optimizer|scheduler|scaler|rng_state(_\d+)?)\.(pt|pth|bin)")
_STOCK_WEIGHTS = re.compile(r"(\w+_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")


class CheckedFolder(NamedTuple):
    """A folder that has been checked. It has no `record` if transformers' own Trainer wrote it."""

    folder: str
    record: dict[str, Any] | None


def record_of(folder: str, facts: dict[str, Any]) -> dict[str, Any]:
    """Give what the db says of a folder whose other files are all written."""
    with drivers.explaining("read", folder):
        files = {name: _digests.of_file(os.path.join(folder, name)) for name in _files_in(folder)}
    return {"version": _VERSION, "files": files, **facts}


def checked(folder: str, group: Group, *, needs_optimizer: bool) -> CheckedFolder:
    """Read all that a resume would, the ranks dividing the work, and raise if any is damaged."""
    try:
        if group.first(lambda: os.path.lexists(os.path.join(folder, STATE)), "checking"):
            return CheckedFolder(folder, _checked_record(folder, group))
        group.first(lambda: _check_stock(folder, needs_optimizer), "checking")
    except _DAMAGE as error:
        raise CorruptDBError(str(error)) from error
    return CheckedFolder(folder, None)


def verify_db(location: str, group: Group) -> None:
    def verify_share() -> None:
        with contextlib.ExitStack() as held:
            whole = storage.open_db(location, drivers.SHARDS, held)
            share = dict(list(whole.items.items())[group.rank :: group.size])
            whole.having(share, whole.notes).verify()

    try:
        group.each(verify_share, "checking")
    except _DAMAGE as error:
        raise CorruptDBError(str(error)) from error


def _files_in(folder: str) -> Iterator[str]:
    for path in sorted(Path(folder).rglob("*")):
        if (name := path.relative_to(folder)).parts[0] != BASE and path.is_file():
            yield name.as_posix()


def _checked_record(folder: str, group: Group) -> dict[str, Any]:
    verify_db(location := os.path.join(folder, STATE), group)
    stored = group.first(lambda: loader.load(location, names=["record"]), "checking")
    record: dict[str, Any] = stored["record"]
    if record["version"] > _VERSION:
        raise Error(f"Cannot load {folder}: a later blobnet wrote it. Upgrade blobnet.")
    share = list(record["files"].items())[group.rank :: group.size]

    def check_share() -> None:
        for name, digest in share:
            _check_file(folder, name, digest)

    group.each(check_share, "checking")
    return record


def _check_file(folder: str, name: str, digest: str) -> None:
    with drivers.explaining("read", path := os.path.join(folder, name)):
        is_there = os.path.isfile(path)
        if is_there and _digests.of_file(path) == digest:
            return
    cause = f"its {name} " + ("is not as it was saved" if is_there else "is missing")
    if not _DESCRIPTIONS.fullmatch(name):
        raise damage(folder, cause)
    warn(f"Training does not need all of {folder}, but note that {cause}.")


def _check_stock(folder: str, needs_optimizer: bool) -> None:
    """These have no checksums but those of their zip files, so changed weights would pass."""
    with drivers.explaining("read", folder):
        names = sorted(os.listdir(folder))
        if "checkpoint-is-incomplete.txt" in names or TRAINER_STATE not in names:
            raise damage(folder, "it was never finished")
        try:
            int(json.loads(Path(folder, TRAINER_STATE).read_bytes())["global_step"])
        except (LookupError, TypeError, ValueError):
            raise damage(folder, f"its {TRAINER_STATE} cannot be read") from None
        for name in filter(_STOCK_ZIPS.fullmatch, names):
            _check_zip(folder, name)
        if any(map(_STOCK_WEIGHTS.fullmatch, names)):
            loader.verify(folder)
        elif not any(_STOCK_WEIGHTS.search(n) or "model_fsdp" in n for n in _files_in(folder)):
            raise damage(folder, "it has no weights")
    has_optimizer = "scheduler.pt" in names and any(name.startswith("optimizer") for name in names)
    if needs_optimizer and not has_optimizer:
        raise CorruptDBError(
            f"Cannot resume from {folder}: it has no optimizer or no scheduler. If it never had, "
            "pass save_only_model=True to go on from its weights alone."
        )


def _check_zip(folder: str, name: str) -> None:
    try:
        with zipfile.ZipFile(os.path.join(folder, name)) as archive:
            is_whole = archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, NotImplementedError, ValueError):
        is_whole = False
    if not is_whole:
        raise damage(folder, f"its {name} is cut short or changed")
