"""Caffe2's Python modules, as thin layers over the runtime. `blobnet._aliases` names them."""
