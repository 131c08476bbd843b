"""The roles under which a `MetaNetDef` lists a model's parts, in a db that Caffe2 exported."""

from blobnet.base.errors import Error
from blobnet.runtime.proto.metanet_pb2 import MetaNetDef
from blobnet.runtime.proto.net_pb2 import NetDef

META_BLOB = "!!META_NET_DEF"

PARAMETERS, INPUTS, OUTPUTS = "PARAMETERS_BLOB_TYPE", "INPUTS_BLOB_TYPE", "OUTPUTS_BLOB_TYPE"
GLOBAL_INIT_NET = "GLOBAL_INIT_NET_TYPE"
PREDICT_INIT_NET = "PREDICT_INIT_NET_TYPE"
PREDICT_NET = "PREDICT_NET_TYPE"


def net_in(model: MetaNetDef, role: str, source: str) -> NetDef:
    # A model that has a name adds it to each role.
    found = next((entry.value for entry in model.nets if entry.key.startswith(role)), None)
    if found is None:
        raise Error(f"The model in {source} has no {role}. Export it again with save_to_db.")
    return found


def blobs_in(model: MetaNetDef, role: str) -> list[str]:
    return next((list(entry.value) for entry in model.blobs if entry.key.startswith(role)), [])
