"""The blobs that a command has computed, printed or saved."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from blobnet._cli import terminal, values, words
from blobnet._cli.files import convert
from blobnet._cli.files.convert import Target
from blobnet._serving.sequences import LoDTensor
from blobnet.base.errors import Error
from blobnet.base.notebook import counted
from blobnet.db import locations
from blobnet.db.records.inventory import Inventory


def target_at(output: str | None, force: bool) -> Target | None:
    """Refuse before the work what would otherwise fail after it."""
    if output is None:
        return None
    target = Target.at(output, None, force)
    folder = os.path.dirname(os.path.abspath(output))
    if not (locations.scheme(output) or os.access(f"{folder}/.", os.W_OK)):
        raise Error(f"Cannot write {output}: its folder does not exist, or is read-only.")
    return target


def check_room(target: Target | None, names: Collection[str]) -> None:
    if target is not None and target.format == "npy" and len(names) != 1:
        raise Error(
            f"{target.location} can hold one array, but the results are "
            f"{words.some(names) or 'none'}. Choose one with --fetch, or save to an .npz."
        )


def hand_over(
    results: Mapping[str, Any], target: Target | None, as_json: bool, report: Mapping[str, Any]
) -> None:
    """The offsets of an output's sequences become blobs of their own, which an npy leaves out."""
    check_room(target, results)
    blobs: dict[str, Any] = {}
    for name, value in results.items():
        if value is None or isinstance(value, list):
            blobs |= {f"{name}_{n}": tensor for n, tensor in enumerate(value or ())}
            continue
        lod = value.lod if isinstance(value, LoDTensor) else []
        # A pack may ask for only an output's shape, which comes as a tuple.
        blobs[name] = value.values if lod else np.array(value) if type(value) is tuple else value
        if target is None or target.format != "npy":
            blobs |= {f"{name}_lod{n}": np.array(level, np.int64) for n, level in enumerate(lod)}
    inventory = Inventory.holding("the results", "results", blobs)
    if target is not None:
        left_out = convert.write(inventory, target, partial=len(blobs) > 1)["left_out"]
        inventory.items = {n: item for n, item in inventory.items.items() if n not in left_out}
    if as_json:
        described = [
            values.described(name, item)
            | ({} if target else values.given(item.read(), everything=True))
            for name, item in inventory.items.items()
        ]
        terminal.print_json({**report, "output": target and target.location, "blobs": described})
    elif target is not None:
        terminal.say(f"Wrote {counted(len(inventory.items), 'blob')} to {target.location}.")
    else:
        for name, item in inventory.items.items():
            terminal.say(f"{name}: {item}", *values.spelled(item.read(), everything=False))
