"""Blobs through which concurrent nets keep count: mutexes and counters."""

import threading

import numpy as np

from blobnet.base import dtypes
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.db.records import codecs, single
from blobnet.ops.optimizers.schedule import count_step, counted
from blobnet.runtime import (
    Context,
    Error,
    Launches,
    Longs,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)


class Mutex:
    def __init__(self) -> None:
        self.lock = threading.Lock()

    def __repr__(self) -> str:
        return "Mutex()"


class Counter:
    """An integer that several threads may change. Each change gives the count before it."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Counter({self.count})"

    def add(self, amount: int) -> int:
        with self._lock:
            before = self.count
            self.count += amount
        return before

    def reset(self, count: int) -> int:
        with self._lock:
            before, self.count = self.count, count
        return before


def _encode_counter(counter: Counter) -> bytes:
    tensor = TensorProto(dims=[1], data_type=TensorProto.INT64, int64_data=[counter.count])
    return tensor.SerializeToString()


def _decode_counter(data: bytes) -> Counter:
    count = single.decode_tensor(memoryview(data))
    if count.dtype != np.int64 or count.size != 1:
        raise ValueError(f"its count is {dtypes.describe(count)}, not one int64")
    return Counter(count.item())


codecs.register("std::unique_ptr<std::mutex>", Mutex, lambda _: b"", lambda _: Mutex())
codecs.register(
    "std::unique_ptr<Counter<int64_t>>",
    Counter,
    _encode_counter,
    _decode_counter,
    is_tensor_message=True,
)


@operator("CreateMutex")
def create_mutex() -> Mutex:
    """Give a new mutex, for AtomicIter."""
    return Mutex()


@operator("AtomicIter", in_place=[(1, 0)])
def count_step_atomically(mutex: Mutex, iteration: Longs, *, out: Tensor, ctx: Context) -> Launches:
    """Add one to `iteration`, an int64 tensor of one element, while holding `mutex`."""
    (increment,) = count_step(iteration, out=out, ctx=ctx)

    def increment_alone() -> None:
        with mutex.lock:
            increment()

    yield increment_alone


@count_step_atomically.infer
def _(mutex: None, iteration: TensorSpec) -> TensorSpec:
    return counted(iteration)


count_step_atomically.gradient(no_gradient)


def _checked(init_count: int) -> int:
    if init_count < 0:
        raise Error(f"init_count must be 0 or more, not {init_count}")
    return init_count


@operator("CreateCounter")
def create_counter(*, init_count: int = 0) -> Counter:
    """Give a new counter that stands at `init_count`. Concurrent nets may share it."""
    return Counter(_checked(init_count))


@operator("CountDown")
def count_down(counter: Counter) -> np.bool_:
    """Take one from `counter`, and give whether it was already at zero or below."""
    return np.bool_(counter.add(-1) <= 0)


@operator("CheckCounterDone")
def check_counter_done(counter: Counter) -> np.bool_:
    """Give whether `counter` is at zero or below."""
    return np.bool_(counter.count <= 0)


@operator("CountUp")
def count_up(counter: Counter) -> np.int64:
    """Add one to `counter`, and give the count before that."""
    return np.int64(counter.add(1))


@operator("ResetCounter", outputs=(0, 1))
def reset_counter(counter: Counter, *, init_count: int = 0) -> np.int64:
    """Set `counter` to `init_count`. The optional output is the count before that."""
    return np.int64(counter.reset(_checked(init_count)))


@operator("RetrieveCount")
def retrieve_count(counter: Counter) -> np.int64:
    """Give the count at which `counter` stands."""
    return np.int64(counter.count)


for _op in (count_down, check_counter_done):
    _op.infer(lambda: TensorSpec([], np.bool_))
for _op in (count_up, reset_counter, retrieve_count):
    _op.infer(lambda: TensorSpec([], np.int64))
