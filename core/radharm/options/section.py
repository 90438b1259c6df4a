"""The building blocks of the config's schema."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from radharm.errors import nearest


def as_list(value: Any) -> Any:
    """Let one item stand for a list of one."""
    return value if value is None or isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(as_list)
Names = Annotated[Sequence[str], OneOrMore]


def key_error(messages: Mapping[Any, str]) -> ValidationError:
    """An error for a validator to raise, so that each message is shown with its key's line."""
    details = [
        InitErrorDetails(type=PydanticCustomError("key", "{text}", {"text": text}), loc=(key,), input=key)
        for key, text in messages.items()
    ]
    return ValidationError.from_exception_data("config", details)


def paths_in(option: object) -> list[Path]:
    """The files that options name, however deeply nested."""
    if isinstance(option, dict):
        option = list(option.values())
    if isinstance(option, list | tuple):
        return [path for item in option for path in paths_in(item)]
    return [option] if isinstance(option, Path) else []


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, Path):
        return folder / value.expanduser()
    if type(value) in (list, tuple):
        return type(value)(_anchored(item, folder) for item in value)
    if type(value) is dict:
        return {key: _anchored(item, folder) for key, item in value.items()}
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
            if unknown := [str(key) for key in value if key not in valid]:
                raise key_error({key: f"unknown key. {nearest(key, valid)}" for key in unknown})
        return value

    @model_validator(mode="after")
    def _anchor_paths(self, info: ValidationInfo) -> Self:
        if info.context:
            for name, value in self:
                self.__dict__[name] = _anchored(value, info.context["folder"])
        return self
