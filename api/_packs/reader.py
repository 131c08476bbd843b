"""`read_pack`: opens a pack, and checks its container, ciphers, parser, name and version."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from blobnet import _files
from blobnet._packs import container, payloads
from blobnet.base.errors import CorruptDBError, Error, warn
from blobnet.db import locations

NEWEST_KNOWN = (1, 13, 0)

_AES = "AES_default"
_DEFAULT_KEY = bytes(range(32))
_BLOCK, _LENGTH = 16, 8
_VERSION = re.compile(r"v?([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:\.([0-9]{1,9}))?")


@dataclasses.dataclass(frozen=True)
class Pack:
    """The contents of a pack, as `blobnet.read_pack` returns them.

    Attributes:
        name: The model's name.
        payload: The model's bytes, decrypted.
        info: The settings, parsed from JSON. None if there are none, or their `valid` is false.
    """

    name: str
    payload: bytes = dataclasses.field(repr=False)
    info: dict[str, Any] | None


def read_pack(path: str | os.PathLike[str], key: bytes | None = None) -> Pack:
    """Read a pack, which is a MegEngine Lite model file, without loading the model in it.

    Args:
        path: The pack's file.
        key: The 32-byte key of a pack encrypted with `AES_default`. By default, MegEngine's own.

    Returns:
        A `Pack` with `name`, `payload` and `info`.

    Raises:
        CorruptDBError: The pack is damaged.
        Error: The file cannot be read, uses an unsupported cipher, or has invalid settings.
    """
    source = locations.checked(path)
    return open_pack(_files.read(Path(source)), source, key)


def open_pack(data: bytes, source: str, key: bytes | None) -> Pack:
    found, info = container.parse(data, source), None
    payload = _decrypt(found.model, found.model_cipher, key, source)
    if found.info:
        if found.info_parser != container.DEFAULT_PARSER:
            raise Error(
                f"Cannot open {source}: its info needs the parser {found.info_parser!r:.80}, and "
                f"blobnet has only {container.DEFAULT_PARSER!r}."
            )
        text = _decrypt(found.info, found.info_cipher, key, source)
        advice = "Check the key." if found.info_cipher == _AES else "Mend it, and pack again."
        info = checked_info(parse_info(text, source, advice), found.name, source)
    if payloads.is_ours(payload):
        payloads.split(payload, source)
    return Pack(found.name, payload, info)


def _decrypt(data: bytes, cipher: str, key: bytes | None, source: str) -> bytes:
    if cipher == container.PLAIN:
        return data
    if cipher != _AES:
        raise Error(
            f"Cannot open {source}: it is encrypted with {cipher!r:.80}, and blobnet reads only "
            f"{_AES!r}. Pack it again with that, or with none."
        )
    if key is not None and not (
        isinstance(key, bytes | bytearray) and len(key) == len(_DEFAULT_KEY)
    ):
        raise Error(f"Cannot open {source}: the key for {_AES} must be 32 bytes.")
    try:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    except ImportError:
        raise Error(f"{source} is encrypted. Run `pip install cryptography`.") from None
    start, blocks, size = data[:_BLOCK], data[_BLOCK:-_LENGTH], int.from_bytes(data[-_LENGTH:])
    if (
        len(data) % _BLOCK != _LENGTH
        or len(start) < _BLOCK
        or not 0 <= len(blocks) - size <= _BLOCK
    ):
        raise CorruptDBError(f"Cannot open {source}: an encrypted part is cut. Use another copy.")
    decryptor = Cipher(algorithms.AES(key or _DEFAULT_KEY), modes.CBC(start)).decryptor()
    return (decryptor.update(blocks) + decryptor.finalize())[:size]


def parse_info(text: bytes, source: str, advice: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (RecursionError, ValueError) as error:
        raise Error(f"Cannot read the info of {source} as JSON: {error}. {advice}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r:.80} has two values")
        found[key] = value
    return found


def checked_info(info: Any, name: str, source: str) -> dict[str, Any] | None:
    """Give the info, or None if it says that it is not valid."""
    if not isinstance(info, dict):
        raise Error(f"The info of {source} must be a JSON object, not a {type(info).__name__}.")
    for key, kind in {"valid": bool, "name": str, "version": str}.items():
        if not isinstance(info.get(key), kind):
            wanted = "true or false" if kind is bool else "a string"
            raise Error(f"The info of {source} needs the key {key!r}, which must be {wanted}.")
        if not info["valid"]:
            return None
    if info["name"] != name:
        raise Error(
            f"Cannot open {source}: it holds the model {name!r:.80}, but its info is for "
            f"{info['name']!r:.80}. Pack it again with its own info."
        )
    version = _VERSION.fullmatch(info["version"].strip())
    if version is None:
        raise Error(
            f"The info of {source} has the version {info['version']!r:.80}. Write it as '1.9.0'."
        )
    if tuple(map(int, version.groups("0"))) > NEWEST_KNOWN:
        warn(
            f"{source} was packed for version {info['version']!r}, newer than any that blobnet "
            "knows. Its settings may mean something else."
        )
    return info
