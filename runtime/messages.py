"""Nets and plans as files and bytes, in protobuf's binary form, its text form or its JSON."""

import base64
import os
import re
import textwrap
import typing
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import empty_pb2, json_format, text_format
from google.protobuf.message import DecodeError, Message

from blobnet.base.errors import CorruptDBError, Error
from blobnet.db import locations
from blobnet.db.drivers import explaining
from blobnet.db.drivers.atomic import write_atomically
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef, PlanDef
from blobnet.runtime.schemas.schema import operators

M = TypeVar("M", bound=Message)

_TEXT_SUFFIXES = {".pbtxt", ".prototxt", ".textproto", ".txt"}
# The binary form cannot do without control bytes, and the other two escape them.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Protobuf's binary parser has the same limit, so no deeper message could be copied or saved.
_DEEPEST = 100
_LARGEST = 2**31
_STRING_COMMENT_OR_BRACKET = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|[{}<>]""")
_STRING_ARGUMENT = re.compile(r'"(?:s|strings)"\s*:[\s[]*"([^"\\]*)"')
_BASE64 = re.compile(r"[\w+/-]*={0,2}", re.ASCII)
# How a binary net, plan or Paddle program starts, and a minidb with a key of that size does not.
_FIRST_FIELD = re.compile(rb"[\x0a\x12](?!\0\0\0)")
_NAMES_STEPS = re.compile(rb"execution_step|executionStep")


def is_binary(data: bytes) -> bool:
    return bool(_CONTROL_BYTE.search(data))


def parse(kind: type[M], data: bytes, source: str) -> M:
    """Parse any of the forms. `source` names the data in errors."""
    message = kind()
    try:
        if is_binary(data):
            message.ParseFromString(data)
            _refuse_invalid_text(message)
        elif (text := data.decode("utf-8-sig")).lstrip().startswith("{"):
            _refuse_plain_strings(text)
            json_format.Parse(text, message, max_recursion_depth=_DEEPEST)
            _refuse_decoded_words(message)
        else:
            _refuse_deep_nesting(text)
            text_format.Parse(text, message)
    except (DecodeError, UnicodeDecodeError, text_format.ParseError, json_format.Error) as error:
        # The text parser quotes the whole line, which may hold all of a model's weights.
        cause = textwrap.shorten(str(error)[:2000], 400, placeholder=" ...").removesuffix(".")
        if isinstance(error, DecodeError) and _is_broken(data):
            raise CorruptDBError(
                f"Cannot read {source}: it is cut short or damaged. Use another copy."
            ) from error
        raise Error(
            f"Cannot read {source} as a {kind.__name__}: {cause}. "
            "It must be a whole binary protobuf message, or the text form or JSON in UTF-8."
        ) from error
    return message


def _is_broken(data: bytes) -> bool:
    """Tell damage from a whole message of another kind, and from a file that never was one."""
    try:
        empty_pb2.Empty.FromString(data)
    except DecodeError:
        return bool(_FIRST_FIELD.match(data))
    return False


def _refuse_invalid_text(message: Message) -> None:
    """The binary parser lets it pass, and hands it out as bytes where all expect a string."""
    for field, value in message.ListFields():
        items: Any = [value] if isinstance(value, str | bytes | Message) else value
        if field.type == field.TYPE_MESSAGE:
            for item in items:
                _refuse_invalid_text(item)
        elif field.type == field.TYPE_STRING and any(isinstance(item, bytes) for item in items):
            raise DecodeError(f"a field {field.name!r} is not valid UTF-8")


def _refuse_plain_strings(text: str) -> None:
    """Protobuf would take almost any text for base64, and give other bytes without a word."""
    for string in _STRING_ARGUMENT.findall(text):
        if len(string) % 4 or not _BASE64.fullmatch(string):
            raise json_format.ParseError(f"string arguments are base64, and {string!r:.80} is not")


def _refuse_decoded_words(message: Message) -> None:
    """A word such as "NCHW" is valid base64 too, but seldom of text, which a `str` must be."""
    nets = message.network if isinstance(message, PlanDef) else [message]
    for op in dataflow.walk(op for net in nets if isinstance(net, NetDef) for op in net.op):
        for argument in op.arg:
            for data in (argument.s, *argument.strings):
                if not _is_text(data) and _takes_text(op.type, argument.name):
                    word = base64.b64encode(data)
                    raise json_format.ParseError(
                        f"string arguments are base64, so {argument.name!r} of {op.type} must be "
                        f"{base64.b64encode(word).decode()!r:.80} to mean {word.decode()!r:.60}"
                    )


def _is_text(data: bytes) -> bool:
    return not is_binary(data) and data.decode(errors="ignore").encode() == data


def _takes_text(op_type: str, name: str) -> bool:
    parameter = operators[op_type].signature.arguments.get(name) if op_type in operators else None
    return parameter is not None and _is_textual(parameter.annotation)


def _is_textual(annotation: Any) -> bool:
    inner = typing.get_args(annotation)
    return annotation is str or isinstance(annotation, str) or any(map(_is_textual, inner))


def _refuse_deep_nesting(text: str) -> None:
    depth = 0
    for token in _STRING_COMMENT_OR_BRACKET.finditer(text):
        depth += (token[0] in "{<") - (token[0] in "}>")
        if depth >= _DEEPEST:
            raise text_format.ParseError(f"messages nest more than {_DEEPEST} deep")


def parse_net_or_plan(data: bytes, source: str) -> NetDef | PlanDef:
    """Parse a net that has operators, or a plan that has steps."""
    try:
        net = parse(NetDef, data, source)
        # A binary plan may parse as a net, whose operators then have no types.
        if net.op and all(op.type for op in net.op):
            return net
        cause = "an operator has no type" if net.op else "it holds no operators"
        raise Error(f"Cannot read {source} as a net or a plan: {cause}. Check the file.")
    except Error as not_a_net:
        try:
            plan = parse(PlanDef, data, source)
        except Error:
            if _NAMES_STEPS.search(data):
                raise
            raise not_a_net from not_a_net.__cause__
        if plan.execution_step and plan.network:
            return plan
        raise


def within_limit(path: str | os.PathLike[str]) -> Path:
    """Refuse a file that is too large to be one message, before it is read into memory."""
    path = locations.checked(path)
    if os.path.isfile(path) and os.path.getsize(path) >= _LARGEST:
        raise Error(f"Cannot read {path}: no net, plan or pack reaches 2 GiB. Check the path.")
    return Path(path)


def read(kind: type[M], path: str | os.PathLike[str]) -> M:
    try:
        data = within_limit(path).read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not data.strip():
        raise Error(f"Cannot read {path} as a {kind.__name__}: the file is empty.")
    return parse(kind, data, os.fspath(path))


def write(message: Message, path: str | os.PathLike[str]) -> None:
    """Write the text form or JSON if the suffix asks for it, and otherwise the binary form."""
    suffix = Path(path).suffix
    if suffix in _TEXT_SUFFIXES:
        data = text_format.MessageToString(message).encode()
    elif suffix == ".json":
        data = f"{json_format.MessageToJson(message, preserving_proto_field_name=True)}\n".encode()
    else:
        data = message.SerializeToString()
    with explaining("write", location := locations.checked(path)):
        write_atomically(location, data)
