"""An object that lives in a fresh process, for libraries whose threads a `fork` has lost."""

import contextlib
import functools
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any


class Helper:
    """Stands for `make(*arguments)`. The process inherits `descriptors`, and ends with us."""

    def __init__(
        self, make: Callable[..., object], *arguments: object, descriptors: Sequence[int] = ()
    ) -> None:
        import subprocess

        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as helper; helper.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            pass_fds=descriptors,
            # Out of our group, so that a Ctrl-C or a preemption does not end it in mid-save.
            start_new_session=True,
        )
        try:
            self._call(make, *arguments)
        except BaseException:
            self._process.communicate()
            raise

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def _call(self, *request: object) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with self._lock:
            try:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
                result, failure = pickle.load(self._process.stdout)
            except BaseException as error:
                # An interrupted call would leave its answer to be taken for the next one's.
                self._process.kill()
                self._process.wait()
                if isinstance(error, EOFError | BrokenPipeError):
                    raise OSError("the process that serves it after a fork has died") from None
                raise
        if failure is not None:
            raise failure
        return result

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(pickle.dumps(("close",)))


def serve() -> None:
    served = method = None
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while method != "close":
            method, *arguments = pickle.load(sys.stdin.buffer)
            result = failure = None
            try:
                if served is None:
                    served = method(*arguments)
                else:
                    result = getattr(served, method)(*arguments)
            except Exception as error:
                failure = error
            pickle.dump((result, failure), sys.stdout.buffer)
            sys.stdout.buffer.flush()
