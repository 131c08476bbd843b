"""Embeddings, and pooling over sequences."""

from typing import Literal

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.errors import Error
from blobnet.runtime.schemas.versions import bugfix, new_argument


@translates("lookup_table", slots="Ids W", keeps_sequences=True)
def lookup_table(net: Builder, ids: str, w: str, *, padding_idx: int = -1) -> str:
    return lookup_table_v2(net, net.add("Squeeze", ids, dims=[-1]), w, padding_idx=padding_idx)


changed(
    "lookup_table",
    "Let a parameter server choose which ids get a row.",
    new_argument("entry_config", "The server's rule for admitting an id in training.", ""),
)


@translates("lookup_table_v2", slots="Ids W", keeps_sequences=True)
def lookup_table_v2(net: Builder, ids: str, w: str, *, padding_idx: int = -1) -> str:
    return net.add("Embedding", w, ids, padding_id=None if padding_idx == -1 else padding_idx)


changed(
    "lookup_table_v2",
    "Take int32 ids as well as int64 ones.",
    bugfix("Only int64 ids were accepted. Those give the same rows as before."),
    upgrade=lambda attributes: attributes,
)


@translates("sequence_pool")
def sequence_pool(
    net: Builder,
    x: str,
    *,
    pooltype: Literal["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"] = "AVERAGE",
    pad_value: float = 0.0,
) -> str:
    if (cut := net.sequences.get(x)) is None:
        raise Error(f"{x!r} has no sequences to pool, since no input's LoD reaches it")
    if cut.lengths in net.tensors:
        raise Error(f"the variable {cut.lengths!r} has the name that blobnet needs for lengths")
    mode = "mean" if pooltype == "AVERAGE" else pooltype.lower()
    pooled = net.add("LengthsPool", x, cut.lengths, mode=mode, if_empty=pad_value)
    net.sequences[pooled] = cut._replace(pooled=cut.pooled + 1)
    return pooled
