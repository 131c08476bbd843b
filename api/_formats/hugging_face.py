"""A model's folder from Hugging Face: one file of weights, or several and their index."""

import contextlib
import json
import re
from pathlib import Path

from blobnet import _files
from blobnet.base.errors import Error, damage, listed
from blobnet.db.access import by_format
from blobnet.db.foreign import refusals
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.records.inventory import Fault, Inventory

INDEX = ".index.json"
_INDEX = r"\.index(\.\w+)?\.json"
# In the order in which transformers looks for them. Variants, such as "model.fp16", come last.
_WEIGHTS = (
    r"model\.safetensors",
    r"model\.safetensors\.index\.json",
    r"pytorch_model\.bin",
    r"pytorch_model\.bin\.index\.json",
    r"\w*model\.safetensors(\.index\.json)?",
    r"\w*model\.bin(\.index\.json)?",
    rf"\w*model(\.\w+\.safetensors|.*\.safetensors{_INDEX})",
    rf"\w*model\.\w+\.bin|.*{_INDEX}",
)
_LARGEST_INDEX = 1 << 27


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    main = _main_file(path) if path.is_dir() else path
    if not re.search(f"{_INDEX}$", main.name):
        return _open(main, held)
    files = _weight_map(main)
    shards = {}
    for file in dict.fromkeys(files.values()):
        if not (shard := _files.inside(main.parent, file)).exists():
            raise damage(
                str(path), f"its {file!r:.200} is missing, so the download may have stopped"
            )
        shards[file] = _open(shard, held)
    named = {file: shard.named() for file, shard in shards.items()}
    whole = Inventory(
        str(main), "hugging face", {}, has_checksums=all(s.has_checksums for s in shards.values())
    )
    whole.faults = [fault for shard in shards.values() for fault in shard.faults]
    for name, file in files.items():
        if name in named[file]:
            whole.items[name] = named[file][name]
        else:
            whole.faults.append(Fault(name, f"{file:.200} does not hold it, as the index says"))
    if any(shard.format == "pytorch" for shard in shards.values()):
        whole.notes["tree"] = [["dict", *(x for n in whole.items for x in (n, ["torch", n]))]]
    elif metadata := next(iter(shards.values()), whole).facts.get("metadata"):
        whole.facts["metadata"] = metadata
    return whole


def _main_file(folder: Path) -> Path:
    names = sorted(file.name for file in folder.iterdir())
    for pattern in _WEIGHTS:
        match [name for name in names if re.fullmatch(pattern, name)]:
            case [name]:
                return folder / name
            case [_, *_] as several:
                raise Error(f"{folder} holds several models: {listed(several)}. Name one.")
    if steps := [name for name in names if re.fullmatch(r"checkpoint-\d{1,18}", name)]:
        newest = max(steps, key=lambda name: int(name.partition("-")[2]))
        raise Error(
            f"{folder} holds the checkpoints of a Hugging Face Trainer. "
            f"Name one, such as {folder / newest}."
        )
    raise Error(
        f"Cannot load {folder}: it holds shards of a Hugging Face model, but not their index. "
        f"Download its *{INDEX} too, or name one shard."
    )


def _weight_map(index: Path) -> dict[str, str]:
    if index.stat().st_size > _LARGEST_INDEX:
        raise Error(f"Cannot load {index}: an index may have 128 MiB at most. Check the path.")
    try:
        files: dict[str, str] = json.loads(_files.read(index))["weight_map"]
        if not all(isinstance(file, str) for file in files.values()):
            raise TypeError("a file's name is not a string")
        if not files:
            raise ValueError("it names no tensor")
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damage(str(index), f"it is no JSON with a weight_map ({error!r:.200})") from None
    return files


def _open(file: Path, held: contextlib.ExitStack) -> Inventory:
    refusals.refuse_stand_ins(Specimen(str(file)))
    if file.exists() and not file.is_file():
        raise Error(f"Cannot read {file}: it is not a regular file. Download the model again.")
    reader = "safetensors" if file.suffix == ".safetensors" else "pytorch"
    return by_format.open_foreign(reader, str(file), held)
