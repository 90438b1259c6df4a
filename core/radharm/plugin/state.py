"""What a fitted plugin has learned: how a class declares it, and how it is stored and restored."""

import dataclasses
import sys
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from radharm.plugin.fitted_step import FittedStep, is_state_name

#: A plugin's state as a model file holds it: plain values by attribute name, with dataclasses as dicts.
StoredState = dict[str, Any]


class StateError(ValueError):
    """A state does not fit what its class declares."""


class NewerStateError(StateError):
    """A state was stored by a later version of its class."""


def rename_keys(stored: dict[str, Any], **new_names: str) -> None:
    """Rename entries of a stored state in place, for `upgrade_state`. Absent entries are skipped.

    Args:
        stored: The state, or a dict within it.
        **new_names: The new name for each old one.

    Example:
        >>> from radharm.toolkit import rename_keys
        >>> state = {"offset_": 1.5}
        >>> rename_keys(state, offset_="shift_")
        >>> state
        {'shift_': 1.5}
    """
    for old, new in new_names.items():
        if old in stored:
            stored[new] = stored.pop(old)


def state_versions(plugin: type[FittedStep]) -> dict[str, int]:
    """The version of each class in the plugin's hierarchy that declares state."""
    return {_version_key(base): base.state_version for base in _declaring_classes(plugin)}


def stored_state(plugin: FittedStep) -> StoredState:
    """A fitted plugin's state, in the order of its names. Raises StateError if it is not as declared."""
    state = {name: value for name, value in vars(plugin).items() if is_state_name(name)}
    plugin_class: type = type(plugin)
    for name in _schema(plugin_class).model_fields:
        if hasattr(plugin, name):
            state[name] = _without_dataclasses(getattr(plugin, name))
    _validated(plugin_class, state)
    return dict(sorted(state.items()))


def restore_state(plugin: FittedStep, state: StoredState, versions: Mapping[str, int]) -> None:
    """Upgrade what `stored_state` gave, check it, and give it to an unfitted plugin.

    `versions` is what `state_versions` gave; a class that it lacks was at version 1. Raises StateError if
    the state is not as declared, is of a later version, or is older and has no upgrade.
    """
    state = {name: value for name, value in state.items() if is_state_name(name)}
    for base in _declaring_classes(type(plugin)):
        version = versions.get(_version_key(base), 1)
        if version > base.state_version:
            raise NewerStateError(
                f"the state of {_version_key(base)} has version {version}, "
                f"and the installed code reads up to {base.state_version}"
            )
        if version < base.state_version:
            if "upgrade_state" not in vars(base):
                raise StateError(
                    f"the state of {_version_key(base)} has version {version}, "
                    f"and the installed code reads only {base.state_version}"
                )
            state = base.upgrade_state(state, version)
    vars(plugin).update(_validated(type(plugin), state))


def _stateful_classes(plugin: type[FittedStep]) -> list[type[FittedStep]]:
    """The plugin's class and its bases below `FittedStep`, bases first."""
    return [
        base for base in reversed(plugin.__mro__) if issubclass(base, FittedStep) and base is not FittedStep
    ]


def _declaring_classes(plugin: type[FittedStep]) -> list[type[FittedStep]]:
    return [base for base in _stateful_classes(plugin) if "state_version" in vars(base)]


def _version_key(base: type) -> str:
    """A plugin goes by its `name`, so that its class may be renamed. A base class has no `name`."""
    return vars(base).get("name", base.__name__)


@cache
def _schema(plugin: type) -> type[BaseModel]:
    declared: dict[str, Any] = {}
    for base in _declaring_classes(plugin):
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        annotated = SimpleNamespace(__annotations__=base._state_annotations)
        for name, hint in get_type_hints(annotated, module, include_extras=True).items():
            declared[name] = (hint, getattr(base, name, ...))
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())
    return create_model(f"{plugin.__name__}State", __config__=config, **declared)


def _validated(plugin: type, state: StoredState) -> dict[str, Any]:
    """The state with its dataclasses rebuilt. Undeclared attributes pass only if some class declares none."""
    schema = _schema(plugin)
    to_check = state
    if _declaring_classes(plugin) != _stateful_classes(plugin):
        to_check = {name: value for name, value in state.items() if name in schema.model_fields}
    try:
        checked = schema.model_validate(to_check)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:3]:
            place = ".".join(map(str, fault["loc"]))
            reason = "not declared" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{place}: {reason}")
        raise StateError("; ".join(faults)) from None
    return {**state, **dict(checked)}


def _without_dataclasses(value: Any) -> Any:
    """Like `dataclasses.asdict`, but for any value, and without copying arrays."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _without_dataclasses(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_dataclasses, value))
    return value
