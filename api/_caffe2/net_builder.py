"""Write nets and their control flow as `with` blocks (`caffe2.python.net_builder`).

Inside a `NetBuilder`, `ops` (an instance of `Operations`) adds operators and opens blocks.
`ops.If`, `ops.loop` and `ops.stop_guard` become execution steps, which share one workspace.
`ops.IfNet` and `ops.WhileNet` become If and While operators: blobs first written inside them are
local, and they cannot contain blocks of the first kind.
"""

from __future__ import annotations

import contextvars
from collections.abc import Iterable
from typing import Any, Self, TypeVar

from blobnet._caffe2 import core
from blobnet._caffe2.control_ops_util import add_if_op, add_while_op
from blobnet.base.errors import Error
from blobnet.runtime.graph.references import BlobReference
from blobnet.runtime.net import Net

__all__ = ["NetBuilder", "Operations", "ops"]

Child = TypeVar("Child")

_current = contextvars.ContextVar["NetBuilder | None"]("net_builder", default=None)


class NetBuilder:
    """A context manager that collects the operators and blocks that `ops` adds inside it.

    Convert the result with `core.to_execution_step` to run it. A builder whose block calls
    `stop_if` repeats until that stops it.

    Args:
        name: The name of the step, and the default name of its nets. Also an attribute.
        initial_scope: The existing blobs that `ops.IfNet` and `ops.WhileNet` may read and write.

    Example:
        ```python
        from blobnet import core, workspace
        from blobnet.net_builder import NetBuilder, ops

        with NetBuilder() as builder:
            total = ops.Const(0)
            with ops.loop(5) as loop:
                ops.Add([total, loop.iter()], total)

        workspace.RunPlan(core.to_execution_step(builder))
        assert workspace.FetchBlob(total) == 0 + 1 + 2 + 3 + 4
        ```
    """

    def __init__(self, name: str | None = None, initial_scope: Iterable[str] | None = None) -> None:
        self.name = name or "net_builder"
        self._initial_scope = set(initial_scope or ())
        self._used: set[str] = set()
        self._scanned = 0
        self._children: list[Any] = []
        self._net: Net | None = None
        self._stop_blob: BlobReference | None = None
        self._parent: NetBuilder | None = None

    @staticmethod
    def current() -> NetBuilder:
        """Return the innermost active builder.

        Raises:
            Error: No `with NetBuilder():` block is active.
        """
        builder = _current.get()
        if builder is None:
            raise Error("`ops` works only inside a `with NetBuilder():` block.")
        return builder

    def __enter__(self) -> Self:
        """Make this the builder that `ops` adds to, and return it."""
        self._parent = _current.get()
        _current.set(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._finish()
        finally:
            _current.set(self._parent)
        if error_type is None and self._parent is not None:
            self._join(self._parent)

    def _finish(self) -> None:
        """Add the block's last operators."""

    def _join(self, parent: NetBuilder) -> None:
        """Hand the finished block to the one around it."""
        parent.add(self)

    def _visible(self) -> set[str]:
        """Give the blobs that the blocks around this one have used so far."""
        if self._parent is None:
            return self._initial_scope
        return self._initial_scope.union(self._parent._visible(), self._parent._blobs())

    def _blobs(self) -> set[str]:
        """Give the blobs used so far, but for those that are local to an If or a While."""
        for child in self._children[self._scanned :]:
            if isinstance(child, Net):
                self._used.update(n for op in child.Proto().op for n in (*op.input, *op.output))
            elif isinstance(child, NetBuilder) and not isinstance(child, _Operator):
                self._used.update(child._blobs())
        # The last child may still grow.
        self._scanned = max(0, len(self._children) - 1)
        return self._used

    def add(self, child: Child) -> Child:
        """Append `child`, which is a net, an execution step or a builder, and return it.

        If it is a net, later operators are added to it.
        """
        self._children.append(child)
        self._net = child if isinstance(child, Net) else None
        return child

    def current_net(self, name: str | None = None) -> Net:
        """Return the net that operators go to, starting one if needed or if `name` is given."""
        if self._net is None or name is not None:
            return self.add(Net(name or self.name))
        return self._net

    def get(self) -> list[Any]:
        """Return the list of nets, steps and builders added so far, in order."""
        return self._children

    def stop_blob(self) -> BlobReference:
        """Return the bool blob that ends this block when true, creating it on first use."""
        if self._stop_blob is None:
            # First in the block, since a block inside a loop still holds True from its last run.
            reset = Net(f"{self.name}_start")
            self._stop_blob = reset.Const(False)
            self._children.insert(0, reset)
        return self._stop_blob

    def stop_if(self, blob: str) -> None:
        """Leave this block at this point if the bool `blob` is true at run time."""
        self.current_net().Copy(blob, self.stop_blob())
        # A step tests its stop blob only between nets.
        self._net = None

    def to_execution_step(self) -> core.ExecutionStep:
        """Return an `ExecutionStep` that runs everything added to this builder."""
        steps = list(map(core.to_execution_step, self._children))
        return core.execution_step(self.name, steps, should_stop_blob=self._stop_blob)

    def __str__(self) -> str:
        return self.name


# Blocks that become steps


class _Once(NetBuilder):
    def _finish(self) -> None:
        if self._stop_blob is not None:
            ops.stop()


class _StopGuard(_Once):
    """A block that runs once and can be left early, returned by `ops.stop_guard`."""

    def __init__(self, has_stopped_blob: str | None, name: str | None) -> None:
        super().__init__(name or "stop_guard")
        self._has_stopped: BlobReference = ops.Const(True, has_stopped_blob)

    def has_stopped(self) -> BlobReference:
        """Return a bool blob that tells, after the block, whether it was left early."""
        return self._has_stopped

    def _finish(self) -> None:
        ops.Const(False, self._has_stopped)
        super()._finish()


class _Branch(_Once):
    """A conditional block, returned by `ops.If`. It runs only if no earlier branch has run."""

    def __init__(self, condition: str | None, taken: BlobReference, name: str | None) -> None:
        super().__init__(name or "branch")
        self._condition, self._taken = condition, taken

    def __enter__(self) -> Self:
        """Start the branch, and return it so that `Elif` or `Else` can follow it."""
        super().__enter__()
        self.stop_if(self._taken)
        if self._condition is not None:
            self.stop_if(ops.Not(self._condition))
        ops.Const(True, self._taken)
        return self

    def Elif(self, cond: str, name: str | None = None) -> _Branch:
        """Return a block called `name` that runs if `cond` is true and no earlier branch ran."""
        return _Branch(cond, self._taken, name)

    def Else(self, name: str | None = None) -> _Branch:
        """Return a block called `name` that runs if no earlier branch ran."""
        return _Branch(None, self._taken, name)


class _Loop(NetBuilder):
    """A block that repeats, returned by `ops.loop`."""

    def __init__(self, iters: int | str | None, name: str | None) -> None:
        super().__init__(name or "loop")
        self._limit = iters if iters is None or isinstance(iters, str) else ops.Const(iters)
        self._count: BlobReference = ops.Const(0)

    def iter(self) -> BlobReference:
        """Return a blob that holds the number of completed iterations, starting at 0."""
        return self._count

    def __enter__(self) -> Self:
        """Start the loop's body, and return the loop."""
        super().__enter__()
        if self._limit is not None:
            self.stop_if(ops.GE([self._count, self._limit]))
        return self

    def _finish(self) -> None:
        if self._stop_blob is None:
            raise Error("This loop would never end. Give it a count, or call `ops.stop_if` in it.")
        ops.Add([self._count, ops.Const(1)], self._count)


# Blocks that become operators


class _Nested(NetBuilder):
    """A block that becomes one net, the argument of an operator."""

    def _body(self) -> Net:
        body = Net(self.name)
        for child in self._children:
            net = child.net if isinstance(child, _Operator) else child
            if not isinstance(net, Net) or self._stop_blob is not None:
                raise Error(
                    "`ops.IfNet` and `ops.WhileNet` cannot hold steps, such as `ops.If`, "
                    "`ops.loop` and `ops.stop_if`. Use only one of the two kinds."
                )
            body.AppendNet(net)
        return body


class _Operator(_Nested):
    """A block that leaves behind `net`, which holds its If or its While."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.net = Net(name)

    def to_execution_step(self) -> core.ExecutionStep:
        return core.to_execution_step(self.net)


class _IfNet(_Operator):
    def __init__(self, condition: str, name: str | None) -> None:
        super().__init__(name or "if")
        self._condition = condition
        self.has_else = False

    def build(self, otherwise: Net | None = None) -> None:
        self.net, self.has_else = Net(self.name), otherwise is not None
        add_if_op(self.net, self._condition, self._visible(), self._body(), otherwise)

    def _finish(self) -> None:
        self.build()


class _ElseNet(_Nested):
    def __init__(self, first: _IfNet, name: str | None) -> None:
        super().__init__(name or "else")
        self._first = first

    def _join(self, parent: NetBuilder) -> None:
        self._first.build(self._body())


class _WhileNet(_Operator):
    test: Net | None = None

    def _finish(self) -> None:
        tested = [] if self.test is None else self.test.Proto().op
        if not tested or len(tested[-1].output) != 1:
            raise Error(
                "`ops.WhileNet` needs an `ops.Condition` block, whose last operator gives one bool."
            )
        condition = BlobReference(tested[-1].output[0])
        add_while_op(self.net, condition, self._visible(), self._body(), self.test)


class _Condition(_Nested):
    def _join(self, parent: NetBuilder) -> None:
        if not isinstance(parent, _WhileNet) or parent.test is not None:
            raise Error("`ops.Condition` belongs directly inside `ops.WhileNet`, once.")
        parent.test = self._body()


class Operations:
    """The type of `ops`, which adds operators and control flow to the current `NetBuilder`.

    `ops.Relu(x)` adds an operator to the innermost block, and likewise for every other operator.
    Using `ops` outside a `NetBuilder` raises `Error`.
    """

    def __getattr__(self, op_type: str) -> Any:
        """Return the current net's method `op_type`, such as an operator or `Const`."""
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return getattr(self.net(), op_type)

    def net(self, net: Net | None = None, name: str | None = None) -> Net:
        """Return the net that operators are added to.

        Pass `net` to switch to that net, or `name` to start a new one.
        """
        builder = NetBuilder.current()
        return builder.current_net(name) if net is None else builder.add(net)

    def stop_if(self, blob: str) -> None:
        """Leave the innermost block at this point if the bool `blob` is true at run time."""
        NetBuilder.current().stop_if(blob)

    def stop(self) -> None:
        """Leave the innermost block at this point, unconditionally."""
        self.stop_if(self.Const(True))

    def stop_guard(
        self, has_stopped_blob: str | None = None, name: str | None = None
    ) -> _StopGuard:
        """Return a block that runs once, and that `stop_if` can leave early.

        Args:
            has_stopped_blob: A name for the blob that the block's `has_stopped()` returns.
            name: The block's name.
        """
        return _StopGuard(has_stopped_blob, name)

    def loop(self, iters: int | str | None = None, name: str | None = None) -> _Loop:
        """Return a block that repeats. Its `iter()` is a blob that counts the iterations.

        Args:
            iters: The number of iterations, as an int or a blob. If None, the loop runs until
                `stop_if` ends it.
            name: The block's name.

        Raises:
            Error: At the end of the `with` block, if it has neither `iters` nor a `stop_if`.
        """
        return _Loop(iters, name)

    def If(self, cond: str, name: str | None = None) -> _Branch:
        """Return a block called `name` that runs if the bool blob `cond` is true.

        Its `Elif` and `Else` methods return the following branches.
        """
        return _Branch(cond, self.Const(False), name)

    def IfNet(self, cond: str, name: str | None = None) -> NetBuilder:
        """Return a block called `name` that becomes an If operator on the bool blob `cond`.

        Blobs first written inside it are local. `ops.Else` may follow it.
        """
        return _IfNet(cond, name)

    def Else(self, name: str | None = None) -> NetBuilder:
        """Return the else branch, called `name`, of the block that has just ended.

        Raises:
            Error: It does not directly follow an `ops.If` or `ops.IfNet` block.
        """
        match NetBuilder.current().get():
            case [*_, _IfNet(has_else=False) as first]:
                return _ElseNet(first, name)
            case [*_, _Branch() as branch]:
                return branch.Else(name)
        raise Error("`ops.Else` must directly follow an `ops.IfNet` or `ops.If` block.")

    def WhileNet(self, name: str | None = None) -> NetBuilder:
        """Return a block called `name` that becomes a While operator.

        It must contain one `ops.Condition` block, and the rest is the loop's body. Blobs first
        written inside it are local.

        Raises:
            Error: At the end of the `with` block, if it has no condition.
        """
        return _WhileNet(name or "while")

    def Condition(self, name: str | None = None) -> NetBuilder:
        """Return a block called `name` that computes the condition of an `ops.WhileNet`.

        Its last operator must have a single output, the bool to test.

        Raises:
            Error: At the end of the `with` block, if it is not directly inside an `ops.WhileNet`,
                or if that already has a condition.
        """
        return _Condition(name or "condition")


ops = Operations()
