"""`Predictor`: loads a trained model, and runs it."""

import contextlib
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from blobnet._models import Model
from blobnet._packs.settings import Settings
from blobnet._serving import model_loader, sources
from blobnet._serving.interface import Feeds, Interface
from blobnet._serving.sessions import Session, Sessions
from blobnet._serving.sources import ModelSource, ParametersSource, Source
from blobnet.base import threads as thread_pool
from blobnet.base.errors import Error, MissingBlobError, did_you_mean, warn
from blobnet.runtime.graph import dataflow

# Planning runs the model on zeros, and a file's word alone justifies no more of them than this.
_MOST_PLANNED_ELEMENTS = 1 << 22


class Predictor:
    """Runs a trained model for inference. Create one with `load` or `from_bytes`.

    Attributes:
        inputs: The names of the inputs, in the order in which `predict` takes them.
        outputs: The names of the outputs, in the order in which `predict` returns them.
        extra_info: The `extra_info` in a pack's settings, parsed; or None.

    Example:
        ```python
        import blobnet, numpy as np

        net = blobnet.Net()
        net.FC(["x", "w", "b"], "y")
        parameters = {"w": np.ones((2, 3), "f4"), "b": np.zeros(2, "f4")}

        predictor = blobnet.Predictor.load(net, parameters)  # or load("model.onnx")
        (y,) = predictor.predict(np.ones((1, 3), "f4"))
        assert y.tolist() == [[3, 3]]
        ```
    """

    @classmethod
    def load(
        cls,
        model: ModelSource,
        params: ParametersSource = None,
        optimize: bool | None = None,
        quantification: bool | None = None,
        batch_size: int | None = None,
        loddable: bool = False,
        threads: int | None = None,
        *,
        device: str | None = None,
        key: bytes | None = None,
    ) -> Self:
        """Load an ONNX, Paddle or Caffe2 model, a net with its parameters, or a pack.

        The format is detected from the content. Arguments given here override a pack's settings.

        Args:
            model: A model's folder or file, a database from `predictor_exporter`, or a net.
            params: Paddle's combined parameters, an init net, a checkpoint, or a mapping such as a
                workspace. With ONNX, a checkpoint or a mapping of weights that replace the model's
                own.
            optimize: Whether to run graph optimizations, such as fusion. By default they are run.
            quantification: Whether the parameters are paddle-mobile's 8-bit ones. By default this
                is detected from their sizes.
            batch_size: Warm up now for this batch size, if the model declares its other sizes.
            loddable: Accept and return `LoDTensor`s.
            threads: The most threads that one call may use.
            device: Pass "CPU" to run a pack or a net that asks for another device, which is
                otherwise refused.
            key: The key of an encrypted pack.

        Returns:
            A predictor for the model.

        Raises:
            CorruptDBError: A file is damaged.
            Error: A file cannot be read, or the model uses something that blobnet cannot run.
        """
        opened = model_loader.open_model(
            *sources.find(model, params), optimize, quantification, device, key
        )
        return cls(*opened, batch_size, loddable, threads)

    @classmethod
    def from_bytes(
        cls,
        model: bytes,
        params: bytes | None = None,
        optimize: bool | None = None,
        quantification: bool | None = None,
        batch_size: int | None = None,
        loddable: bool | None = None,
        threads: int | None = None,
        *,
        device: str | None = None,
        key: bytes | None = None,
    ) -> Self:
        """Return a predictor as `load` does, from the contents of a model's files.

        `optimize`, `quantification`, `batch_size`, `threads`, `device` and `key` are as for `load`.

        Args:
            model: The bytes of the model's file.
            params: The bytes of the parameters' file, if the model has a separate one.
            loddable: Accept and return `LoDTensor`s. Unlike in `load`, this is on by default.
        """
        parts = (
            Source.of_buffer(model, "the model's buffer"),
            None if params is None else Source.of_buffer(params, "the parameters' buffer"),
        )
        opened = model_loader.open_model(*parts, optimize, quantification, device, key)
        return cls(*opened, batch_size, loddable is not False, threads)

    def __init__(
        self,
        model: Model,
        settings: Settings,
        batch_size: int | None,
        loddable: bool,
        threads: int | None,
    ) -> None:
        options = settings.options
        batch_size = None if batch_size is None else _positive("batch_size", batch_size)
        self.inputs, self.outputs = [port.name for port in model.inputs], list(model.outputs)
        self.extra_info = settings.extra_info
        self._source, self._is_optimized = model.source, model.is_optimized
        self._starts = model.starts or range(len(model.net.op) + 1)
        self._interface = Interface(model, settings.IO, loddable=loddable, batch_size=batch_size)
        self._loaded: Sessions | None = Sessions(model, reuse=not options.force_dynamic_alloc)
        # The session of the last call, which `feed`, `run_range` and `fetch` go on from, and the
        # value that was computed last in it.
        self._shown: tuple[Session, str | None] | None = None
        self._is_unchecked = options.var_sanity_check_first_run
        self._has_one_shape = options.const_shape or options.comp_node_seq_record_level == 2
        planned = self._interface.planned
        self._shapes = None if planned is None else tuple(spec.shape for spec in planned.values())
        from_file = settings.device.number_threads
        self.threads = threads if threads is not None or from_file is None else max(1, from_file)
        if batch_size is not None or options.fake_next_exec or self._has_one_shape:
            self._plan(batch_size or 1, must_say=options.fake_next_exec)

    def _plan(self, batch_size: int, must_say: bool) -> None:
        specs, most = self._interface.planned, batch_size * _MOST_PLANNED_ELEMENTS
        if specs is not None and sum(spec.size for spec in specs.values()) <= most:
            try:
                zeros = [np.zeros(spec.shape, spec.dtype) for spec in specs.values()]
            except (MemoryError, ValueError) as error:
                raise Error(
                    f"Cannot plan {self._source} for a batch of {batch_size}: {error}. "
                    "Give a smaller `batch_size`."
                ) from error
            # On zeros, a loop may never end, and a size that is read from an input may not fit.
            loops = any(op.type in ("Loop", "While") for op in dataflow.walk(self._sessions.net.op))
            try:
                if not loops:
                    self.predict(*zeros)
            except Error as error:
                advice = "Leave out `batch_size`, or the option of the pack that asks for that."
                raise Error(f"Warming up on zeros failed. {advice}\n{error}") from error.__cause__
            self._sessions.rewind()
            self._shown = None
        elif must_say:
            warn(
                f"{self._source} sets options.fake_next_exec, but its inputs' sizes are unknown or "
                "too large to warm up with. Declare them in IO.inputs."
            )

    def __repr__(self) -> str:
        return f"<Predictor of {self._source!r}: {self.inputs} to {self.outputs}>"

    @property
    def _sessions(self) -> Sessions:
        if self._loaded is None:
            raise Error(f"This predictor has been cleared. Load {self._source} again.")
        return self._loaded

    @property
    def threads(self) -> int | None:
        """The most threads that one call may use, or None for all the cores. It can be set."""
        return self._threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._threads = None if threads is None else _positive("threads", threads)
        # Work is divided among threads when it is planned.
        self._sessions.forget()
        if shown := self._shown:
            shown[0].rebind()

    def _limited(self) -> contextlib.AbstractContextManager[None]:
        return thread_pool.limited_to(self._threads or thread_pool.available())

    def clear(self) -> None:
        """Free the parameters and buffers. Earlier results stay valid, but later calls raise."""
        self._loaded = self._shown = None

    def predict(
        self, /, *inputs: Any, dims: Sequence[Any] | None = None, **named: Any
    ) -> list[Any]:
        """Run the model. Several threads may call this at once.

        Args:
            inputs: Arrays in the order of `self.inputs`, or one mapping from names to arrays.
                Arrays must have the model's element types. An ONNX sequence is a list of arrays,
                and an absent optional value is None.
            dims: If the inputs are flat values, their shape or a list of their shapes.
            named: Inputs by name.

        Returns:
            A list of new arrays, in the order of `self.outputs`.

        Raises:
            Error: The inputs do not match the model, or an operator fails.
        """
        sessions, feeds = self._sessions, self._take(inputs, named, dims)
        with sessions.borrow(feeds.shapes) as session, self._limited():
            session.feed(feeds)
            try:
                if self._is_unchecked:
                    session.run_checking_inputs()
                else:
                    session.bound().run()
            except Error as error:
                # Its values are now a mixture of this call's and an earlier one's.
                self._shown = None
                raise self._interface.explain(error, feeds) from error.__cause__
            self._is_unchecked, self._shapes = False, self._shapes or feeds.shapes
            self._shown = session, self.outputs[-1] if self.outputs else None
            return [self._interface.give(name, session.workspace, feeds) for name in self.outputs]

    def _take(
        self, inputs: Sequence[Any], named: Mapping[str, Any], dims: Sequence[Any] | None
    ) -> Feeds:
        feeds = self._interface.take(self._interface.in_order(inputs, named), dims)
        if self._has_one_shape and self._shapes not in (None, feeds.shapes):
            raise Error(
                f"{self._source} is packed with const_shape, for inputs of the shapes "
                f"{self._shapes}, and cannot take {feeds.shapes}."
            )
        return feeds

    # Running part of the program

    def feed(self, /, *inputs: Any, dims: Sequence[Any] | None = None, **named: Any) -> None:
        """Set the inputs for `run_range`, and leave every other value as it is.

        `inputs`, `dims` and `named` are as for `predict`. Unlike that, `feed`, `run_range` and
        `fetch` are for one thread at a time.
        """
        feeds, session = self._take(inputs, named, dims), self._with_every_value()
        with session.lock:
            session.feed(feeds)

    def run_range(self, start: int = 0, end: int = -1) -> None:
        """Run part of the model, on the values left by the last `feed`, `run_range` or `predict`.

        With `optimize=False`, operators are numbered as in the file, including Paddle's feeds and
        fetches.

        Args:
            start: The index of the first operator to run.
            end: The index after the last one. Any negative number means the end of the model.

        Raises:
            Error: The range is empty or out of bounds, no inputs were fed, or an operator fails.
        """
        count, session = len(self._starts) - 1, self._with_every_value()
        if not all(isinstance(index, numbers.Integral) for index in (start, end)):
            raise Error(f"`start` and `end` must be whole numbers, not {start!r} and {end!r}.")
        end = count if end < 0 else end
        if not 0 <= start < end <= count:
            raise Error(
                f"Cannot run operators {start} to {end} of {self._source}, which has {count}."
            )
        if len(session.feeds.blobs) < len(self.inputs):
            raise Error(f"{self._source} has no inputs yet. Call `feed` first.")
        with session.lock, self._limited():
            session.bound().run_range(self._starts[start], self._starts[end])
        made = [op.output[0] for op in self._sessions.net.op[: self._starts[end]] if op.output]
        latest = self.outputs if end == count else [*self.inputs, *made]
        self._shown = session, latest[-1] if latest else None

    def fetch(self, name: str | None = None) -> Any:
        """Return a copy of the value `name`, which may be an intermediate one.

        Without a name, return the value that was computed last.

        Raises:
            KeyError: The model has no such value. If it was fused away, load with `optimize=False`.
            Error: The value has not been computed yet.
        """
        session, latest = self._shown or (self._with_every_value(), None)
        name = name or latest or next(reversed(self.outputs), None)
        if not isinstance(name, str):
            raise Error(f"`fetch` needs the name of a value of {self._source}, not {name!r:.80}.")
        if name in session.arenas:
            session = self._with_every_value()
        with session.lock:
            if name in session.workspace:
                return self._interface.with_sequences(
                    name, session.workspace[name], session.feeds.lods
                )
        known = [*self.inputs, *dataflow.written(self._sessions.net.op)]
        if name in known:
            raise Error(f"{name!r} has not been computed yet. Call `feed` and `run_range` first.")
        raise MissingBlobError(
            f"{self._source} has no value {name!r}.{did_you_mean(name, known)}"
            + " If the passes have fused it away, load the model with optimize=False."
            * self._is_optimized
        )

    def _with_every_value(self) -> Session:
        """Give the last call's session. If its values have overwritten each other, repeat it."""
        session, latest = self._shown or (self._sessions.make(), None)
        if session.arenas:
            shared, session = session, self._sessions.make()
            with shared.lock:
                session.feed(shared.feeds)
                session.workspace.update(shared.inputs())
            with self._limited():
                session.bound().run()
        self._shown = session, latest
        return session


def _positive(name: str, value: Any) -> int:
    with contextlib.suppress(TypeError):
        if operator.index(value) > 0:
            return operator.index(value)
    raise Error(f"{name} must be a whole number, 1 or more, not {value!r}.")
