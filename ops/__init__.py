"""The operators, a module for each family. Importing this package registers them all."""

from blobnet.base.registry import import_all

# `ignored` adds rules to operators of every family.
import_all(__name__, last="ignored")
