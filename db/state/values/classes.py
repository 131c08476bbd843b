"""A user's own classes. As with pickle, an instance is made without a call of its `__init__`."""

import collections
import contextlib
import dataclasses
import enum
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from blobnet.base.errors import did_you_mean, listed
from blobnet.db.state import constants, paths, plain_values
from blobnet.db.state.kinds import Kind


def _value_of(member: enum.Enum) -> Any:
    return member.value if constants.is_constant(member.value) else member.name


def _member(cls: Any, value: Any, name: str | None = None) -> Any:
    """By name, since `auto` gives other values once a member is added. An empty flag has none."""
    if name is None:
        return cls(value)
    if name in cls.__members__:
        return cls[name]
    if issubclass(cls, enum.Flag) and "|" in name:
        parts = name.split("|")
        flags = (cls(int(x, 0)) if x[:1].isdigit() else _member(cls, None, x) for x in parts)
        return functools.reduce(operator.or_, flags)
    advice = did_you_mean(name[:80], cls.__members__) or " Keep the old name as an alias."
    raise ValueError(f"{cls.__name__} has no member {name!r:.80}.{advice}")


def _check_fields(cls: type, fields: tuple[str, ...], saved: Any) -> None:
    if set(fields) != set(saved):
        raise ValueError(
            f"{cls.__name__} has the fields {listed(fields)}, and was saved with "
            f"{listed(saved):.400}."
        )


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _named_tuple(cls: Any, entries: Mapping[str, Any]) -> Any:
    _check_fields(cls, cls._fields, entries)
    return tuple.__new__(cls, [entries[name] for name in cls._fields])


def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


def _attributes(value: Any) -> dict[str, Any]:
    """Give those that are the instance's alone. What a `cached_property` has kept is not."""
    own = vars(value) if type(value).__dictoffset__ else {}
    return {name: x for name, x in own.items() if not _is_the_classes(type(value), name)}


def _is_the_classes(cls: type, name: str) -> bool:
    """Nor may a file hide a method behind an attribute."""
    return name.startswith("__") or hasattr(getattr(cls, name, None), "__get__")


def _set_attributes(value: Any, attributes: Mapping[str, Any]) -> None:
    if type(value).__dictoffset__:
        for name in list(vars(value)):
            if isinstance(getattr(type(value), name, None), functools.cached_property):
                del vars(value)[name]
        vars(value).update(
            {name: x for name, x in attributes.items() if not _is_the_classes(type(value), name)}
        )


def _other_attributes(value: Any) -> dict[str, Any]:
    """What `__post_init__` or a method has set is state too, unless it is a logger or the like."""
    fields = _field_names(type(value))
    others = ((name, x) for name, x in _attributes(value).items() if name not in fields)
    return {name: x for name, x in others if plain_values.is_storable(x)}


def _dataclass_entries(value: Any) -> dict[str, Any]:
    fields = (name for name in _field_names(type(value)) if hasattr(value, name))
    return {name: getattr(value, name) for name in fields} | _other_attributes(value)


def _put_in_dataclass(value: Any, entries: Mapping[str, Any], *details: Any) -> None:
    fields = _field_names(type(value))
    for name in _dataclass_entries(value).keys() - entries.keys():
        # It may be only the class's default.
        with contextlib.suppress(AttributeError):
            object.__delattr__(value, name)
    for name in fields:
        if name in entries:
            object.__setattr__(value, name, entries[name])
    _set_attributes(value, {name: x for name, x in entries.items() if name not in fields})


def _dataclass(cls: type, entries: Mapping[str, Any], fields: tuple[str, ...]) -> Any:
    _check_fields(cls, _field_names(cls), fields)
    if absent := [x.name for x in dataclasses.fields(cls) if x.init and x.name not in entries]:
        raise ValueError(f"nothing was loaded for its {listed(absent)}. Ask for all of it.")
    _put_in_dataclass(made := _blank(cls), entries)
    return made


