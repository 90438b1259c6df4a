"""The rules for every kind of plugin."""

import copy
import re
from typing import Any, TypeVar

import yaml

from radharm.plugin.base import Plugin
from radharm.plugin.step import options_schema
from radharm.testing.expect import expect

P = TypeVar("P", bound=Plugin)


def fresh(plugin: P) -> P:
    """A new plugin with the same options."""
    return type(plugin)(**copy.deepcopy(plugin.options()))


def has_a_name(plugin: Plugin, data: Any) -> None:
    """`name` is the lower-case word that a config gives as `use`."""
    name = getattr(plugin, "name", None)
    expect(isinstance(name, str) and re.fullmatch("[a-z][a-z0-9_-]*", name), f"the name is {name!r}.")


def options_fit_a_config(plugin: Plugin, data: Any) -> None:
    """The options can be written as YAML and are valid when read back."""
    schema = options_schema(type(plugin))
    written = yaml.safe_dump(schema.model_validate(plugin.options()).model_dump(mode="json"))
    schema.model_validate(yaml.safe_load(written))


def can_be_sent_to_workers(plugin: Plugin, data: Any) -> None:
    """A new plugin holds no lock, open file or other thing that cannot be copied."""
    copy.deepcopy(plugin)


RULES = [has_a_name, options_fit_a_config, can_be_sent_to_workers]
