"""Passes: lists of rewrite rules, which one walker applies to a net."""

from blobnet.runtime.passes.nodes import Node
from blobnet.runtime.passes.registry import EQ, GE, LE, NE, Pass
from blobnet.runtime.passes.walker import optimize

__all__ = ["EQ", "GE", "LE", "NE", "Node", "Pass", "optimize"]
