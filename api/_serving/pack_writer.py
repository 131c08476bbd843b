"""`pack`: writes a model and its settings as one file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blobnet import _files
from blobnet._packs import container, payloads, reader, settings
from blobnet._serving import sources
from blobnet._serving.sources import ModelSource, ParametersSource, Source
from blobnet.base.errors import Error
from blobnet.db import locations
from blobnet.db.drivers import explaining
from blobnet.db.drivers.atomic import write_atomically


def pack(
    path: str | os.PathLike[str],
    model: ModelSource,
    params: ParametersSource = None,
    info: Mapping[str, Any] | str | os.PathLike[str] | None = None,
) -> None:
    """Write a model, its parameters and its settings as one file, called a pack.

    A pack is MegEngine Lite's container, which `Predictor.load` reads. It is written atomically and
    unencrypted. This needs the `packs` extra.

    Args:
        path: The file to write.
        model: Any model that `Predictor.load` accepts, or a MegEngine graph.
        params: The model's parameters, as for `Predictor.load`.
        info: The settings, as a mapping or the path of a JSON file. `valid`, `name` and `version`
            are filled in if they are missing. Each key's type is checked now, and its meaning when
            the pack is loaded. If `model` is a pack, the default is its own info.

    Raises:
        Error: The model cannot be read, `info` is invalid, or `path` cannot be written.
    """
    target = locations.checked(path)
    name = Path(target).stem
    part, parameters = sources.find(model, params)
    if isinstance(part.content, bytes) and part.content.startswith(container.MAGIC):
        inner = reader.open_pack(part.content, part.name, None)
        part, info = Source(part.name, inner.payload), inner.info if info is None else info
    text = None
    if info is not None:
        version = ".".join(map(str, reader.NEWEST_KNOWN))
        whole = {"valid": True, "name": name, "version": version, **_as_mapping(info, target)}
        name = str(whole["name"])
        try:
            text = json.dumps(whole, indent=1, allow_nan=False).encode()
        except (RecursionError, TypeError, ValueError) as error:
            raise Error(f"The info for {target} cannot be written as JSON: {error}.") from error
        if valid := reader.checked_info(json.loads(text), name, target):
            settings.parse(valid, target)
    if name.encode(errors="replace").decode() != name:
        raise Error(f"The name {name!r:.80} for {target} is not valid text. Give the info another.")
    payload = _payload(part, parameters)
    plain, parser = container.PLAIN, container.DEFAULT_PARSER
    data = container.build(container.Container(name, plain, parser, plain, text, payload))
    with explaining("write", target):
        write_atomically(target, data)


def _as_mapping(info: Any, target: str) -> Mapping[str, Any]:
    if isinstance(info, str | os.PathLike):
        info = reader.parse_info(_files.read(Path(info)), os.fspath(info), "Mend the file.")
    if not isinstance(info, Mapping):
        raise Error(f"The info for {target} must be a mapping, not a {type(info).__name__}.")
    return info


def _payload(model: Source, params: Source | None) -> bytes:
    if isinstance(model.content, bytes) and payloads.is_megengine_graph(model.content):
        if params is not None:
            raise Error(f"{model.name} holds its own parameters. Leave out {params.name}.")
        return model.content
    return sources.as_payload(model, params)
