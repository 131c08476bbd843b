"""`train`'s data: the batch of each step, from arrays, a function or an iterable."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, listed, warn
from blobnet.db.ranks.groups import Group
from blobnet.db.runs.arguments import whole_number
from blobnet.db.state.host_arrays import host_array
from blobnet.runtime import ports
from blobnet.runtime.blob import Empty
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace

# The blob that stands for an iterable's position in a checkpoint.
POSITION = "train/data"
# Copying a smaller batch takes less time than handing it from one thread to another.
_WORTH_A_THREAD = 1 << 20
_END = object()

# A batch, and the position after it.
_Fetched: TypeAlias = tuple[dict[str, Tensor], Any]


class ExhaustedError(Error):
    """An iterator has no more batches."""


class Feed:
    """Gives each step its batch, and meanwhile fetches the next.

    Where a batch follows from its step's number, there is no position to save.
    """

    def __init__(self, data: Any, batch_size: int | None, net: NetDef, ranks: Group) -> None:
        self._declared = ports.declared_by(net)
        self._read = dataflow.read_before_written(net.op)
        self._stream: _Stream | None = None
        self._ahead: tuple[int, Future[_Fetched | None]] | None = None
        self._thread = ThreadPoolExecutor(1, "blobnet-data")
        self._is_slow = True
        self._batch_of: Callable[[int], Any]
        if batch_size is not None:
            if not (isinstance(data, Mapping | tuple) or hasattr(data, "shape")):
                raise Error(
                    f"`batch_size` cuts up arrays, but `data` is a {type(data).__name__}. Give the "
                    "arrays as a tuple or a dict; or, if it gives batches, leave `batch_size` out."
                )
            rows = _Rows(self._by_name(data), whole_number("batch_size", batch_size, 1), ranks)
            self._batch_of, self._is_slow = rows.batch_of, rows.bytes >= _WORTH_A_THREAD
        elif isinstance(data, Mapping | tuple) or hasattr(data, "shape"):
            whole = self._arrays(data)
            self._batch_of, self._is_slow = lambda step: whole, False
        elif isinstance(data, Sequence) and data and not isinstance(data, str | bytes):
            self._batch_of = lambda step: data[(step - 1) % len(data)]
            self._is_slow = not isinstance(data, list)
        elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
            self._stream = _Stream(data)
            self._batch_of = self._stream.batch_of
        elif callable(data):
            self._batch_of = data
        else:
            raise Error(
                "`data` must be arrays, an iterable of batches, or a function from a step to its "
                f"batch, not {data!r:.80}."
            )

    @contextlib.contextmanager
    def attached(self, workspace: Workspace, run: str | None) -> Iterator[None]:
        """In the block, the checkpoints of `run` hold the position, if there is one to hold."""
        # A net is bound before its first batch is known, so its inputs must exist by then.
        for name in [x.name for x in self._declared] or self._read:
            if name not in workspace:
                cells_of(workspace)[name].value = Empty.UNSET
        stream = self._stream
        if stream is not None and run is not None and stream.has_state:
            workspace[POSITION] = stream
        elif stream is not None and run is not None:
            warn(
                f"The checkpoints of {run} cannot hold the position of `data`, a "
                f"{type(stream.source).__name__}, so a resumed run starts it again, and differs. "
                "Give arrays, a list, a function of the step, or an iterable that has `state_dict` "
                "and `load_state_dict`, such as torchdata's StatefulDataLoader."
            )
        try:
            yield
        finally:
            self._thread.shutdown()
            workspace.pop(POSITION, None)
            if stream is not None and stream.has_state and self._ahead is not None:
                stream.load_state_dict(stream.state_dict())

    def batch(self, step: int, *, is_last: bool) -> dict[str, Tensor]:
        ahead, self._ahead = self._ahead, None
        fetched = ahead[1].result() if ahead and ahead[0] == step else None
        arrays, position = fetched or self._kept(self._batch_of(step))
        if self._stream is not None:
            self._stream.used = position
        if self._is_slow and not is_last:
            self._ahead = step + 1, self._thread.submit(self._fetch_ahead, step + 1)
        return arrays

    def _fetch_ahead(self, step: int) -> _Fetched | None:
        """A pass is not begun on this thread, since a loader's workers would be forked from it."""
        batch = self._batch_of(step) if self._stream is None else self._stream.next_in_pass()
        return None if batch is _END else self._kept(batch)

    def _kept(self, batch: Any) -> _Fetched:
        arrays = self._arrays(batch)
        if self._is_slow:
            # The source may fill the same arrays again, as soon as it is asked for the next batch.
            arrays = {name: array.copy() for name, array in arrays.items()}
        return arrays, None if self._stream is None else self._stream.position()

    def _arrays(self, batch: Any) -> dict[str, Tensor]:
        named = self._by_name(batch)
        if self._declared:
            return ports.conformed(self._declared, named)
        return {name: host_array(x) for name, x in named.items()}

    def _by_name(self, batch: Any) -> Mapping[str, Any]:
        if isinstance(batch, Mapping):
            return batch
        names = [declared.name for declared in self._declared]
        arrays = batch if isinstance(batch, tuple | list) else [batch]
        if len(arrays) != len(names):
            wanted = f"a tuple of {listed(names)}, or " if names else ""
            raise Error(
                f"`data` gives {len(arrays)} array{'s' * (len(arrays) != 1)} at a time, but the "
                f"net takes {wanted}a dict by its inputs' names. A list is taken for batches."
            )
        return dict(zip(names, arrays, strict=True))


