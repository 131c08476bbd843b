"""Puts a module or an optimizer back as it was, whatever its hooks have done to it."""

import contextlib
import copy
from typing import Any

import torch

from blobnet.db.state.adapters.pytorch import composites, dtensors

# An optimizer's `state` is a dict of dicts, which may hold lists of tensors.
_DEEPEST = 4


def remember(value: object, undo: contextlib.ExitStack, *, elements: bool) -> None:
    """Have `undo` restore an object's attributes, and the dicts, lists and sets among them.

    With `elements`, the tensors in those get their values back too, which takes a copy of each.
    """
    _remember(vars(value), undo, elements, _DEEPEST)


def _remember(value: Any, undo: contextlib.ExitStack, elements: bool, depth: int) -> None:
    if isinstance(value, torch.Tensor):
        if elements:
            _remember_tensor(dtensors.local(value), undo)
        return
    if isinstance(value, dict | list | set):
        undo.callback(_refill, value, list(value.items() if isinstance(value, dict) else value))
    if depth and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _remember(item, undo, elements, depth - 1)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items:
            container[key] = item
    else:
        (container.extend if isinstance(container, list) else container.update)(items)


def _remember_tensor(tensor: Any, undo: contextlib.ExitStack) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        undo.callback(setattr, tensor, "__class__", type(tensor))
        undo.callback(setattr, tensor, "data", tensor.data)
    elif composites.adapt(tensor):
        undo.callback(composites.overwrite, tensor, tensor.detach().clone())
    elif not tensor.is_meta:
        undo.callback(_put_back, tensor, tensor.data, tensor.detach().clone())


def _put_back(tensor: Any, memory: Any, elements: Any) -> None:
    """Into its first memory, which other tensors may view. A hook may have resized it since."""
    tensor.data = memory
    # An expanded tensor cannot be written to, and so cannot have changed.
    with contextlib.suppress(RuntimeError), torch.inference_mode(memory.is_inference()):
        memory.copy_(elements)


def remember_extra_state(module: Any, undo: contextlib.ExitStack) -> None:
    def put_back() -> None:
        # It may well refuse every state, and its attributes are put back anyway.
        with contextlib.suppress(Exception):
            module.set_extra_state(before)

    with contextlib.suppress(RuntimeError):  # PyTorch's way to say that there is none.
        before = copy.deepcopy(module.get_extra_state())
        undo.callback(put_back)
