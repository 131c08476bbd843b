"""Passes: lists of rewrite rules, which one walker applies to a net."""

from blobnet.runtime.passes.nodes import ALL_OUTPUTS, CONSTANT, INPUT, LATER_OUTPUT, Known, Node
from blobnet.runtime.passes.precomputation import precompute
from blobnet.runtime.passes.registry import EQ, GE, LE, NE, Pass
from blobnet.runtime.passes.walker import optimize

__all__ = [
    "ALL_OUTPUTS",
    "CONSTANT",
    "EQ",
    "GE",
    "INPUT",
    "LATER_OUTPUT",
    "LE",
    "NE",
    "Known",
    "Node",
    "Pass",
    "optimize",
    "precompute",
]
