"""Makes the modules of `blobnet._caffe2` importable under Caffe2's names, and under short ones."""

import importlib
import sys
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from blobnet.base.errors import Error

_CAFFE2_NAMES = (
    "caffe2.proto.caffe2_pb2",
    "caffe2.proto.metanet_pb2",
    "caffe2.python.brew",
    "caffe2.python.cnn",
    "caffe2.python.control_ops_util",
    "caffe2.python.core",
    "caffe2.python.dyndep",
    "caffe2.python.model_helper",
    "caffe2.python.modeling.initializers",
    "caffe2.python.modeling.parameter_info",
    "caffe2.python.net_builder",
    "caffe2.python.net_drawer",
    "caffe2.python.optimizer",
    "caffe2.python.predictor.mobile_exporter",
    "caffe2.python.predictor.predictor_exporter",
    "caffe2.python.scope",
    "caffe2.python.utils",
    "caffe2.python.visualize",
    "caffe2.python.workspace",
)
_CAFFE2_PACKAGES = (
    "caffe2",
    "caffe2.proto",
    "caffe2.python",
    "caffe2.python.modeling",
    "caffe2.python.predictor",
)
_REPLACEMENTS = {
    "caffe2.python.data_parallel_model": "`blobnet.data_parallel`",
    "caffe2.python.gru_cell": "`blobnet.nn.GRU`",
    "caffe2.python.rnn_cell": "`blobnet.nn.LSTM` or `blobnet.nn.GRU`",
}
SHORT_NAMES = tuple(name.rpartition(".")[2] for name in _CAFFE2_NAMES)


class _Finder:
    """Serves each of `modules` by the module of ours that has the same last name."""

    def __init__(self, modules: Collection[str], packages: Collection[str] = ()) -> None:
        self._modules = modules
        self._packages = packages

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._modules or name in self._packages:
            return ModuleSpec(name, self, is_package=name in self._packages)  # type: ignore[arg-type]
        if name.rpartition(".")[0] in self._packages:
            ours = _REPLACEMENTS.get(name)
            advice = f"Use {ours}." if ours else f"It provides {', '.join(self._modules)}."
            # Without `name=`, or `from package import module` would replace this message.
            raise ModuleNotFoundError(
                f"blobnet does not provide Caffe2's module {name!r}. {advice}"
            )
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self._modules:
            last_name = module.__name__.rpartition(".")[2]
            sys.modules[module.__name__] = importlib.import_module(f"blobnet._caffe2.{last_name}")


_caffe2_finder = _Finder(_CAFFE2_NAMES, _CAFFE2_PACKAGES)


def alias_caffe2() -> None:
    """Make later imports of `caffe2.python` and `caffe2.proto` resolve to blobnet's modules.

    Call it at the top of a Caffe2 script. Calling it again does nothing.

    Raises:
        Error: Another `caffe2` package has already been imported.
    """
    if _caffe2_finder in sys.meta_path:
        return
    if "caffe2" in sys.modules:
        raise Error("Another `caffe2` is already imported. Call blobnet.alias_caffe2() before it.")
    sys.meta_path.insert(0, _caffe2_finder)


def offer_short_names() -> None:
    """Let `import blobnet.core` and its like work."""
    sys.meta_path.append(_Finder([f"blobnet.{name}" for name in SHORT_NAMES]))
