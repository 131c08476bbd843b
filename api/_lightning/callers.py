"""Whose call a plugin is serving. Lightning hands it neither its Trainer nor its strategy."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from blobnet.base.errors import Error

_PACKAGES = ("lightning.", "pytorch_lightning.", "lightning_fabric.")
_SHARDING = ("FSDPStrategy", "ModelParallelStrategy", "DeepSpeedStrategy", "XLAFSDPStrategy")


def _variables_of(method: str) -> dict[str, Any]:
    """Give those of a method of Lightning's that has led here; none if there is no such call."""
    frame = inspect.currentframe()
    while frame is not None:
        is_lightnings = frame.f_globals.get("__name__", "").startswith(_PACKAGES)
        if is_lightnings and frame.f_code.co_qualname == method:
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def saving_trainer() -> Any:
    """None on the thread of an AsyncCheckpointIO, by when the Trainer has moved on."""
    return _variables_of("Trainer.save_checkpoint").get("self")


def restoring_trainer() -> Any:
    """Give the Trainer that was passed the checkpoint as its `ckpt_path`, if any."""
    connector = _variables_of("_CheckpointConnector._restore_modules_and_callbacks").get("self")
    return getattr(connector, "trainer", None)


def live_state() -> Any:
    """Give what the checkpoint is being loaded for, which shows the classes of its values."""
    if (trainer := restoring_trainer()) is None:
        return _variables_of("Strategy.load_checkpoint").get("state")
    owners = [x for x in (trainer.lightning_module, trainer.datamodule) if x is not None]
    shown = [dict(owner.hparams) for owner in owners]
    # What `on_save_checkpoint` adds is most often an attribute.
    shown += [{k: x for k, x in vars(owner).items() if k[0] != "_"} for owner in owners]
    for each in (*trainer.callbacks, trainer.datamodule):
        # Some have a state only once the Trainer has set them up.
        with contextlib.suppress(Exception):
            shown.append(each.state_dict())
    return shown


def refuse_sharding_strategy() -> None:
    caller = _variables_of("_AcceleratorConnector._lazy_init_strategy").get("self")
    strategy = getattr(saving_trainer() if caller is None else caller, "strategy", None)
    if any(cls.__name__ in _SHARDING for cls in type(strategy).__mro__):
        raise Error(
            f"{type(strategy).__name__} goes past plugins to load its checkpoints, so it could not "
            "resume from blobnet's. Leave blobnet.lightning.CheckpointIO out with this strategy. "
            "In a loop of your own, a blobnet.Checkpointer saves sharded models."
        )


def after_saves(action: Callable[[], None]) -> None:
    """AsyncCheckpointIO only queues a save, yet has the checkpoint before it removed at once."""
    wrapper = _variables_of("_WrappingCheckpointIO.remove_checkpoint").get("self")
    if getattr(wrapper, "_executor", None) is None:
        action()
        return

    def act(wrapper: Any) -> None:
        try:
            if wrapper._error is None:
                action()
        except Exception as error:
            wrapper._error = error

    vars(wrapper)["_executor"].submit(act, wrapper)


def wait_for_saves() -> None:
    wrapper = _variables_of("_WrappingCheckpointIO.load_checkpoint").get("self")
    if (queue := getattr(wrapper, "_executor", None)) is not None:
        queue.submit(lambda: None).result()
