"""Workspaces and nets in a notebook. Nothing is run or copied, and little of a huge one is read."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from blobnet.base import dtypes, notebook
from blobnet.base.errors import Error
from blobnet.base.notebook import MOST_ROWS, counted
from blobnet.runtime.display import graphviz
from blobnet.runtime.proto.net_pb2 import Argument, NetDef

_MOST_ITEMS = 6
_LONGEST_BYTES = 40
# Graphviz's time grows much faster than the graph.
_MOST_EDGES, _MOST_SECONDS = 600, 3


def workspace_as_html(blobs: Mapping[str, object]) -> str:
    from rich.filesize import decimal

    rows = (
        (name, dtypes.describe(value), decimal(_size(value)), _preview(value))
        for name, value in itertools.islice(blobs.items(), MOST_ROWS)
    )
    summary = f"{counted(len(blobs), 'blob')}, {decimal(sum(map(_size, blobs.values())))}"
    listing = notebook.table(["Blob", "Type", "Size", "Values"], rows)
    return notebook.display("Workspace", summary + _of_which(len(blobs)), listing)


def net_as_html(net: NetDef) -> str:
    rows = (
        (
            position,
            op.type,
            ", ".join(op.input[:MOST_ROWS]),
            ", ".join(op.output[:MOST_ROWS]),
            ", ".join(f"{argument.name}={_value(argument)}" for argument in op.arg[:MOST_ROWS]),
        )
        for position, op in enumerate(net.op[:MOST_ROWS])
    )
    listing = notebook.table(["", "Operator", "Inputs", "Outputs", "Arguments"], rows)
    summary = counted(len(net.op), "operator") + _of_which(len(net.op))
    return notebook.display(f"Net {net.name}", summary, _picture(net), listing)


def _picture(net: NetDef) -> str:
    if not net.op:
        return ""
    if len(net.op) > _MOST_EDGES or sum(len(o.input) + len(o.output) for o in net.op) > _MOST_EDGES:
        return "<p>It is too large to draw here. Save it, and run <code>blobnet draw</code>.</p>"
    try:
        svg = graphviz.operators_and_blobs("", net.op).as_svg(_MOST_SECONDS)
    except Error as error:
        return f"<p>No graph is shown. {notebook.escape(error)}</p>"
    frame = '<div class="tex2jax_ignore mathjax_ignore" style="max-height: 40em; overflow: auto">'
    return f"{frame}{svg[svg.find('<svg') :]}</div>"


def _of_which(count: int) -> str:
    return f"; the first {MOST_ROWS} are listed" * (count > MOST_ROWS)


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    return len(value) if isinstance(value, bytes) else 0


def _preview(value: object) -> str:
    if isinstance(value, np.ndarray):
        return _items(list(value.flat[: _MOST_ITEMS + 1]))
    return _item(value) if isinstance(value, bytes) else ""


def _value(argument: Argument) -> str:
    stored = (value for field, value in argument.ListFields() if field.name != "name")
    value = next(stored, ())
    is_single = isinstance(value, int | float | bytes | Message)
    return _item(value) if is_single else f"[{_items(value[: _MOST_ITEMS + 1])}]"


def _items(items: Sequence[Any]) -> str:
    return ", ".join([*map(_item, items[:_MOST_ITEMS]), *["…"] * (len(items) > _MOST_ITEMS)])


def _item(item: object) -> str:
    if isinstance(item, bytes):
        text = item[:_LONGEST_BYTES].decode(errors="backslashreplace")
        return f'"{text}{"…" * (len(item) > _LONGEST_BYTES)}"'
    if isinstance(item, Message):
        return f"<{type(item).__name__}>"
    return f"{item:.6g}" if isinstance(item, float | np.floating) else str(item)
