"""Every public name teaches its use through `help()`: its arguments, its result and an example."""

import inspect
import re
from dataclasses import fields, is_dataclass

import pytest

import radharm
from radharm import testing, toolkit
from radharm.plugin.base import Plugin
from radharm.plugin.registry import KINDS, offers
from tests.support import REPOSITORY


def is_ours(item):
    return getattr(item, "__module__", "").startswith("radharm") and hasattr(item, "__qualname__")


def public_items():
    """The public classes and functions, and the methods that radharm gives those classes."""
    items = [getattr(module, name) for module in (radharm, toolkit) for name in dir(module)]
    items += [getattr(testing, name) for name in testing.__all__]
    for kind in KINDS:
        items += offers(kind).items.values()
    items = [item for item in items if is_ours(item) and (inspect.isclass(item) or inspect.isfunction(item))]
    for cls in filter(inspect.isclass, items.copy()):
        for name in dir(cls):
            # An override shows its base class's text, unless it has its own.
            definitions = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
            if definitions and not name.startswith("_"):
                method = getattr(definitions[-1], "__func__", definitions[-1])
                if inspect.isfunction(method) and is_ours(method):
                    items.append(method)
    return sorted(set(items), key=lambda item: item.__qualname__)


def arguments_of(item):
    if inspect.isfunction(item):
        return [name for name in inspect.signature(item).parameters if name not in ("self", "cls")]
    if is_dataclass(item):
        return [field.name for field in fields(item) if field.init and not field.name.startswith("_")]
    if inspect.isfunction(item.__init__) and is_ours(item.__init__):
        return arguments_of(item.__init__)
    return []


def gaps_in(item):
    text = inspect.cleandoc(item.__doc__ or "")
    described = re.findall(r"^ {4}\**(\w+(?:, \w+)*)(?: \(required\))?:", text, re.MULTILINE)
    gaps = [name for name in arguments_of(item) if name not in ", ".join(described).split(", ")]
    gives_a_result = inspect.isfunction(item) and item.__annotations__.get("return") not in (None, "None")
    if gives_a_result and not re.search("^(Returns|Yields):", text, re.MULTILINE):
        gaps.append("Returns")
    if ">>>" not in text:
        gaps.append("Example")
    return gaps


def test_every_public_name_has_its_arguments_its_result_and_an_example():
    items = public_items()
    assert {radharm.fit, radharm.Model.save, radharm.Corrector.learn, Plugin.options} <= set(items)
    gaps = [f"{item.__module__}.{item.__qualname__}: {gaps_in(item)}" for item in items if gaps_in(item)]
    assert not gaps, "\n".join(gaps)


@pytest.mark.parametrize("names", [dir(toolkit), testing.__all__], ids=["toolkit", "testing"])
def test_the_page_on_plugins_has_every_name(names):
    page = (REPOSITORY / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []
