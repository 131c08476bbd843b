"""`workspace.C`: what scripts take from Caffe2's extension module."""

import dataclasses

from blobnet._caffe2._databases import Mode, create_db, registered_dbs
from blobnet._caffe2._objects import Blob, Workspace, created_net
from blobnet.runtime.schemas.arguments import type_name
from blobnet.runtime.schemas.schema import Schema, operators

__all__ = [
    "Blob",
    "Mode",
    "OpSchema",
    "Workspace",
    "benchmark_net",
    "create_db",
    "registered_dbs",
    "registered_operators",
]


@dataclasses.dataclass(frozen=True)
class _Argument:
    name: str
    description: str
    required: bool


class OpSchema:
    def __init__(self, schema: Schema) -> None:
        self.min_input, self.max_input = schema.min_input, schema.max_input
        self.min_output, self.max_output = schema.min_output, schema.max_output
        self.doc = schema.doc
        self.args = [
            _Argument(argument.name, type_name(argument.annotation), argument.required)
            for argument in schema.signature.arguments.values()
        ]

    @classmethod
    def get(cls, op_type: str) -> "OpSchema | None":
        return cls(operators[op_type]) if op_type in operators else None


def benchmark_net(name: str, warmup_runs: int, main_runs: int, run_individual: bool) -> list[float]:
    """Time a created net. Print and give the milliseconds of a run, then those of each operator.

    The operators are timed in `main_runs` further runs, and without `run_individual` get zeros.
    """
    return created_net(name)._benchmark(warmup_runs, main_runs, run_individual)


def registered_operators() -> list[str]:
    return sorted(operators)
