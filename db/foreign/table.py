"""The one table of formats: how each is recognised, and how to read it or bring it over."""

import fnmatch
import os
from typing import NamedTuple

from blobnet.db.foreign.specimen import File, Folder, Records, Sign, Specimen, Zip


class Format(NamedTuple):
    # Completes "it is ...".
    what: str
    # The next step. `{}` stands for the location.
    advice: str
    # Any one is enough.
    signs: tuple[Sign, ...] = ()
    # What its files are called. This counts last, since a name is all that a damaged file has.
    names: str | None = None
    # The name of the module in `blobnet._formats` that reads it, if one does.
    reader: str | None = None
    # Whether that module also writes it, for `convert`. Its name is then the files' suffix.
    is_written: bool = False

    def matches(self, specimen: Specimen) -> bool:
        return any(sign(specimen) for sign in self.signs)


_TEXT = rb"(?:[\t-\r\x1b -~]|[\xc2-\xf4](?:[\x80-\xbf]{1,3}|\Z)){4,}\Z"
_PICKLE = rb"\x80[\x02-\x05]"
_ZIP = rb"PK\x03\x04"
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_PADDLE_TENSOR = File(rb"\0{16}.\0{3}\x08")

_PADDLE_PICKLES = r".*\.(pdparams|pdopt)"
_INDEX = r"[^/]*\.(safetensors|bin)\.index(\.\w+)?\.json"
_TORCH_FILES = r".*\.pth?"
_COMBINED_PARAMETERS = r".*\.pdiparams|(__)?params(__)?"
# What a model's main file is called in its folder, the likeliest first.
MODEL_FILES = ("__model__", "model", "predict_net.pb", "predict_net.pbtxt", "*.pdmodel")
# ONNX's models are often exported into a folder that is something else too, so they count last.
ONNX_FILES = ("model.onnx", "*.onnx", "onnx/model.onnx", "onnx/*.onnx")

_LOAD = "Read it with blobnet.load, or make a db of it with `blobnet convert {} OUT.minidb`."
_SERVE = "Run it with blobnet.Predictor.load, or take its tensors with `blobnet convert`."
_READ_ROWS = "Read its records with the operator CreateDB, or with blobnet.core.C.create_db."


def _by_way_of(loader: str) -> str:
    return f"Load it with {loader}, and pass the arrays to blobnet.save."


def _links_into_an_annex(specimen: Specimen) -> bool:
    path = specimen.location
    is_dangling = specimen.is_on_disk and os.path.islink(path) and not os.path.exists(path)
    return is_dangling and "annex/objects/" in os.readlink(path)


def _is_left_to_dvc(specimen: Specimen) -> bool:
    path = specimen.location.rstrip("/")
    return specimen.is_on_disk and not os.path.exists(path) and os.path.isfile(f"{path}.dvc")


def _starts_with_a_paddle_tensor(folder: Specimen) -> bool:
    files = (name for name in folder.members if "/" not in name and not name.startswith("."))
    return (first := next(files, None)) is not None and _PADDLE_TENSOR(folder.member(first))


def _holds_a_paddle_3_program(folder: Specimen) -> bool:
    """An export may hold both forms of its program, and then the older serves."""
    programs = (name for name in folder.members if "/" not in name and name.endswith(".json"))
    return not _MODEL_FOLDER(folder) and any(map(_PADDLE_3_PROGRAM, map(folder.member, programs)))


def _holds_only_parameters(folder: Specimen) -> bool:
    return "model.pdparams" in folder.members and not _MODEL_FOLDER(folder)


def _lies_beside_a_paddle_3_program(specimen: Specimen) -> bool:
    prefix = specimen.location.removesuffix(".pdiparams")
    if not specimen.is_on_disk or os.path.exists(prefix) or os.path.exists(f"{prefix}.pdmodel"):
        return False
    return _PADDLE_3_PROGRAM(Specimen(f"{prefix}.json"))


_MODEL_FOLDER = Folder(f"(?![.]|.*/)({'|'.join(map(fnmatch.translate, MODEL_FILES))})")
_PADDLE_3_PROGRAM = File(rb'(\xef\xbb\xbf)?\s*\{.*"base_code"')

