"""Follows a prepared loader through its passes over the data, and takes it back to a place in one.

Such a loader keeps neither its place nor its order, and is always a batch ahead of its user. So the
random states are noted as a pass begins, and before each fetch. To resume is to begin that pass
again from the first, pass over what was used, and fetch the batch that was ahead from the second.
"""

import contextlib
import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import torch
from torch.utils import data

from blobnet.base.errors import Error, warn
from blobnet.db.state.adapters.pytorch import samplers, streams
from blobnet.db.state.adapters.pytorch.accelerate import orders, ranks
from blobnet.db.state.adapters.pytorch.accelerate.digests import digest_of

# Where a pass gets its iterator. Only making one draws a seed for its workers.
Source: TypeAlias = Literal["new", "reused", "ready"]

_LOST = (
    "accelerate's loader is in a pass over its data that began before blobnet first saw it, and "
    "it keeps no record of its {}. Call the Checkpointer's `restore` before the loop, on a fresh "
    "start too; or give the Accelerator dataloader_config=DataLoaderConfiguration("
    "use_stateful_dataloader=True, use_seedable_sampler=True)."
)


@dataclasses.dataclass
class Pass:
    epoch: int
    source: Source
    # The random states as it began, and before the last fetch, as far as they are known.
    start: dict[str, Any]
    ahead: dict[str, Any] = dataclasses.field(default_factory=dict)
    fetches: int = 0
    # Of the batch that is ahead, by which a resumed pass knows that it is the same.
    digest: str | None = None
    has_ended: bool = False
    # Whether a StatefulDataLoader's own state is the way back to it.
    is_in_state: bool = False


def source_of(loader: Any) -> Source:
    """Tell where a prepared loader's next pass will get its iterator."""
    base = loader.base_dataloader
    if getattr(base, "_initial_iter_for_state_dict", False):
        return "ready"
    return "reused" if base.persistent_workers and base._iterator is not None else "new"


