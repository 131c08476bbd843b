"""Packs: a model, with its info."""

import contextlib
from pathlib import Path
from typing import Any

from blobnet import _files
from blobnet._formats import models
from blobnet._models import Port
from blobnet._packs import container, payloads, reader, settings
from blobnet._serving.sources import Source
from blobnet.base.errors import CorruptDBError
from blobnet.db.records.inventory import Inventory
from blobnet.runtime import messages


def read(path: Path, held: contextlib.ExitStack, key: bytes | None = None) -> Inventory:
    data = _files.read(messages.within_limit(path))
    if not data.startswith(container.MAGIC):
        raise CorruptDBError(f"Cannot open {path}: it does not start as a pack. Use another copy.")
    pack = reader.open_pack(data, str(path), key)
    if payloads.is_ours(pack.payload):
        inventory = models.inventory_of(Source(str(path), pack.payload), None, str(path))
    else:
        # MegEngine's graphs are not parsed, so only the info tells their inputs and outputs.
        facts = {"graph_bytes": len(pack.payload), **_ports(pack.info, str(path))}
        inventory = Inventory(str(path), "pack", {}, facts=facts)
    inventory.format = "pack"
    inventory.facts = {"name": pack.name, **inventory.facts, "info": pack.info}
    return inventory


def _ports(info: dict[str, Any] | None, source: str) -> dict[str, Any]:
    io = settings.Ports() if info is None else settings.parse(info, source).IO
    inputs, outputs = (
        [Port(e.name, e.dtype, e.shape) for e in each] for each in (io.inputs, io.outputs)
    )
    return models.ports(inputs, outputs)
