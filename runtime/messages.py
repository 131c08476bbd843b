"""Nets and plans as files and bytes, in protobuf's binary form or its text form."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from blobnet.db.drivers import explaining
from blobnet.db.drivers.staging import write_atomically
from blobnet.db.errors import Error

M = TypeVar("M", bound=Message)

_TEXT_SUFFIXES = {".pbtxt", ".prototxt", ".textproto", ".txt"}
# The binary form cannot do without control bytes, and the text form escapes them.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Protobuf's binary parser has the same limit, so no deeper message could be copied or saved.
_DEEPEST = 100
_STRING_COMMENT_OR_BRACKET = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|[{}<>]""")


def parse(kind: type[M], data: bytes, source: str) -> M:
    """Parse either form. `source` names the data in errors."""
    message = kind()
    try:
        if _CONTROL_BYTE.search(data):
            message.ParseFromString(data)
            _refuse_invalid_text(message)
        else:
            text = data.decode("utf-8-sig")
            _refuse_deep_nesting(text)
            text_format.Parse(text, message)
    except (DecodeError, UnicodeDecodeError, text_format.ParseError) as error:
        raise Error(
            f"Cannot read {source} as a {kind.__name__}: {error}. "
            "It must be a whole binary protobuf message, or the text form in UTF-8."
        ) from error
    return message


def _refuse_invalid_text(message: Message) -> None:
    """The binary parser lets it pass, and hands it out as bytes where all expect a string."""
    for field, value in message.ListFields():
        items: Any = [value] if isinstance(value, str | bytes | Message) else value
        if field.type == field.TYPE_MESSAGE:
            for item in items:
                _refuse_invalid_text(item)
        elif field.type == field.TYPE_STRING and any(isinstance(item, bytes) for item in items):
            raise DecodeError(f"a field {field.name!r} is not valid UTF-8")


def _refuse_deep_nesting(text: str) -> None:
    depth = 0
    for token in _STRING_COMMENT_OR_BRACKET.finditer(text):
        depth += (token[0] in "{<") - (token[0] in "}>")
        if depth >= _DEEPEST:
            raise text_format.ParseError(f"messages nest more than {_DEEPEST} deep")


def read(kind: type[M], path: str | os.PathLike[str]) -> M:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not data.strip():
        raise Error(f"Cannot read {path} as a {kind.__name__}: the file is empty.")
    return parse(kind, data, os.fspath(path))


def write(message: Message, path: str | os.PathLike[str]) -> None:
    """Write the text form if the suffix asks for it, and otherwise the binary one."""
    as_text = Path(path).suffix in _TEXT_SUFFIXES
    data = text_format.MessageToString(message).encode() if as_text else message.SerializeToString()
    with explaining("write", os.fspath(path)):
        write_atomically(os.fspath(path), data)
