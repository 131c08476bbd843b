"""Processes that work as one. What fails on any of them fails on all, so none is left waiting."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from blobnet.base.errors import Error

Result = TypeVar("Result")
Answer = TypeVar("Answer")


class Communicator(Protocol):
    """All that a group needs. mpi4py's communicators fit."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def allgather(self, value: Any, /) -> Sequence[Any]:
        """Give every rank's value, in the order of the ranks."""


class _Report(NamedTuple):
    doing: str
    result: Any = None
    failure: tuple[type[Error], str] | None = None


class BrokenGroupError(Error):
    """The ranks can never meet again."""


class RankGoneError(BrokenGroupError):
    def __init__(self, rank: int, is_silent: bool = False) -> None:
        what = "has stopped answering" if is_silent else "has exited"
        super().__init__(f"Rank {rank} {what}. Every rank must make the same calls.")


class Group:
    """Every rank must make the same calls in the same order. `doing` names a call for messages.

    Calls may nest. In a group of one, each just runs its work.
    """

    def __init__(self, communicator: Communicator | None = None) -> None:
        self.communicator: Any = communicator
        self.rank = 0 if communicator is None else communicator.rank
        self.size = 1 if communicator is None else communicator.size
        self._exchanges = self._last_failed = 0
        self._left: str | None = None

    def gather(self, work: Callable[[], Result], doing: str = "") -> list[Result]:
        """Run `work` on every rank, and give all the results."""
        if self.size == 1:
            return [work()]
        before = self._exchanges
        try:
            report = _Report(doing, work())
        except BaseException as error:
            # The others know already of a failure in a nested call.
            if not before < self._last_failed == self._exchanges:
                self._exchange(_Report(doing, failure=self._told(error)))
            raise
        reports = self._exchange(report)
        if kind_and_text := next((r.failure for r in reports if r.failure), None):
            raise kind_and_text[0](kind_and_text[1])
        return [report.result for report in reports]

    def each(self, work: Callable[[], Result], doing: str = "") -> Result:
        """Run `work` on every rank, and give this rank's result, which is not sent."""
        own: list[Result] = []
        self.gather(lambda: own.append(work()), doing)
        return own[0]

    def first(self, work: Callable[[], Result], doing: str = "") -> Result:
        """Run `work` on rank 0 alone, and give its result to all."""
        results: list[Any] = self.gather(work if self.rank == 0 else lambda: None, doing)
        result: Result = results[0]
        return result

    def confer(
        self,
        work: Callable[[], Result],
        decide: Callable[[Sequence[Result]], Sequence[Answer]],
        doing: str = "",
    ) -> Answer:
        """Run `work` on every rank. From the results, rank 0 must `decide` an answer for each.

        No other rank need hear them all, which would cost the square of their number.
        """
        offer = self.each(work, doing)
        if self.size == 1:
            return decide([offer])[0]

        def hear() -> Sequence[Answer]:
            offers = self._collect(offer)
            return () if self.rank else decide(offers)

        answer: Answer = self._deal(self.each(hear, doing))
        return answer

    def call_roll(self, doing: str) -> None:
        """Begin a user's call. Raise, and do not wait, if rank 0 seems to be making it alone."""

    def leave(self) -> None:
        """Tell the others, who would otherwise wait for ever, that this rank is exiting."""
        self._exchange(LEAVING)

    def twin(self) -> "Group | None":
        """Give a group of the same ranks for another thread to use and `close`, if that can be."""
        return self if self.size == 1 else None

    def close(self) -> None:
        pass

    def _told(self, error: BaseException) -> tuple[type[Error], str]:
        # Only blobnet's own classes, since a user's may not survive being sent.
        kind = next((k for k in type(error).__mro__ if k.__module__ == Error.__module__), Error)
        text = str(error) if isinstance(error, Error) else repr(error)
        return kind, f"On rank {self.rank}: {text}"

    def _allgather(self, report: Any) -> Sequence[Any]:
        reports: Sequence[Any] = self.communicator.allgather(report)
        return reports

    def _collect(self, offer: Any) -> Sequence[Any]:
        """Give rank 0 every rank's offer. This and `_deal` come right after an exchange."""
        return self.gather(lambda: offer)

    def _deal(self, answers: Sequence[Any]) -> Any:
        return self.first(lambda: answers)[self.rank]

    def _exchange(self, report: _Report) -> Sequence[_Report]:
        self._exchanges += 1
        try:
            reports = [] if self._left else self._allgather(report)
        except BrokenGroupError as error:
            reports, self._left = [], str(error)
        for rank, other in enumerate(reports):
            if other.doing == LEAVING.doing:
                self._left = str(RankGoneError(rank))
        if any(other.doing == GONE_ON.doing for other in reports):
            self._left = _mismatch(reports)
        problem = self._left or _mismatch(reports)
        if problem and not any(other.failure for other in reports):
            reports = [_Report("", failure=(Error, problem))]
        if any(other.failure for other in reports):
            self._last_failed = self._exchanges
        return reports


LEAVING = _Report("exiting")
GONE_ON = _Report("further on in the training")


def _mismatch(reports: Sequence[_Report]) -> str | None:
    for rank, report in enumerate(reports):
        if report.doing != reports[0].doing:
            first, other = (r.doing or "in another call" for r in (reports[0], report))
            return (
                f"Rank 0 is {first}, but rank {rank} is {other}. "
                "Every rank must make the same calls."
            )
    return None


ALONE = Group()
