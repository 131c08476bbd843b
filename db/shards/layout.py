"""All the ranks' pieces, as rank 0 sees them. There may be a million, so they are columns."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from blobnet.base.boxes import Box, tiling_fault
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.db.shards.pieces import Holdings, size_of
from blobnet.db.shards.table import Kind
from blobnet.db.state.flat_state import Flat

# In place of a rank, for a piece that all of them hold.
EVERY_RANK = -1


class Offer(NamedTuple):
    """A rank's pieces. Rank 0 speaks for all of the blobs and pieces that they share."""

    kinds: dict[str, Kind]
    names: list[str]
    # For each piece, its start and its shape, padded with the 0 and 1 of further axes.
    boxes: Tensor
    digests: Tensor
    sizes: Tensor
    shared: int

    @classmethod
    def of(cls, flat: Flat, held: Holdings, rank: int) -> Self:
        cuts = held.cuts[held.shared if rank else 0 :]
        axes = max((len(cut.box.shape) for cut in cuts), default=0)
        zeros, ones = (0,) * axes, (1,) * axes
        boxes = [(*(a + zeros)[:axes], *(b + ones)[:axes]) for _, (a, b), _, _ in cuts]
        return cls(
            {name: kind for name, kind in held.kinds.items() if not rank or name in flat.own},
            [cut.name for cut in cuts],
            np.array(boxes, np.int64).reshape(len(cuts), 2, axes),
            np.array([cut.digest for cut in cuts], "S"),
            np.array([size_of(cut.value) for cut in cuts], np.int64),
            held.shared,
        )


class Layout:
    """The distinct pieces, by blob and then by position. They make up each blob exactly.

    Attributes:
        blobs, boxes, digests, sizes: For each piece: its blob's number among `kinds`, and so on.
        ranks, places: For each copy of a piece: who holds it, and where among that rank's cuts.
        copies: For each piece, the number of its first copy; and at the end, the count of them.
    """

    def __init__(self, location: str, offers: Sequence[Offer]) -> None:
        self._location = location
        self.kinds = self._joined_kinds(offers)
        numbers = dict(zip(self.kinds, itertools.count()))
        names = itertools.chain.from_iterable(offer.names for offer in offers)
        blobs = np.fromiter(map(numbers.__getitem__, names), np.int64)
        axes = max(len(kind.shape or ()) for kind in (Kind("", ()), *self.kinds.values()))
        boxes = np.concatenate([_padded(offer.boxes, axes) for offer in offers])
        counts = [len(offer.names) for offer in offers]
        ranks = np.repeat(np.arange(len(offers)), counts)
        places = np.concatenate([np.arange(count) for count in counts])
        places[counts[0] :] += offers[0].shared
        ranks[: offers[0].shared] = EVERY_RANK

        keys = np.column_stack([blobs, boxes.reshape(len(boxes), 2 * axes)])
        order = np.lexsort(keys.T[::-1])
        is_first: Tensor = np.any(np.diff(keys[order], axis=0, prepend=-1), axis=1)
        self.ranks, self.places = ranks[order], places[order]
        self.copies = np.append(np.flatnonzero(is_first), len(order))
        digests = np.concatenate([offer.digests for offer in offers])[order]
        self.blobs, self.boxes = blobs[order[is_first]], boxes[order[is_first]]
        self.digests = digests[is_first]
        self.sizes = np.concatenate([offer.sizes for offer in offers])[order[is_first]]
        self._check_copies(digests, is_first)
        self._check_tilings()

    def by_blob(self) -> Iterator[tuple[str, Kind, range]]:
        """Give each blob with the numbers of its pieces."""
        edges = np.searchsorted(self.blobs, np.arange(len(self.kinds) + 1)).tolist()
        for (name, kind), ends in zip(self.kinds.items(), itertools.pairwise(edges), strict=True):
            yield name, kind, range(*ends)

    def boxes_of(self, kind: Kind, pieces: range) -> Tensor:
        return self.boxes[pieces.start : pieces.stop, :, : len(kind.shape or ())]

    def pieces(self) -> Iterator[tuple[str, Kind, Box]]:
        for name, kind, pieces in self.by_blob():
            for start, shape in self.boxes_of(kind, pieces).tolist():
                yield name, kind, Box(tuple(start), tuple(shape))

    def _joined_kinds(self, offers: Sequence[Offer]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {}
        for rank, offer in enumerate(offers):
            for name, kind in offer.kinds.items():
                if kinds.setdefault(name, kind) != kind:
                    raise self._refusal(name, f"it is {kinds[name]}, but {kind} on rank {rank}")
        return kinds

    def _check_copies(self, digests: Tensor, is_first: Tensor) -> None:
        # A piece has no digest only if its rank took it for the one copy.
        differs = (digests[1:] != digests[:-1]) | (digests[1:] == b"")
        for copy in np.flatnonzero(differs & ~is_first[1:])[:1]:
            piece = int(np.searchsorted(self.copies, copy, "right")) - 1
            name, kind = list(self.kinds.items())[self.blobs[piece]]
            box = Box(*map(tuple, self.boxes_of(kind, range(piece, piece + 1))[0].tolist()))
            first, second = self.ranks[copy : copy + 2]
            cause = f"ranks {first} and {second} have different values in {box}"
            raise self._refusal(name, f"{cause}. If each has its own, mark it with blobnet.PerRank")

    def _check_tilings(self) -> None:
        holders = self.ranks[self.copies[:-1]].tolist()
        for name, kind, pieces in self.by_blob():
            if pieces and holders[pieces[0]] == EVERY_RANK:
                continue
            if fault := tiling_fault(self.boxes_of(kind, pieces), kind.shape or ()):
                raise self._refusal(name, f"the ranks' slices do not make up {kind}: {fault}")

    def _refusal(self, name: str, cause: str) -> Error:
        return Error(
            f"Cannot save {name!r} to {self._location}: {cause}. "
            "Check each rank's Slice or shard, and that all ranks that have one are in the group."
        )


def _padded(boxes: Tensor, axes: int) -> Tensor:
    if boxes.shape[2] == axes:
        return boxes
    padded = np.zeros((len(boxes), 2, axes), np.int64)
    padded[:, 1], padded[..., : boxes.shape[2]] = 1, boxes
    return padded