def _plain_attributes(value: Any) -> tuple[dict[str, Any]]:
    """Some dicts mirror their entries as attributes, and a `UserDict` keeps them in one."""
    attributes = _attributes(value)
    if isinstance(value, Mapping):
        mirrors = {*value, *["data"] * isinstance(value, collections.UserDict)}
        attributes = {name: x for name, x in attributes.items() if name not in mirrors}
    return ({name: x for name, x in attributes.items() if plain_values.is_plain(x)},)


def _put_in_mapping(value: Any, entries: Mapping[Any, Any], attributes: Mapping[str, Any]) -> None:
    # Its `__setitem__` may need the attributes, and may also change them.
    _set_attributes(value, attributes)
    value.clear()
    for key, entry in entries.items():
        value[key] = entry
    _set_attributes(value, attributes)


def _put_in_list(value: Any, items: list[Any], attributes: Mapping[str, Any]) -> None:
    list.__init__(value, items)
    _set_attributes(value, attributes)


def _blank(like: Any) -> Any:
    """Give an empty instance of a class; or of a value's class, with that value's attributes."""
    cls: Any = like if isinstance(like, type) else type(like)
    made = cls.__new__(cls) if issubclass(cls, dict | list) else object.__new__(cls)
    if like is not cls and cls.__dictoffset__:
        vars(made).update(vars(like))
    if isinstance(made, collections.UserDict):
        made.data = {}
    return made


def _filled(put: Callable[..., None]) -> Callable[..., Any]:
    def make(like: Any, *parts: Any) -> Any:
        put(made := _blank(like), *parts)
        return made

    return make


def _immutable_subclass(base: Any, contents: Callable[[Any], Any]) -> Kind:
    def remake(like: Any, plain: Any) -> Any:
        _set_attributes(made := base.__new__(type(like), plain), _attributes(like))
        return made

    return Kind(
        f"{base.__name__} subclass",
        lambda cls: issubclass(cls, base) and cls.__module__ != "numpy",
        list if base is tuple else base,
        contents,
        base.__new__,
        remake=remake,
        is_users=True,
    )


KINDS = (
    Kind(
        "enum",
        lambda cls: issubclass(cls, enum.Enum),
        object,
        _value_of,
        _member,
        lambda member: (member.name,),
        detail_forms=(str | None,),
        is_users=True,
    ),
    Kind(
        "named tuple",
        _is_named_tuple,
        dict,
        lambda value: dict(zip(value._fields, value, strict=True)),
        _named_tuple,
        is_users=True,
        fields=operator.attrgetter("_fields"),
    ),
    Kind(
        "dict subclass",
        lambda cls: issubclass(cls, dict | collections.UserDict) and cls not in paths.MAPPINGS,
        dict,
        lambda value: dict(value.items()),
        _filled(_put_in_mapping),
        _plain_attributes,
        detail_forms=(dict,),
        put=_put_in_mapping,
        remake=_filled(_put_in_mapping),
        is_users=True,
    ),
    Kind(
        "list subclass",
        lambda cls: issubclass(cls, list),
        list,
        list,
        _filled(_put_in_list),
        _plain_attributes,
        detail_forms=(dict,),
        put=_put_in_list,
        remake=_filled(_put_in_list),
        is_users=True,
    ),
    Kind(
        "dataclass",
        dataclasses.is_dataclass,
        dict,
        _dataclass_entries,
        _dataclass,
        lambda value: (_field_names(type(value)),),
        detail_forms=(tuple,),
        put=_put_in_dataclass,
        is_mutable=lambda value: not value.__dataclass_params__.frozen,
        remake=_filled(_put_in_dataclass),
        is_users=True,
        fields=_field_names,
    ),
    _immutable_subclass(tuple, list),
    _immutable_subclass(str, str.__str__),
    _immutable_subclass(int, int.__int__),
    _immutable_subclass(float, float.__float__),
)