class Watch:
    """Stands between a prepared loader and PyTorch's inside it, and changes no draw and no batch.

    Attributes:
        awaited: The pass that the next iteration is to take up.
    """

    def __init__(self, loader: Any) -> None:
        # A cycle would keep a loader's workers alive after its user has dropped it.
        self._watched = weakref.ref(loader)
        self._is_dispatcher = hasattr(type(loader), "_fetch_batches")
        self._settings = {
            x: vars(loader)[x] for x in ("skip_batches", "rng_types") if x in vars(loader)
        }
        self.awaited: Pass | None = None
        self._is_in_a_state = False
        self._pass: Pass | None = None
        self._batch: Any = None
        # While a pass catches up: the saved one, and the random states to go on from.
        self._goal: tuple[Pass, dict[str, Any]] | None = None
        self._lost = self._join() if self._is_iterated() else None
        # accelerate calls these two by name, so an instance's own are found.
        self._base.__iter__ = self._begin
        if self._is_dispatcher:
            loader._fetch_batches = self._dispatch

    @classmethod
    def of(cls, loader: Any, *, in_a_state: bool = True) -> "Watch":
        watch = cls._installed_in(loader) or cls(loader)
        watch._is_in_a_state |= in_a_state
        return watch

    @classmethod
    def is_in_a_state(cls, loader: Any) -> bool:
        return (watch := cls._installed_in(loader)) is not None and watch._is_in_a_state

    @classmethod
    def _installed_in(cls, loader: Any) -> "Watch | None":
        watch = getattr(vars(loader.base_dataloader).get("__iter__"), "__self__", None)
        return watch if isinstance(watch, cls) else None

    @property
    def _loader(self) -> Any:
        return self._watched()

    @property
    def _base(self) -> Any:
        return self._loader.base_dataloader

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_watched": self._loader}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _watched=weakref.ref(state["_watched"]))

    def place(self) -> Pass | None:
        """Give the pass that is under way or awaited; None between two."""
        if self.awaited is not None:
            return self.awaited if self.awaited.epoch == self._loader.iteration else None
        if not self._is_iterated():
            return None
        has_ended = self._loader.end_of_dataloader
        if self._lost and not has_ended:
            if not self._loader.use_stateful_dataloader:
                raise Error(_LOST.format(self._lost))
            warn(f"A resumed run would get other batches: {_LOST.format(self._lost)}")
        if self._pass is None or self._pass.epoch != self._loader.iteration:
            return None
        return dataclasses.replace(self._pass, has_ended=has_ended, digest=digest_of(self._batch))

    def has_all_in_state(self, source: Source) -> bool:
        """Whether torchdata can resume such a pass, which is quicker than going through it."""
        if not self._loader.use_stateful_dataloader or (
            self._is_dispatcher and ranks.here()[1] > 1
        ):
            return False
        # Workers that start in `prepare` are given their order before it has set the sampler.
        is_early = source == "ready" and self._base.num_workers > 0
        return orders.is_stateful(self._base) or (orders.goes_by_epoch(self._base) and not is_early)

    def take_back(self, place: Pass | None, source: Source, state: dict[str, Any] | None) -> None:
        """Have the next iteration go on from `place`. `state` is torchdata's, if it serves."""
        self.awaited, self._pass, self._lost = place, None, None
        self._loader.end()
        vars(self._loader).update(self._settings)
        if place is not None and not self._is_dispatcher:
            # The ranks' generators were made alike when the pass first began.
            self._loader.rng_types = None
        if place is not None and not place.has_ended:
            source = "ready" if place.is_in_state else place.source
        with self._keeping_randomness():
            self._prepare(source, state)

    def _prepare(self, source: Source, state: dict[str, Any] | None) -> None:
        base = self._base
        if self._loader.use_stateful_dataloader:
            if state or not source == source_of(self._loader) == "ready":
                base.load_state_dict(state or {})
            # This makes its iterator.
            base.state_dict()
            base._initial_iter_for_state_dict = source == "ready"
        elif source == "new":
            base._iterator = None
        elif base.persistent_workers and base._iterator is None:
            base._iterator = base._get_iterator()

    def _is_iterated(self) -> bool:
        return any(x is self._loader for x in self._loader.gradient_state.dataloader_references)

    def _join(self) -> str | None:
        """Follow a pass that is already under way. Gives what cannot be found out, if anything."""
        loader, base = self._loader, self._base
        self._pass = joined = Pass(loader.iteration, "new", {})
        joined.is_in_state = self.has_all_in_state("ready" if loader.iteration == 0 else "new")
        if frame := samplers.iteration_of(loader):
            joined.fetches, self._batch = frame["batch_index"] + 2, frame.get("next_batch")
            if iterator := frame.get("dataloader_iter"):
                iterator._next_data = functools.partial(self._fetch, iterator._next_data)
        elif loader.use_stateful_dataloader and not self._is_dispatcher:
            joined.fetches = base._iterator._num_yielded
        elif not joined.is_in_state:
            joined.is_in_state = loader.use_stateful_dataloader
            return "place"
        if joined.is_in_state or orders.goes_by_epoch(base) or orders.is_a_stream(base):
            return None
        if (state := orders.state_before_shuffling(base, loader.iteration)) is None:
            return "order"
        joined.start = {"generators": {"sampler": state}}
        return None

    # What accelerate calls

    def _begin(self) -> Iterator[Any]:
        loader, saved = self._loader, self.place() if self.awaited else None
        vars(loader).update(self._settings)
        if saved is None and self.awaited is not None and self._settings.get("rng_types"):
            synchronize = sys.modules["accelerate.utils"].synchronize_rng_states
            synchronize(loader.rng_types, loader.synchronized_generator)
        self.awaited = self._lost = self._batch = self._goal = None
        if saved is None:
            source = source_of(self._loader)
            self._pass = Pass(loader.iteration, source, self._randomness())
            self._pass.is_in_state = self.has_all_in_state(source)
        elif saved.has_ended:
            # accelerate cannot go through an empty pass, so it gets batches that it will skip.
            loader.skip_batches, size = sys.maxsize, ranks.here()[1]
            return iter([torch.zeros(size)] * size)
        else:
            self._take_up(saved)
        iterator: Iterator[Any] = type(self._base).__iter__(self._base)
        return iterator if self._is_dispatcher else self._batches(iterator)

    def _take_up(self, saved: Pass) -> None:
        used = max(saved.fetches - 1, 0)
        self._pass = dataclasses.replace(saved, fetches=used if saved.is_in_state else 0)
        if not saved.is_in_state:
            self._loader.skip_batches = max(used, self._loader.skip_batches)
        self._goal = saved, self._randomness()
        sampler = samplers.innermost(self._base)
        is_seeded = "sampler" in saved.start.get("generators", ())
        if is_seeded and type(sampler) is data.RandomSampler and sampler.generator is None:
            # It stands in for the one that the sampler made for itself, until it has caught up.
            sampler.generator = torch.Generator()
        self._reinstate(saved.start)

    def _batches(self, iterator: Any) -> Iterator[Any]:
        # Workers have random states of their own, which only loading takes forward.
        has_indices = not (self._base.num_workers or orders.is_a_stream(self._base))

        def load() -> Any:
            if not (has_indices and self._is_behind()):
                return next(iterator)
            iterator._next_index()
            return None

        with contextlib.suppress(StopIteration):
            while True:
                yield self._fetch(load)

    def _dispatch(self, iterator: Any) -> Any:
        fetch = functools.partial(type(self._loader)._fetch_batches, self._loader, iterator)
        fetched = self._fetch(fetch, lambda pair: pair[0])
        if self._goal and self._loader._stop_iteration:
            self._arrive()
        return fetched

    def _fetch(self, load: Callable[[], Any], batch_of: Callable[[Any], Any] = lambda x: x) -> Any:
        if (current := self._pass) is None:
            return load()
        current.fetches += 1
        if self._goal is None:
            current.ahead = {"streams": streams.capture()}
        elif not self._is_behind():
            self._reinstate(current.ahead)
        self._batch, is_last = None, True
        try:
            fetched = load()
            self._batch, is_last = batch_of(fetched), False
            return fetched
        finally:
            if self._goal and (is_last or not self._is_behind()):
                self._arrive()

    def _is_behind(self) -> bool:
        return bool(self._goal and self._pass and self._pass.fetches < self._goal[0].fetches)

    def _arrive(self) -> None:
        assert self._goal is not None
        (saved, randomness), self._goal = self._goal, None
        sampler = samplers.innermost(self._base)
        if type(sampler) is data.RandomSampler and "sampler" not in randomness["generators"]:
            sampler.generator = None
        self._reinstate(randomness)
        if saved.digest not in (None, digest_of(self._batch)):
            warn(
                "accelerate's loader has resumed with another batch than the saved run had next. "
                "The data has changed, or its order or its transforms draw on a random state that "
                "was not saved, such as that of a persistent worker. Seed those by epoch and index."
            )

    # Random states

    def _randomness(self) -> dict[str, Any]:
        own = {role: x.get_state() for role, x in samplers.generators(self._base).items()}
        return {"streams": streams.capture(), "generators": own}

    def _reinstate(self, randomness: Mapping[str, Any]) -> None:
        if "streams" in randomness:
            streams.reinstate(randomness["streams"])
        for role, generator in samplers.generators(self._base).items():
            if (state := randomness.get("generators", {}).get(role)) is not None:
                generator.set_state(state)

    @contextlib.contextmanager
    def _keeping_randomness(self) -> Iterator[None]:
        before = self._randomness()
        try:
            yield
        finally:
            self._reinstate(before)
