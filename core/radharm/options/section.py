"""The building blocks of the config's schema."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from radharm.errors import nearest

Value = TypeVar("Value")


def as_list(value: Any) -> Any:
    """Let one item stand for a list of one. A list, a tuple or None stays as it is."""
    if value is None or isinstance(value, list | tuple):
        return value
    return [value]


OneOrMore = BeforeValidator(as_list)
Names = Annotated[Sequence[str], OneOrMore]


def key_error(messages: Mapping[Any, str]) -> ValidationError:
    """Make an error for a validator to raise, so that each message is shown with its key's line."""
    details = []
    for key, text in messages.items():
        error_type = PydanticCustomError("key", "{text}", {"text": text})
        details.append(InitErrorDetails(type=error_type, loc=(key,), input=key))
    return ValidationError.from_exception_data("config", details)


def nested_values(option: object, kind: type[Value]) -> list[Value]:
    """Collect the values of one type from an option, however deeply they are nested."""
    if isinstance(option, kind):
        return [option]
    if isinstance(option, dict):
        option = list(option.values())
    values = []
    if isinstance(option, list | tuple):
        for item in option:
            values += nested_values(item, kind)
    return values


def paths_in(option: object) -> list[Path]:
    """Collect the files that an option names."""
    return nested_values(option, Path)


def with_changed_paths(value: Any, change: Callable[[Path], Path]) -> Any:
    """Copy an option with each of its paths changed, however deeply they are nested."""
    if isinstance(value, Path):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(with_changed_paths(item, change) for item in value)
    if type(value) is dict:
        return {key: with_changed_paths(item, change) for key, item in value.items()}
    return value


class Section(BaseModel):
    """A part of the config: unknown keys are errors, and paths are relative to the config file."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            valid = [declared.alias or name for name, declared in cls.model_fields.items()]
            unknown = [str(key) for key in value if key not in valid]
            if unknown:
                raise key_error({key: f"unknown key. {nearest(key, valid)}" for key in unknown})
        return value

    @model_validator(mode="after")
    def _make_paths_absolute(self, info: ValidationInfo) -> Self:
        if info.context:
            folder = info.context["folder"]
            for name, value in self:
                self.__dict__[name] = with_changed_paths(value, lambda path: folder / path.expanduser())
        return self
