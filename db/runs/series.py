"""A run's steps: a folder and a name pattern. The listing is the truth, so a run can be moved."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Sequence
from typing import Self

from blobnet.base.errors import Error, warn
from blobnet.db import drivers, locations
from blobnet.db.drivers.base import Driver
from blobnet.db.drivers.objects.driver import ObjectDB
from blobnet.db.foreign import refusals
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.runs.patterns import Pattern
from blobnet.db.runs.plan import Step

_HOLDS_STEP = re.compile(r"%(0\d+)?d")
_DEFAULT_PATTERN = "step_%08d"
_ABANDONED = ".abandoned"


class Series:
    """Without a `pattern`, steps have the default names, which end in their driver's."""

    def __init__(self, folder: str, pattern: str | None, db_type: str | None) -> None:
        self.folder = _home_of(folder)
        self._text = pattern or _DEFAULT_PATTERN
        self._pattern = Pattern(self._text)
        self.has_default_names = pattern is None
        self._db_type = self.asked_type = db_type
        self.default_type = "minidb"
        self._driver: Driver = drivers.at(self.folder, db_type or "minidb")

    @classmethod
    def at(cls, location: str, db_type: str | None) -> Self:
        """A location is a pattern only if its last part holds `%d` or `%0Nd`."""
        folder, last = os.path.split(location)
        if _HOLDS_STEP.search(last.replace("%%", "")):
            return cls(folder, last, db_type)
        return cls(location, None, db_type)

    def __str__(self) -> str:
        return self.folder if self.has_default_names else os.path.join(self.folder, self._text)

    def steps(self) -> list[Step]:
        """Give the steps, oldest first."""
        with drivers.explaining("read", self.folder):
            names = self._driver.list(self.folder)
        if not names:
            refusals.refuse_stand_ins(Specimen(self.folder))
            locations.refuse_dangling(self.folder)
        found = ((self._step_in(name), os.path.join(self.folder, name)) for name in names)
        return sorted(Step(number, location) for number, location in found if number is not None)

    def step_at(self, location: str) -> int | None:
        """Give the step that a location would be in this run, if any."""
        folder, name = os.path.split(locations.absolute(location))
        return self._step_in(name) if folder == self.folder else None

    def _step_in(self, name: str) -> int | None:
        if not self.has_default_names:
            return self._pattern.step_in(name)
        stem, _, suffix = name.partition(".")
        step = self._pattern.step_in(stem)
        if step is not None and (suffix in drivers.registered() or suffix in self._installed):
            return step
        return None

    @functools.cached_property
    def _installed(self) -> list[str]:
        # Once, since the search takes milliseconds, and a run may have a side file for each step.
        return drivers.names()

    @property
    def db_type(self) -> str:
        """The driver for new steps: the one asked for, or else the one that the run uses."""
        if self._db_type is None:
            suffix = self._text.rpartition(".")[2]
            used = (drivers.recognize(step.location) for step in reversed(self.steps()))
            default = suffix if suffix in drivers.registered() else self.default_type
            self._db_type = next(filter(None, used), default)
        return self._db_type

    def go_on_as_shards(self) -> None:
        """Whatever the earlier steps are; but a type that was asked for stays."""
        self._db_type = self.asked_type or drivers.SHARDS

    def new_step(self, number: int) -> Step:
        driver = drivers.CAFFE2_SPELLINGS.get(self.db_type, self.db_type)
        suffix = f".{driver}" if self.has_default_names else ""
        return Step(number, os.path.join(self.folder, self._pattern.name(number) + suffix))

    def claim(self) -> contextlib.AbstractContextManager[object]:
        """Make the folder, and become the run's one writer."""
        with drivers.explaining("save to", str(self)):
            if isinstance(self._driver, ObjectDB):
                self._driver.clear_unfinished(self.folder, self._is_step)
            try:
                return self._driver.claim(self.folder, self._text)
            except BlockingIOError:
                raise Error(
                    f"Cannot save to {self}: another writer is saving to this run. "
                    "Stop that one, or give this one a folder of its own. "
                    "Of a job's ranks, let rank 0 alone save, or give all db_type='shards'."
                ) from None

    def _is_step(self, name: str) -> bool:
        return self._step_in(name) is not None

    def delete(self, step: Step) -> None:
        with drivers.explaining("delete", step.location):
            self._driver.delete(step.location)

    def abandon(self, steps: Sequence[Step]) -> None:
        """Take steps out of the run, and keep them."""
        with drivers.explaining("read", self.folder):
            taken = set(self._driver.list(self.folder) if steps else ())
        for step in steps:
            suffixes = (f".{n}{_ABANDONED}" if n > 1 else _ABANDONED for n in itertools.count(1))
            name = os.path.basename(step.location)
            suffix = next(suffix for suffix in suffixes if name + suffix not in taken)
            with drivers.explaining("set aside", step.location):
                self._driver.rename(step.location, step.location + suffix)


def _home_of(folder: str) -> str:
    """The first release dropped the name before "..", even a link's. Its runs are still found."""
    meant = locations.absolute(folder)
    if locations.scheme(folder) or os.path.lexists(meant):
        return meant
    former = os.path.abspath(folder)
    if not (os.path.isdir(former) and any(name.startswith("step_") for name in os.listdir(former))):
        return meant
    warn(
        f"{folder} means {meant}, but the run is in {former}, and goes on there. Name that folder."
    )
    return former
