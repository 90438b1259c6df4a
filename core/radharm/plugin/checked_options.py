"""Showing a corrector's methods its checked options, while the corrector keeps them as they were given.

scikit-learn requires that `ComBat(batch="site").batch` stays `"site"`, but `learn` expects `["site"]`.
"""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from functools import wraps
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from radharm.errors import InputError
from radharm.options.roles import IMPLIED_ROLES, Role, option_roles
from radharm.plugin.base import Plugin
from radharm.plugin.step import options_schema

Method = TypeVar("Method", bound=Callable[..., Any])


def checked_options(plugin: Plugin) -> dict[str, Any]:
    """The plugin's options, checked and converted as those of a config are."""
    try:
        return dict(options_schema(type(plugin)).model_validate(plugin.options()))
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
        raise InputError(f"{plugin.name} has a wrong option. {'; '.join(faults)}") from None


def with_checked_options(method: Method) -> Method:
    """Run a method on a shallow copy of the plugin that has the checked options.

    The attributes that the method sets are then set on the plugin itself. A copy is used so that other
    threads never see the options change.
    """

    @wraps(method)
    def wrapper(plugin: Plugin, *args: Any, **kwargs: Any) -> Any:
        if "_is_checked_copy" in vars(plugin):
            return method(plugin, *args, **kwargs)
        before = {**vars(plugin), **checked_options(plugin), "_is_checked_copy": True}
        checked_copy = object.__new__(type(plugin))
        vars(checked_copy).update(before)
        result = method(checked_copy, *args, **kwargs)
        for name, value in vars(checked_copy).items():
            if name not in before or value is not before[name]:
                vars(plugin)[name] = value
        return result

    return cast(Method, wrapper)


def options_by_role(
    plugin: type, batch: Sequence[Any], covariates: Sequence[str], subject: str | None
) -> dict[str, Any] | None:
    """Fill in a corrector's options by their roles. None if that leaves a required option without a value."""
    values = {
        Role.BATCH: list(batch),
        Role.PREDICTORS: list(batch),
        Role.COVARIATES: list(covariates),
        Role.SUBJECT: subject,
    }
    # An option without a role is filled in too, if it has a role's name and its type accepts the value.
    roles = IMPLIED_ROLES | option_roles(plugin)
    options = {}
    for option in fields(plugin):
        role = roles.get(option.name)
        value = values.get(role) if role else None
        if value and _accepts(plugin, option.name, value):
            options[option.name] = value
        elif isinstance(value, list) and len(value) == 1 and _accepts(plugin, option.name, value[0]):
            options[option.name] = value[0]
        elif option.default is MISSING and option.default_factory is MISSING:
            return None
    return options


def _accepts(plugin: type, option: str, value: Any) -> bool:
    try:
        options_schema(plugin).model_validate({option: value})
    except ValidationError as error:
        return not any(fault["loc"][:1] == (option,) for fault in error.errors())
    return True
