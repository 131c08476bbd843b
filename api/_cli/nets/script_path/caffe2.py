"""Imported as `caffe2`, this makes way for blobnet's modules of that name."""

import importlib
import sys

import blobnet

if __name__ == "caffe2":
    del sys.modules[__name__]
    blobnet.alias_caffe2()
    importlib.import_module(__name__)
