"""A trained model, whatever format it came in: an ordinary net, and how to feed it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from blobnet.base.dtypes import DType
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.types import TensorSpec

# The arguments in which a translated net names its inputs, and its weights.
INPUTS_ARGUMENT, WEIGHTS_ARGUMENT = "inputs", "weights"


class Port(NamedTuple):
    """An input, with what the file says of it. A size that is None is free."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None
    # Whether it is a list of tensors, and whether it may be None.
    is_sequence: bool = False
    is_optional: bool = False


class Sequences(NamedTuple):
    """A value's rows are cut as those of an input are, less that input's last `pooled` levels."""

    input: str
    pooled: int = 0

    @property
    def lengths(self) -> str:
        """The int32 blob in which the predictor feeds the lengths of the last level left."""
        return f"{self.input}@lengths{self.pooled}"


@dataclasses.dataclass
class Model:
    # Where it came from, for messages.
    source: str
    net: NetDef
    inputs: Sequence[Port]
    outputs: Sequence[str]
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Where in `net` each of the file's own operators starts, and then the end. None if one to one.
    starts: Sequence[int] | None = None
    # For each value that carries an input's sequences, if that input is fed with any.
    sequences: dict[str, Sequences] = dataclasses.field(default_factory=dict)
    # For each output whose rows the net itself cuts into sequences, the blob of their lengths.
    lengths: dict[str, str] = dataclasses.field(default_factory=dict)
    # An optimized model owes only its outputs, so its other values may share memory.
    is_optimized: bool = False
    # Whether the sizes that its inputs declare must be kept to. Otherwise they are only hints.
    has_binding_sizes: bool = False
    # By input, what the parameters said of it, as by a workspace's array of its name.
    examples: dict[str, TensorSpec] = dataclasses.field(default_factory=dict)
    # Whether the parameters held every blob that it reads, so that nothing told its inputs.
    has_guessed_input: bool = False

    @property
    def results(self) -> list[str]:
        """The blobs that must hold their values once the net has run."""
        return [*self.outputs, *self.lengths.values()]
