"""A rank's part in reuse: it checks the last step's pieces, and finds the rows that differ."""

import functools
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from blobnet.base import regions
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, UnexpectedNaNError
from blobnet.db.records import floats, inventory, numbers
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.deferred import Deferred
from blobnet.db.shards import comparisons, patches, pieces
from blobnet.db.shards.history import RowDigests
from blobnet.db.shards.parts import Parts
from blobnet.db.shards.pieces import Cut, Holdings
from blobnet.db.shards.table import Patch, Piece

# In bytes. A smaller piece is compared by its digest, and written whole if that differs.
_WORTH_PATCHING = 1 << 12
_WORTH_A_THREAD = 1 << 16
# Of a piece's rows, how many its patches may hold between them. More would slow a restore, and
# fewer would mean writing it whole more often. Short rows pay for their gaps too, and so get more.
_MOST_PATCHED, _MOST_PATCHED_IF_SHORT, _SHORT_ROW = 1 / 3, 0.45, 32


class Errand(NamedTuple):
    """What rank 0 asks of a rank."""

    # The last step, if there is one.
    source: str | None
    # The save that made it, if it lies in a store and is known to be as that save left it.
    intact_save: str | None
    # By their places among the rank's cuts: the pieces to look at, each as the last step has it.
    pieces: dict[int, Piece | None]
    # The parts whose patches are to be merged into the new ones.
    merged: Collection[str]


class Finding(NamedTuple):
    digest: str
    # The old patches that stay; None if the piece must be written whole.
    patches: tuple[Patch, ...] | None = None
    new_rows: int = 0


class Findings(NamedTuple):
    pieces: dict[int, Finding]
    damage: str | None


class Changes:
    """`known` stands in for the last step's rows, where that lies in a store.

    Attributes:
        digests: The same for the next step.
    """

    def __init__(
        self,
        held: Holdings,
        options: Callable[[str], ChunkOptions],
        errand: Errand,
        known: RowDigests,
    ) -> None:
        self._held, self._options, self._errand, self._known = held, options, errand, known
        self._parts = Parts(errand.source or "")
        self._is_far = errand.source is not None and comparisons.is_far(errand.source)
        self._found: dict[int, Finding] = {}
        self._gaps: dict[int, Tensor] = {}
        self._damage: str | None = None
        self._scratch = threading.local()
        self.digests: RowDigests = {}

    def find(self) -> Findings:
        try:
            inventory.run(self._tasks(), self._is_far and not self._known)
        finally:
            self._parts.close()
            self._scratch = threading.local()
        return Findings(self._found, self._damage)

    def patches_at(self, places: Sequence[int]) -> dict[str, Deferred]:
        """Give the blobs of a part of patches."""
        blobs = {}
        for place in places:
            cut, gaps = self._held.cuts[place], self._gaps[place]
            row = patches.grid_of(cut.box.shape)[1] * cut.value.itemsize
            size = self._found[place].new_rows * row + len(gaps)
            encode = functools.partial(self._encode, cut, gaps)
            blobs[patches.record_name(cut.name, cut.box)] = Deferred(gaps.dtype, (size,), encode)
        return blobs

    def _encode(self, cut: Cut, gaps: Tensor) -> Tensor:
        options = self._options(cut.name)
        values = _as_stored(patches.take_rows(cut.value, patches.decode_gaps(gaps)), options)
        if options.refuses_nan and floats.is_float(values.dtype) and floats.has_nan(values):
            raise UnexpectedNaNError
        return patches.encode(values, gaps)

    def _tasks(self) -> Iterator[Callable[[], None]]:
        for place, old in self._errand.pieces.items():
            cut = self._held.cuts[place]
            size, is_cut = pieces.size_of(cut.value), self._held.kinds[cut.name].dtype is not None
            if is_cut and size >= _WORTH_PATCHING:
                digest, look = comparisons.sample_of(cut.value), self._compare
                is_promising = old is not None and comparisons.are_akin(digest, old.digest)
            else:
                digest = cut.digest or pieces.digest_of(cut.value, self._options(cut.name))
                is_promising, look = old is not None and digest == old.digest, self._check
            self._found[place] = Finding(digest)
            if old is not None and is_promising and self._damage is None:
                task = functools.partial(self._noting_damage, look, place, cut, old)
                if size >= _WORTH_A_THREAD or self._is_far:
                    yield task
                else:
                    task()

    def _noting_damage(self, look: Callable[..., None], *arguments: Any) -> None:
        try:
            look(*arguments)
        except Error as error:
            self._damage = str(error)

    def _check(self, place: int, cut: Cut, old: Piece) -> None:
        if self._errand.intact_save is None:
            for task in self._parts.base(cut.name, self._held.kinds[cut.name], old).tasks():
                task()
        self._found[place] = self._found[place]._replace(patches=())

    def _compare(self, place: int, cut: Cut, old: Piece) -> None:
        kind = self._held.kinds[cut.name]
        read = functools.cache(functools.partial(self._parts.patch, cut.name, kind, old))
        new = comparisons.as_words(_as_stored(cut.value, self._options(cut.name)))
        if self._is_far:
            self.digests[cut.name, kind.type, cut.box] = digests = comparisons.digests_of(new)
        if self._is_far and (known := self._known.get((cut.name, kind.type, cut.box))) is not None:
            changed = comparisons.differing_rows(digests, known)
        else:
            stored = self._read(cut, old, read)
            changed = comparisons.differing_rows(new, comparisons.as_words(stored))

        def joined_with(merged: Sequence[Patch]) -> Tensor:
            if not merged:
                return changed
            is_chosen = np.zeros(len(new), bool)
            for rows in (changed, *(read(patch).numbers for patch in merged)):
                is_chosen[rows] = True
            return np.flatnonzero(is_chosen)

        most = len(new) * (_MOST_PATCHED_IF_SHORT if new[0].nbytes < _SHORT_ROW else _MOST_PATCHED)
        kept = tuple(patch for patch in old.patches if patch.part not in self._errand.merged)
        rows = joined_with([patch for patch in old.patches if patch not in kept])
        if len(rows) + sum(patch.rows for patch in kept) > most:
            # If the same rows change again and again, one patch of them all is small.
            kept, rows = (), joined_with(old.patches)
            if len(rows) > (most / 2 if old.patches else most):
                return
        if len(rows):
            self._gaps[place] = patches.encode_gaps(rows)
        self._found[place] = Finding(self._found[place].digest, kept, len(rows))

    def _read(self, cut: Cut, old: Piece, read: Callable[[Patch], patches.Rows]) -> Tensor:
        """Into memory that the thread uses again, since fresh pages cost more than the read."""
        kind, whole = self._held.kinds[cut.name], regions.whole(cut.box.shape)
        if len(getattr(self._scratch, "buffer", ())) < cut.value.nbytes:
            self._scratch.buffer = np.empty(cut.value.nbytes, np.uint8)
        stored: Tensor = np.ndarray(cut.box.shape, kind.dtype, self._scratch.buffer)
        for task in self._parts.base(cut.name, kind, old).tasks(whole, stored):
            task()
        for patch in old.patches:
            read(patch).apply(cut.box.shape, whole, stored)
        return stored


def _as_stored(array: Tensor, options: ChunkOptions) -> Tensor:
    """Give the elements that a load would, in C order."""
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    if options.bfloat16 and array.dtype == np.float32:
        halves = numbers.encode_bfloat16(array.reshape(-1))
        numbers.decode_bfloat16(halves, (array := np.empty_like(array)).reshape(-1))
    return array
