"""Tells whether a net has changed, as cheaply as what has been done with it allows."""

import sys
from typing import Any

import xxhash
from google.protobuf.message import Message

from blobnet.runtime.proto.net_pb2 import NetDef


class Revisions:
    """A net's own methods only append to its message, so its lengths show what they did.

    Whoever has been lent the message may change anything in it, of which protobuf keeps no record.
    Then only the content tells, for as long as anyone holds the message or a part of it.
    """

    def __init__(self) -> None:
        self._lengths, self._digest = (-1, -1, -1), b""
        self._is_newly_lent = self._is_held = False

    def lend(self) -> None:
        self._is_newly_lent = True

    def current(self, owner: Any) -> bytes:
        """Give a value that changes whenever the message in `owner._proto` does."""
        if self._is_newly_lent:
            self._is_newly_lent, self._lengths = False, (-1, -1, -1)
            self._is_held = _is_held([owner._proto], others=1)
        net: NetDef = owner._proto
        lengths = len(net.op), len(net.external_input), len(net.external_output)
        if self._is_held or lengths != self._lengths:
            self._lengths, self._digest = lengths, xxhash.xxh3_128_digest(net.SerializeToString())
        return self._digest


def _references(box: list[Any]) -> int:
    return sys.getrefcount(box[0])


_OF_A_BOX_ALONE = _references([object()])


def _is_held(waiting: list[Any], others: int) -> bool:
    """Protobuf has one Python object for each part, for as long as anything refers to that.

    A part that is not set yet refers to its parent. Besides `waiting`, the first has `others`.
    """
    while waiting:
        box = [waiting.pop()]
        if _references(box) > _OF_A_BOX_ALONE + others:
            return True
        others = 0
        if isinstance(box[0], Message):
            waiting += [
                x for _, x in box[0].ListFields() if not isinstance(x, int | float | str | bytes)
            ]
        elif len(box[0]) and isinstance(box[0][0], Message):
            waiting += box[0]
    return False
