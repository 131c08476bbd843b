"""The operators, a module for each family. Importing this package registers them all."""

import importlib
import pkgutil

# It adds rules to operators of every family.
_LAST = f"{__name__}.ignored"

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if _module.name != _LAST:
        importlib.import_module(_module.name)
importlib.import_module(_LAST)
