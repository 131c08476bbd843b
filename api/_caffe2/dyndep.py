"""`caffe2.python.dyndep`: libraries of compiled operators, which only Caffe2 itself can load."""

import os

from blobnet.base.errors import warn

__all__ = ["GetImportedOpsLibraries", "InitOpsLibrary"]


def InitOpsLibrary(name: str | os.PathLike[str], trigger_lazy: bool = True) -> None:
    """Pass over a library with a warning, as Caffe2 does over one that it cannot find.

    Scripts ask for libraries that they may never use. A net that does use one of their operators
    is refused, with the names of those that are lacking.
    """
    warn(
        f"Ignoring {os.fspath(name)!r}, since blobnet cannot load Caffe2's compiled operators. "
        "Declare any that a net needs with `blobnet.operator`."
    )


def GetImportedOpsLibraries() -> set[str]:
    """Give the libraries that are loaded, of which there are never any."""
    return set()
