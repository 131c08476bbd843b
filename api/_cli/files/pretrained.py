"""One model out of a training state, as transformers' `from_pretrained` wants it."""

import contextlib
import glob
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from blobnet._formats import hugging_face, safetensors
from blobnet.base.errors import Error, MissingBlobError, did_you_mean, listed
from blobnet.db.drivers import atomic, filesystem
from blobnet.db.drivers.local import Replacement
from blobnet.db.records.inventory import Inventory, Item
from blobnet.db.state import paths, subtrees, trees
from blobnet.db.state.selection import Selection
from blobnet.db.state.wrappers import bare

_SIZE = re.compile(r"(?i)(\d{1,15}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?")


def entry_of(inventory: Inventory, name: str, *, keeps_ties: bool) -> Inventory:
    """Give what lies under `name`, with the rest of each name, less what wrappers add to it.

    Unless `keeps_ties`, a tied array is there under only the first of its names.
    """
    blobs, prefix = inventory.named(), name.rstrip("/.")
    with trees.checking(inventory.location):
        whole = inventory.notes["tree"][0] if "tree" in inventory.notes else subtrees.flat(blobs)
        tree, _ = subtrees.select(whole, Selection(None, _relative_to(prefix, blobs)))
        # A scalar of NumPy's holds its leaf, and has no children.
        nodes = ((path, node) for path, node in trees.walk(tree) if not trees.children(node))
        leaves = [(path, leaf) for path, node in nodes for leaf in trees.leaves(node)]
    if not leaves:
        keys = [key for key, _, _ in trees.children(whole)]
        advice = did_you_mean(name, trees.entry_names(whole)) or f" It has {listed(keys[:8])}."
        raise MissingBlobError(f"{inventory.location} has no tensors under {name!r}.{advice}")
    aliases, first = inventory.notes.get("aliases", {}), dict[str, str]()
    items: dict[str, Item] = {}
    ties = {}
    for path, node in leaves:
        own = paths.as_name(path)
        if (stored := first.setdefault(aliases.get(node[1], node[1]), own)) == own:
            items[own] = blobs[node[1]]
        elif keeps_ties:
            ties[own] = stored
        node[1] = own
    kept = subtrees.keeping(tree, {*items, *ties})
    found = inventory.having(items, {"tree": [kept]} | ({"aliases": ties} if ties else {}))
    is_jax = any(node[0] == "jax" for _, node in leaves)
    found.facts = {} if keeps_ties or is_jax else {"metadata": {"format": "pt"}}
    return found


def _relative_to(prefix: str, stored: Iterable[str]) -> Callable[[str], str | None]:
    prefix, names = _uncompiled(f"{prefix}.")[:-1], list(map(_uncompiled, stored))
    is_a_key = any(name.startswith(f"{prefix}/") for name in names)
    # The entry that holds the module, if `prefix` is that of a submodule.
    holder = f"{prefix}/" if is_a_key else prefix[: prefix.rfind("/") + 1]
    ddp = f"{holder}module."
    # A submodule may have that name too, so it is DDP's only where it comes before all else.
    is_wrapped = all(name.startswith(ddp) for name in names if name.startswith(holder))
    if is_wrapped and not f"{prefix}.".startswith(ddp):
        prefix = ddp + prefix[len(holder) :]
    start = re.compile(
        re.escape(prefix.rstrip(".")) + ("/" if is_a_key and not is_wrapped else r"(\.|$)")
    )

    def rest_of(name: str) -> str | None:
        found = start.match(plain := _uncompiled(name))
        return found and (plain[found.end() :] or bare(plain.rpartition("/")[2]))

    return rest_of


def _uncompiled(name: str) -> str:
    return re.sub(r"(?<![^./])(_orig_mod|_(checkpoint|fsdp)_wrapped_module)\.", "", name)


def bytes_in(size: str) -> int:
    found = _SIZE.fullmatch(size.strip())
    power = " kmgt".index((found[2] or " ").lower()) if found else 0
    if not (count := found and int(float(found[1]) * (1024 if found[3] else 1000) ** power)):
        raise Error(f"{size!r:.80} is no size. Give one such as 500MB, 5GB or 2GiB.")
    return count


def write_shards(inventory: Inventory, location: str, most_bytes: int) -> None:
    """Write one file if that will do; or else several, and then their index, which commits them."""
    shards: list[dict[str, Item]] = [{}]
    budget = most_bytes
    for name, item in inventory.items.items():
        if (budget := budget - (item.size or 0)) < 0 and shards[-1]:
            shards.append({})
            budget = most_bytes - (item.size or 0)
        shards[-1][name] = item
    stem, suffix = os.path.splitext(location)
    numbered = [f"{stem}-{n:05d}-of-{len(shards):05d}{suffix}" for n in range(1, len(shards) + 1)]
    files = dict(zip(numbered if len(shards) > 1 else [location], shards, strict=True))
    index = location + hugging_face.INDEX
    with contextlib.ExitStack() as held:
        staged = [held.enter_context(Replacement(path)) for path in files]
        for replacement, items in zip(staged, shards, strict=True):
            with open(replacement.path, "wb") as file:
                safetensors.write(inventory.having(items, inventory.notes), file)
        if any(map(os.path.exists, files.keys() - {location})):
            # Or a reader would take a mix of old shards and new.
            Path(index).unlink(missing_ok=True)
            filesystem.current.sync(os.path.dirname(location) or ".")
        for replacement in staged:
            replacement.publish()
    if len(shards) > 1:
        places = {name: os.path.basename(path) for path, items in files.items() for name in items}
        listing = {"metadata": {"total_size": inventory.size}, "weight_map": places}
        atomic.write_atomically(index, json.dumps(listing, indent=2).encode())
    # Only now, so that a crash leaves one whole model or the other.
    for path in files_at(location):
        if path not in files and (path != index or len(shards) == 1):
            os.unlink(path)


def files_at(location: str) -> list[str]:
    """Give the files that a model of this name has now: one, or an index and its shards."""
    (stem, suffix), digits = map(glob.escape, os.path.splitext(location)), "[0-9]" * 5
    main = filter(os.path.exists, (location, location + hugging_face.INDEX))
    return [*main, *sorted(glob.glob(f"{stem}-{digits}-of-{digits}{suffix}"))]
