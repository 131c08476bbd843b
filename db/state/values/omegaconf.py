"""OmegaConf's configs. A load resolves no interpolation, since a resolver may be any function."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import omegaconf
from omegaconf import OmegaConf

from blobnet.db.state.kinds import Kind, class_kind

_FLAGS = ("struct", "readonly", "allow_objects")
_CLASSES = {
    name: getattr(omegaconf, name)
    for name in ("DictConfig", "ListConfig", "TupleConfig")
    if hasattr(omegaconf, name)
}


def _contents(config: Any) -> Any:
    raw = OmegaConf.to_container(config, resolve=False)
    if isinstance(raw, dict | list | tuple) and config._get_parent() is not None:
        raw = _self_contained(raw, config, _config(raw, {"allow_objects": True}))
    return list(raw) if isinstance(raw, tuple) else raw


def _self_contained(raw: Any, config: Any, alone: Any) -> Any:
    """A part of a config is stored without the rest, so what refers to the rest is resolved."""
    entries = dict(_entries(raw))
    for key, entry in entries.items():
        if isinstance(entry, dict | list | tuple):
            entries[key] = _self_contained(entry, config._get_node(key), alone._get_node(key))
        elif OmegaConf.is_interpolation(config, key):
            resolved = _resolved(config, key, otherwise=entry)
            if resolved != _resolved(alone, key, otherwise=entry):
                entries[key] = resolved
                # So that what refers to this entry can stay as it is. A tuple cannot change.
                with contextlib.suppress(omegaconf.errors.OmegaConfBaseException, TypeError):
                    alone[key] = resolved
    return entries if isinstance(raw, dict) else type(raw)(entries.values())


def _resolved(config: Any, key: Any, otherwise: Any) -> Any:
    with contextlib.suppress(omegaconf.errors.OmegaConfBaseException):
        value = config[key]
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    return otherwise


def _entries(raw: Any) -> Iterator[tuple[Any, Any]]:
    return iter(raw.items()) if isinstance(raw, dict) else enumerate(raw)


def _flags(config: Any) -> tuple[dict[str, bool]]:
    return ({name: x for name in _FLAGS if (x := config._get_flag(name)) is not None},)


def _config(raw: Any, flags: dict[str, bool]) -> Any:
    config = OmegaConf.create(raw, flags={"allow_objects": True})
    for name in _FLAGS:
        config._set_flag(name, flags.get(name))
    return config


def _put(config: Any, raw: Any, *flags: Any) -> None:
    """Entry by entry, since a model may hold a part of it, and an entry may have a type."""
    live = dict(_entries(OmegaConf.to_container(config, resolve=False)))
    wanted = dict(_entries(raw))
    with omegaconf.read_write(config), omegaconf.open_dict(config):
        for key in reversed([key for key in live if key not in wanted]):
            del config[key]
        for key, entry in wanted.items():
            if type(entry) in (dict, list) and type(entry) is type(live.get(key)):
                _put(config._get_node(key), entry)
            elif key not in live and isinstance(raw, list):
                config.append(entry)
            elif key not in live or repr(entry) != repr(live[key]):
                config[key] = entry


def _remake(config: Any, raw: Any, *flags: Any) -> Any:
    _put(made := copy.deepcopy(config), raw)
    return made


def _changing_kind(name: str, form: type) -> Kind:
    parts = (_CLASSES[name], form, _contents, _config, _flags, _put)
    return Kind(f"omegaconf.{name}", *parts, remake=_remake, is_untyped=True)


KINDS = (
    _changing_kind("DictConfig", dict),
    _changing_kind("ListConfig", list),
    Kind(
        "omegaconf.TupleConfig",
        lambda cls: cls is _CLASSES.get("TupleConfig"),
        list,
        _contents,
        lambda items, flags: _config(tuple(items), flags),
        _flags,
        is_untyped=True,
    ),
    # Lightning stores the class of the hyperparameters beside them.
    class_kind("omegaconf.type", lambda: _CLASSES),
)