class _Rows:
    """Each epoch takes the rows in a new order, and leaves out those that make no whole batch."""

    def __init__(self, columns: Mapping[str, Any], batch_size: int, ranks: Group) -> None:
        self._columns = {name: host_array(column) for name, column in columns.items()}
        lengths = {column.shape[:1] for column in self._columns.values()}
        if len(lengths) != 1 or () in lengths:
            found = (f"{name!r} is {dtypes.describe(x)}" for name, x in self._columns.items())
            raise Error(
                f"The arrays of `data` must have equally many rows, but {', '.join(found)}."
            )
        ((self._count,),), self._ranks = lengths, ranks
        self._size = batch_size * ranks.size
        if self._count < self._size:
            raise Error(f"{self._count} rows make no batch of {self._size}. Lower `batch_size`.")
        self.bytes = sum(column[:batch_size].nbytes for column in self._columns.values())
        self._order = functools.lru_cache(1)(self._shuffled)

    def _shuffled(self, epoch: int) -> Tensor:
        return np.random.default_rng([0, epoch]).permutation(self._count)

    def batch_of(self, step: int) -> dict[str, Tensor]:
        epoch, number = divmod(step - 1, self._count // self._size)
        rows = self._order(epoch)[number * self._size :][: self._size]
        own = rows[self._ranks.rank :: self._ranks.size]
        return {name: column[own] for name, column in self._columns.items()}


class _Stream:
    """Goes through an iterable, again and again.

    Attributes:
        used: The position after the last batch that was trained on. The source is a batch ahead.
    """

    def __init__(self, source: Any) -> None:
        self.source, self.used = source, None
        self.has_state = hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
        self._batches: Iterator[Any] | None = None

    def batch_of(self, step: int) -> Any:
        # A pass that is resumed at its very end has nothing left, so it takes a second try.
        for _ in range(2):
            if self._batches is None:
                self._batches = iter(self.source)
            if (batch := self.next_in_pass()) is not _END:
                return batch
        raise ExhaustedError(
            f"`data` has no batch for step {step}. An iterator can be gone through only once, so "
            "give the list or the loader that it came from, or lower `until`."
        )

    def next_in_pass(self) -> Any:
        if (batch := _END if self._batches is None else next(self._batches, _END)) is _END:
            self._batches = None
        return batch

    def position(self) -> Any:
        if not self.has_state:
            return None
        generator = self._lagging_generator()
        return copy.deepcopy(self.source.state_dict()), generator and generator.get_state()

    def _lagging_generator(self) -> Any:
        """Without workers, torchdata resumes its generator a draw short, and reorders epochs."""
        return (
            None
            if getattr(self.source, "num_workers", 1)
            else getattr(self.source, "generator", None)
        )

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.used}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.used, self._batches = state["position"], None
        if self.used is not None:
            own, of_generator = self.used
            self.source.load_state_dict(copy.deepcopy(own))
            if of_generator is not None and (generator := self._lagging_generator()):
                # Only this has the loader act on its state.
                self.source.state_dict()
                generator.set_state(of_generator)