# What stands in place of a file that was never fetched. These are looked for in folders too.
STAND_INS = (
    Format(
        "a Git LFS pointer, and not the file that it stands for",
        "Fetch that with `git lfs pull`, or download the raw file.",
        (File(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/"),),
    ),
    Format(
        "a Xet pointer, and not the file that it stands for",
        "Fetch that with Git's Xet extension, or download the raw file.",
        (File(rb"# xet version "),),
    ),
    Format(
        "a git-annex stub, and not the file that it stands for",
        "Fetch that with `git annex get`.",
        (File(rb"(/|(\.\./)*\.git/)annex/objects/"), _links_into_an_annex),
    ),
    Format(
        "tracked by DVC, which leaves only a stub",
        "Fetch the data with `dvc pull`, and name that, without `.dvc`.",
        (File(rb"(\w+: [^\n]*\n)*outs:\r?\n\s*- "), _is_left_to_dvc),
    ),
    Format(
        "a web page or a server's message (HTML, XML or JSON), as a failed download leaves",
        "Check the URL and your access, and download the raw file again.",
        (
            File(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|html|head|body|\?xml|error>)"),
            File(rb'\s*\{\s*"(error|message|detail)"\s*:'),
        ),
    ),
)

RUN = Format(
    "a run's folder",
    "Open it with blobnet.Checkpointer, or name one of its steps.",
    (Folder(r"step_\d{8,}\.(minidb|lmdb|leveldb|shards)/?"),),
)
PACK = Format("a packed model", _SERVE, (File(rb"packed_model"),), r".*\.lite", "packs")
MEGENGINE = Format(
    "a MegEngine graph",
    "Run it with MegEngine Lite.",
    (File(rb".{8}(mgv2|mgb1)|mgb0"),),
    r".*\.mge",
    "models",
)
PADDLE_3 = Format(
    "a model in Paddle 3's JSON (PIR), which blobnet does not read",
    "Export it again with FLAGS_enable_pir_api=0, which gives a .pdmodel.",
    (_PADDLE_3_PROGRAM, _holds_a_paddle_3_program, _lies_beside_a_paddle_3_program),
)
PADDLE_PICKLE = Format(
    "a file of Paddle's parameters",
    _LOAD,
    (File(_PICKLE + rb"|\(d|\}|ccollections", _PADDLE_PICKLES),),
    _PADDLE_PICKLES,
    "paddle_checkpoints",
)
PADDLE_HUB = Format(
    "a checkpoint of PaddleHub",
    "Load it with blobnet.load_checkpoint, or bring it over with `blobnet convert {} OUT.minidb`.",
    (
        Folder(r"ckpt\.meta|epoch_[0-9]{1,18}/model\.pdparams"),
        File(name=r"ckpt\.meta"),
        _holds_only_parameters,
    ),
    reader="paddle_checkpoints",
)
MODEL = Format(
    "a Caffe2 net or a Paddle model",
    _SERVE,
    (
        # A net's name and first operator, and a Paddle program's first block.
        File(rb"(\x0a.[^\0-\x1f]*)?\x12%b[\x0a\x12][^\0][^\0-\x1f]" % _VARINT),
        File(rb"\x0a%b\x08\0\x10" % _VARINT),
        File(_TEXT, r".*\.(pb|pbtxt|prototxt|textproto)|model"),
        File(rb'(\xef\xbb\xbf)?\s*\{.*"(op|network)"\s*:', r".*\.json"),
        File(_PADDLE_TENSOR.start, _COMBINED_PARAMETERS),
        _MODEL_FOLDER,
    ),
    rf".*\.(pb|pbtxt|prototxt|textproto|json|pdmodel)|(__)?model(__)?|{_COMBINED_PARAMETERS}",
    "models",
)
ONNX = Format(
    "an ONNX model",
    _SERVE,
    (File(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"),),
    r".*\.onnx",
    "models",
)
PADDLE_TENSORS = Format(
    "a tensor of Paddle's, or a folder of them",
    _LOAD,
    (_PADDLE_TENSOR, _starts_with_a_paddle_tensor),
    reader="paddle_tensors",
)
HUGGING_FACE = Format(
    "a Hugging Face folder, or the index of one",
    _LOAD,
    (Folder(r"(model\.safetensors|pytorch_model\.bin)(\.index\.json)?"),),
    reader="hugging_face",
)
PICKLE = Format(
    "a pickle, which could run code",
    _by_way_of("pickle.load, if you trust it"),
    (File(_PICKLE + rb"[\x95(\])}c\x8cX]"), File(rb"\(dp\d|\(lp\d|\}q[\0\1]")),
    r".*\.(pkl|pickle)",
)
TEXT = Format(
    "plain text, and no db",
    "Check the path. If it was downloaded, read it for the server's answer.",
    # Text in a run's step, or in a part of shards, has overwritten it, and the run must fall back.
    (File(_TEXT, r"(?!(.*\d|part-\w+)\.minidb\Z).*"),),
)

# The first whose sign shows wins, so a format stands before those that it is made of.
FORMATS = (
    *STAND_INS,
    RUN,
    Format(
        "a dataset of Caffe's Datum records, and not a checkpoint",
        _READ_ROWS,
        (Records(rb"\x08%b\x10%b\x18|\x22%b(\xff\xd8|\x89PNG)" % ((_VARINT,) * 3)),),
    ),
    Format(
        "a dataset of TensorProtos records, and not a checkpoint",
        "Read its rows with the operators CreateDB and TensorProtosDBInput.",
        (Records(rb"\x0a%b[\x08\x0a\x10\x1a]" % _VARINT),),
    ),
    Format("a dataset or another program's db: its records are no blobs", _READ_ROWS, (Records(),)),
    PACK,
    PADDLE_3,
    PADDLE_PICKLE,
    PADDLE_HUB,
    MODEL,
    # Whole weights count for more than what lies beside them, such as a Trainer's DeepSpeed files.
    HUGGING_FACE,
    Format(
        "a checkpoint of torch.distributed.checkpoint (DCP), or part of one",
        "Make one file of the folder with `python -m torch.distributed.checkpoint.format_utils "
        "dcp_to_torch FOLDER model.pt`, and pass that to `blobnet convert`.",
        (
            Folder(r"([^/]+/)?[^/]+\.distcp"),
            File(name=r".*\.distcp"),
            File(_PICKLE + rb".{,40}torch\.distributed\.checkpoint"),
        ),
    ),
    Format(
        "a checkpoint of DeepSpeed",
        "Make one file of it with DeepSpeed's zero_to_fp32.py, and pass that to `blobnet convert`.",
        (Folder(r"zero_to_fp32\.py|([^/]+/)?\w*mp_rank_\d+_(model|optim)_states\.pt"),),
    ),
    Format(
        "a checkpoint of Orbax, or part of one",
        _by_way_of("orbax.checkpoint"),
        (
            Folder(r"([^/]+/)?(_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt)"),
            File(rb"\x0c\xdb(\x3a\x2a|\x20\xde|\x12\x34)"),
            File(name="_(checkpoint_)?metadata|_sharding"),
        ),
    ),
    Format(
        "an array or a group of Zarr",
        _by_way_of("zarr.open"),
        (Folder(r"\.zarray|\.zgroup|zarr\.json"), Zip(r"\.zarray|\.zgroup|zarr\.json")),
    ),
    Format(
        "a checkpoint or a model of TensorFlow, or part of one",
        _by_way_of("tf.train.load_checkpoint or tf.saved_model.load"),
        (
            Folder(r"saved_model\.pb(txt)?|[^/]+\.data-\d{5}-of-\d{5}"),
            File(name=r"saved_model\.pb(txt)?|.*\.data-\d{5}-of-\d{5}"),
            File(rb"\0\0.\x08", r".*\.index"),
            File(rb"model_checkpoint_path:"),
            # A frozen graph's first node: its name and its operator.
            File(rb"\x0a%b\x0a.[ -~]+\x12.(Placeholder|Const|NoOp|Var)" % _VARINT),
        ),
    ),
    Format("a model of TensorFlow Lite", _by_way_of("its interpreter"), (File(rb".{4}TFL3"),)),
    Format(
        "a Keras model or another HDF5 file",
        _by_way_of("Keras or h5py"),
        (
            File(rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n"),
            Zip(r"model\.weights\.h5"),
            Folder(r"model\.weights\.h5"),
        ),
    ),
    Format("a GGUF model", _by_way_of("gguf.GGUFReader"), (File(rb"GGUF[\0-\x1f]"),)),
    ONNX,
    Format(
        "a model in ONNX Runtime's own format",
        "Give the .onnx file that it was made from.",
        (File(rb".{4}ORTM"),),
    ),
    Format(
        "a TorchScript or torch.export program",
        "Load it with PyTorch, and pass its state_dict to blobnet.save.",
        (Zip(r"[^/]+/(constants\.pkl|archive_format)"),),
    ),
    Format(
        "a PyTorch file",
        _LOAD,
        (
            File(_ZIP + rb".{26}[^/]{1,300}/data\.pkl"),
            Zip(r"[^/]+/data\.pkl"),
            File(_ZIP, _TORCH_FILES),
            # The older form starts with a pickled number of its own.
            File(_PICKLE + rb"(\x95.{8})?\x8a\x0al\xfc\x9cF|L119547037146038801333356L"),
        ),
        _TORCH_FILES,
        "pytorch",
    ),
    Format(
        "NumPy's npz",
        _LOAD,
        (File(_ZIP + rb".{26}[^\0]{0,999}?\.npy|PK\x05\x06"), File(_ZIP, r".*\.npz")),
        r".*\.npz",
        "npz",
        is_written=True,
    ),
    Format("NumPy's npy", _LOAD, (File(rb"\x93NUMPY"),), r".*\.npy", "npy", is_written=True),
    Format(
        "a safetensors file",
        _LOAD,
        (File(rb'.{4}\0{4}\{\s*["}]'),),
        r".*\.safetensors",
        "safetensors",
        is_written=True,
    ),
    MEGENGINE,
    HUGGING_FACE._replace(
        signs=(
            Folder(
                r"(checkpoint-\d+/)?(\w*model(\.\w+)?(-\d+-of-\d+)?\.safetensors|"
                r"(\w*pytorch|adapter)_model[^/]*\.bin)"
            ),
            Folder(_INDEX),
            File(name=_INDEX),
        )
    ),
    Format(
        "a model's folder in the cache of Hugging Face, which holds all of its versions",
        "Name one of the folders in its `snapshots`, as huggingface_hub.snapshot_download gives.",
        (lambda folder: folder.name.startswith("models--") and "snapshots/" in folder.members,),
    ),
    PADDLE_TENSORS,
    Format(
        "a file of joblib",
        _by_way_of("joblib.load, if you trust it"),
        (File(_PICKLE + rb".*joblib\.numpy_pickle"), File(rb"[^\0]{2}", r".*\.joblib")),
    ),
    PICKLE,
    Format(
        "a msgpack file, as Flax writes",
        _by_way_of("flax.serialization.msgpack_restore"),
        (File(rb"([\x81-\x8f]|\xde..)(\xa1\w|[\xa2-\xbf][ -~]{2}|\xd9.[ -~]{32})"),),
        r".*\.msgpack",
    ),
    Format("a SQLite database", _by_way_of("sqlite3"), (File(rb"SQLite format 3\0"),)),
    Format("a table of Parquet or Arrow", _by_way_of("pyarrow"), (File(rb"PAR1\x15|ARROW1\0"),)),
    *(
        Format(f"a {kind} archive", "Unpack it, and name what it holds.", (File(start),))
        for kind, start in {
            "zip": _ZIP,
            "tar": rb".{257}ustar[\0 ]",
            "gzip": rb"\x1f\x8b\x08",
            "bzip2": rb"BZh[1-9]1AY&SY",
            "xz": rb"\xfd7zXZ\0",
            "Zstandard": rb"\x28\xb5\x2f\xfd",
            "LZ4": rb"\x04\x22\x4d\x18",
            "7z": rb"7z\xbc\xaf\x27\x1c",
            "RAR": rb"Rar!\x1a\x07",
        }.items()
    ),
    TEXT,
    # After text, which may start in the same way.
    Format(
        "compressed with zlib, as a file of joblib may be",
        _by_way_of("joblib.load, if you trust it"),
        (File(rb"\x78[\x5e\x9c\xda]"),),
    ),
)


def by_content(specimen: Specimen) -> Format | None:
    """Give the first format whose sign shows. A file that starts with a blob has none."""
    # The rows of a dataset may start as a blob does.
    if specimen.starts_with_a_blob and not specimen.records:
        return None
    return next((format for format in FORMATS if format.matches(specimen)), None)


def by_name(specimen: Specimen) -> Format | None:
    if specimen.starts_with_a_blob:
        return None
    return next((f for f in FORMATS if f.names and File(name=f.names)(specimen)), None)
