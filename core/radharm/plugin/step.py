"""A config step: the plugin to use, and options checked against that plugin's own declaration."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from functools import cache, partial
from typing import Annotated, Any, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
)

from radharm.errors import InputError, PluginError
from radharm.options.roles import IMPLIED_ROLES, Role, column_names, option_roles, role_values
from radharm.options.section import Section, key_error
from radharm.plugin.base import Plugin
from radharm.plugin.registry import explain, lookup

_DEFAULT_PLUGINS = {"extractor": "native"}


class Step(BaseModel):
    """`use` names the plugin; every other key is one of its options."""

    model_config = ConfigDict(extra="allow")

    use: str
    _kind: str = "extractor"

    @property
    def options(self) -> dict[str, Any]:
        """The options that the config sets."""
        return dict(self.model_extra or {})

    @property
    def plugin(self) -> Any:
        """The plugin class that `use` names."""
        return lookup(self._kind, self.use)

    def with_defaults(self) -> dict[str, Any]:
        """All of the plugin's options, also those that the config does not set."""
        return dict(options_schema(self.plugin).model_construct(**self.options))

    def role_values(self, *roles: Role) -> list[Any]:
        """The values of the options with these roles, defaults included, as one flat list."""
        return role_values(self.plugin, self.with_defaults(), roles)

    def role_columns(self, *roles: Role) -> list[str]:
        """The columns that the options with these roles name, defaults included."""
        return column_names(self.role_values(*roles))


def values_in_steps(steps: Sequence[Step | Plugin], *roles: Role) -> list[Any]:
    """The values of all the steps' options with these roles, defaults included, as one flat list."""
    return [value for step in steps for role in roles for value in step.role_values(role)]


def options_schema(plugin: type) -> type[Section]:
    """The schema of a plugin class's options."""
    try:
        return _schema(plugin)
    except Exception as error:
        raise PluginError(
            f"The options of {plugin.__name__} cannot be checked: {explain(error, plugin)}"
        ) from error


def checked_options(plugin: Plugin) -> dict[str, Any]:
    """Check the options of a plugin that was made in Python, as those in a config are checked.

    Args:
        plugin: The plugin, usually `self` in `__post_init__`.

    Returns:
        The options by name, converted to their declared types.

    Raises:
        ValueError: An option does not fit its declaration.

    Example:
        >>> from radharm import Extractor
        >>> from radharm.toolkit import Names, checked_options
        >>> class Mine(Extractor):
        ...     filters: Names = ()
        >>> checked_options(Mine(filters="wavelet"))
        {'filters': ['wavelet']}
    """
    return dict(options_schema(type(plugin)).model_validate(plugin.options()))


@cache
def _schema(plugin: type) -> type[Section]:
    hints = get_type_hints(plugin, include_extras=True)
    declared: dict[str, Any] = {}
    for option in fields(plugin):
        hint = hints[option.name]
        if option.default_factory is not MISSING:
            declared[option.name] = (hint, Field(default_factory=option.default_factory))
        elif option.init and option.default is MISSING:
            declared[option.name] = (hint, Field())
        elif option.init:
            declared[option.name] = (hint, option.default)
    return create_model(plugin.__name__, __base__=Section, **declared)


def _validate(kind: str, value: Any, info: ValidationInfo) -> Step:
    """Turn a config's entry into a step, and check its options against the plugin that it names."""
    if isinstance(value, str):
        value = {"use": value}
    if not isinstance(value, Mapping | Step):
        raise ValueError("write a step as {use: NAME, option: value}")
    options = dict(value)
    name = options.pop("use", _DEFAULT_PLUGINS.get(kind))
    if not isinstance(name, str):
        raise ValueError(f"the key 'use' must name the {kind}")
    try:
        plugin = lookup(kind, name)
        schema = options_schema(plugin)
    except PluginError as error:
        raise key_error({"use": str(error)}) from error
    checked = schema.model_validate(options, context=info.context)
    given = {key: item for key, item in checked if key in checked.model_fields_set}
    step = Step(use=plugin.name, **given)
    step._kind = kind
    return step


ExtractorStep = Annotated[Step, BeforeValidator(partial(_validate, "extractor"))]
CorrectorStep = Annotated[Step, BeforeValidator(partial(_validate, "corrector"))]
AugmenterStep = Annotated[Step, BeforeValidator(partial(_validate, "augmenter"))]
SegmenterStep = Annotated[Step, BeforeValidator(partial(_validate, "segmenter"))]
OutputStep = Annotated[Step, BeforeValidator(partial(_validate, "output"))]


def build(kind: str, step: Step, **defaults: Any) -> Any:
    """Construct a config step's plugin. `defaults` fill the options that the step leaves unset."""
    plugin = lookup(kind, step.use)
    try:
        return plugin(**{**defaults, **step.options})
    except InputError:
        raise
    except TypeError as error:
        raise PluginError(f"The {kind} {step.use!r} cannot be made: {explain(error, plugin)}") from error
    except ValueError as error:
        raise InputError(f"{kind} {step.use!r}: {error}") from error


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
