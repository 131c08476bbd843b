"""Save and load a model for inference as one db (`caffe2.python.predictor.predictor_exporter`)."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from blobnet import _exported
from blobnet._caffe2 import workspace
from blobnet._caffe2._objects import as_message, native
from blobnet.base.errors import Error, listed
from blobnet.db.records.db_writer import write_db
from blobnet.runtime import messages
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.graph.definitions import create_operator, without_source_lines
from blobnet.runtime.graph.references import BlobReference
from blobnet.runtime.net import Net
from blobnet.runtime.proto.metanet_pb2 import MetaNetDef
from blobnet.runtime.proto.net_pb2 import NetDef

__all__ = ["PredictorExportMeta", "load_from_db", "prepare_prediction_net", "save_to_db"]

_READER = BlobReference("!!PREDICTOR_DBREADER")


@dataclasses.dataclass
class PredictorExportMeta:
    """A description of the model that `save_to_db` exports.

    Attributes:
        predict_net: The inference net. A `Net` or serialized bytes are converted to a `NetDef`.
        parameters: The blobs whose values are saved.
        inputs: The blobs that the caller feeds.
        outputs: The blobs that the caller fetches.
        shapes: The shapes of the zero-filled placeholders for inputs and outputs, by name. The
            default is the blob's shape in the workspace, or `[1]` if it is not there.
        name: The model's name, which is appended to the keys of its nets and lists of blobs.
        extra_init_net: A net to run after the placeholders are created.
        global_init_net: A net to run after the parameters are loaded.

    Raises:
        Error: A blob is both a parameter and an input or output.
    """

    predict_net: Any
    parameters: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    shapes: Mapping[str, Sequence[int]] | None = None
    name: str = ""
    extra_init_net: Any = None
    global_init_net: Any = None

    def __post_init__(self) -> None:
        self.predict_net = as_message(NetDef, self.predict_net)
        self.parameters, self.inputs, self.outputs = (
            list(map(str, names)) for names in (self.parameters, self.inputs, self.outputs)
        )
        if both := set(self.parameters) & {*self.inputs, *self.outputs}:
            raise Error(
                f"{listed(sorted(both))} cannot be both a parameter and an input or output."
            )


def save_to_db(
    db_type: str, db_destination: str | os.PathLike[str], predictor_export_meta: PredictorExportMeta
) -> None:
    """Save a model's nets, and its parameters from the current workspace, to one db.

    Args:
        db_type: The driver, such as "minidb".
        db_destination: The db's location. An existing db is replaced.
        predictor_export_meta: A `PredictorExportMeta` that describes the model.

    Raises:
        KeyError: A parameter is not in the workspace.
        Error: `db_type` is unknown, or the db cannot be written.
    """
    meta, blobs = predictor_export_meta, native()
    model = MetaNetDef()
    lists = {
        _exported.PARAMETERS: meta.parameters,
        _exported.INPUTS: meta.inputs,
        _exported.OUTPUTS: meta.outputs,
    }
    for role, names in lists.items():
        model.blobs.add(key=_key(role, meta.name), value=names)
    load = create_operator("Load", _READER, map(BlobReference, meta.parameters))
    global_init = NetDef(
        name="global-init", op=[load], external_input=[_READER], external_output=meta.parameters
    )
    predict = NetDef()
    predict.CopyFrom(meta.predict_net)
    predict.external_output[:] = dict.fromkeys([*predict.external_output, *meta.outputs])
    nets = {
        _exported.PREDICT_INIT_NET: _followed_by(_placeholders(meta), meta.extra_init_net),
        _exported.GLOBAL_INIT_NET: _followed_by(global_init, meta.global_init_net),
        _exported.PREDICT_NET: predict,
    }
    for role, net in nets.items():
        model.nets.add(key=_key(role, meta.name), value=without_source_lines(net))
    stored = {_exported.META_BLOB: model.SerializeToString()}
    write_db(
        os.fspath(db_destination), db_type, stored | {n: blobs.view(n) for n in meta.parameters}
    )


def _key(role: str, name: str) -> str:
    return f"{role}_{name}" if name else role


def _placeholders(meta: PredictorExportMeta) -> NetDef:
    net, blobs = Net("predict-init"), cells_of(native())
    for name in dict.fromkeys([*meta.inputs, *meta.outputs]):
        shape = (meta.shapes or {}).get(name)
        if shape is None:
            shape = getattr(blobs[name].value, "shape", [1])
        net.ConstantFill([], BlobReference(name), shape=shape, value=0.0)
    return net.Proto()


def _followed_by(net: NetDef, more: Any) -> NetDef:
    if more is not None:
        net.op.extend(as_message(NetDef, more).op)
    return net


def load_from_db(
    filename: str | os.PathLike[str], db_type: str, device_option: object = None
) -> MetaNetDef:
    """Read an exported model's nets from a db, without loading its parameters.

    A reader of the db is left in the current workspace, for the model's global init net to load the
    parameters from. `prepare_prediction_net` does all of this in one call.

    Args:
        filename: The db's location.
        db_type: Its driver, such as "minidb".
        device_option: Accepted and ignored.

    Returns:
        The `MetaNetDef`, which holds the nets and names the parameters, inputs and outputs.

    Raises:
        FileNotFoundError: There is no db at `filename`.
        CorruptDBError: The db is damaged.
        Error: The db is not of this type, or holds no exported model.
    """
    open_db = create_operator("CreateDB", [], _READER, db=os.fspath(filename), db_type=db_type)
    load = create_operator("Load", _READER, BlobReference(_exported.META_BLOB))
    # Opened again, since in a sorted db the parameters may lie before the nets.
    workspace.RunOperatorsOnce([open_db, load, open_db])
    return messages.parse(MetaNetDef, workspace.FetchBlob(_exported.META_BLOB), os.fspath(filename))


def prepare_prediction_net(
    filename: str | os.PathLike[str], db_type: str, device_option: object = None
) -> Net:
    """Load an exported model's parameters into the current workspace, and create its net there.

    Args:
        filename: The db's location.
        db_type: Its driver, such as "minidb".
        device_option: Accepted and ignored.

    Returns:
        The predict net. Feed its inputs, then pass it to `workspace.RunNet`.

    Raises:
        FileNotFoundError: There is no db at `filename`.
        CorruptDBError: The db is damaged.
        Error: The db is not of this type, or holds no exported model.
    """
    model, source = load_from_db(filename, db_type), os.fspath(filename)
    for role in (_exported.GLOBAL_INIT_NET, _exported.PREDICT_INIT_NET):
        workspace.RunNetOnce(_exported.net_in(model, role, source))
    net = Net(_exported.net_in(model, _exported.PREDICT_NET, source))
    workspace.CreateNet(net)
    return net
