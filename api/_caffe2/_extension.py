"""Low-level workspaces, dbs and operator schemas, available as `core.C` and `workspace.C`.

These stand in for Caffe2's C++ extension module.
"""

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
    """A description of an operator type, returned by `OpSchema.get`.

    Attributes:
        min_input: The minimum number of inputs.
        max_input: The maximum number of inputs.
        min_output: The minimum number of outputs.
        max_output: The maximum number of outputs.
        doc: The operator's documentation.
        args: Its arguments. Each has a `name`, a `description` (its type) and a `required` flag.
    """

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
        """Return the schema of the operator `op_type`, or None if there is no such operator."""
        return cls(operators[op_type]) if op_type in operators else None


def benchmark_net(name: str, warmup_runs: int, main_runs: int, run_individual: bool) -> list[float]:
    """Time a net in the current workspace, and print the results.

    This is also `workspace.BenchmarkNet`. The runs change the workspace like any others.

    Args:
        name: The name of a net that has been created with `workspace.CreateNet`.
        warmup_runs: The number of untimed runs to do first.
        main_runs: The number of timed runs.
        run_individual: Also time each operator, in `main_runs` further runs.

    Returns:
        The mean milliseconds per run, followed by those of each operator. Without `run_individual`,
        the operators' times are zeros.

    Raises:
        Error: The net has not been created, `warmup_runs` is negative, or `main_runs` is below 1.
    """
    return created_net(name)._benchmark(warmup_runs, main_runs, run_individual)


def registered_operators() -> list[str]:
    """Return the sorted names of all operators. This is also `workspace.RegisteredOperators`."""
    return sorted(operators)
