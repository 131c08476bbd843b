"""Stubs for loading compiled operators, which blobnet cannot do (`caffe2.python.dyndep`)."""

import os

from blobnet.base.errors import warn

__all__ = ["GetImportedOpsLibraries", "InitOpsLibrary"]


def InitOpsLibrary(name: str | os.PathLike[str], trigger_lazy: bool = True) -> None:
    """Warn that the library `name` is ignored, and load nothing. `trigger_lazy` is ignored too.

    This does not raise, since scripts often load libraries that they never use. A net that does use
    one of their operators fails with an error that lists the missing operators.
    """
    warn(
        f"Ignoring {os.fspath(name)!r}, since blobnet cannot load Caffe2's compiled operators. "
        "Declare any that a net needs with `blobnet.operator`."
    )


def GetImportedOpsLibraries() -> set[str]:
    """Return the set of loaded libraries, which is always empty."""
    return set()
