"""Workspaces, schemas, nets and the executor.

Internal: `blobnet` exports what is public. Gathered here is what `blobnet.ops` writes operators in.
"""

from blobnet.base.errors import Error
from blobnet.base.jit import kernel
from blobnet.runtime.autodiff.constants import no_gradient
from blobnet.runtime.blob import Blob, allocate
from blobnet.runtime.execution.context import Context
from blobnet.runtime.graph.references import BlobReference, Gradient, GradientSlice
from blobnet.runtime.net import Net
from blobnet.runtime.schemas.decorator import Operator, operator
from blobnet.runtime.schemas.schema import MANY
from blobnet.runtime.scratch import scratch
from blobnet.runtime.types import (
    Bools,
    Elements,
    Floats,
    Indices,
    Ints,
    Launch,
    Launches,
    Longs,
    Numbers,
    Reals,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
)

__all__ = [
    "MANY",
    "Blob",
    "BlobReference",
    "Bools",
    "Context",
    "Elements",
    "Error",
    "Floats",
    "Gradient",
    "GradientSlice",
    "Indices",
    "Ints",
    "Launch",
    "Launches",
    "Longs",
    "Net",
    "Numbers",
    "Operator",
    "Reals",
    "Shape",
    "Sizes",
    "Tensor",
    "TensorSpec",
    "allocate",
    "kernel",
    "no_gradient",
    "operator",
    "scratch",
]
