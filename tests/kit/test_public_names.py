"""`help()` gives arguments and an example for the main names, and a line for every other public name."""

import inspect
import re
from dataclasses import fields, is_dataclass

import pytest

import radharm
from radharm import testing, toolkit
from radharm.plugin.base import Plugin
from radharm.plugin.registry import KINDS, offers
from tests.support import REPOSITORY

# The methods that users call, or that plugin authors must implement.
MAIN_METHODS = {
    radharm.Model: ["apply", "adopt", "save"],
    radharm.Scan: ["from_array", "read"],
    radharm.Roi: ["from_mask"],
    radharm.Corrector: ["fit", "transform", "learn", "correct"],
    radharm.ImageCorrector: ["fit", "transform", "learn", "correct"],
    radharm.Extractor: ["extract"],
    radharm.Segmenter: ["segment"],
    radharm.ImageAugmenter: ["augment"],
    radharm.TableAugmenter: ["augment"],
    radharm.Output: ["deliver"],
}


def is_ours(item):
    is_code = inspect.isclass(item) or inspect.isfunction(item)
    return is_code and item.__module__.startswith("radharm")


def names_in(module):
    return list(filter(is_ours, (getattr(module, name) for name in getattr(module, "__all__", dir(module)))))


def methods_of(classes):
    """Each public method where radharm first defines it, as an override shows its base class's text."""
    methods = []
    for cls in filter(inspect.isclass, classes):
        for name in dir(cls):
            definitions = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
            if definitions and not name.startswith("_"):
                methods.append(getattr(definitions[-1], "__func__", definitions[-1]))
    return [method for method in methods if inspect.isfunction(method) and is_ours(method)]


def main_names():
    """What users and plugin authors call, derive from or must implement."""
    items = [*names_in(radharm), testing.check_plugin, testing.checks_for]
    items += [item for item in names_in(toolkit) if inspect.isclass(item) and issubclass(item, Plugin)]
    items += [plugin for kind in KINDS for plugin in offers(kind).items.values() if is_ours(plugin)]
    items += [getattr(cls, name) for cls, names in MAIN_METHODS.items() for name in names]
    return {getattr(item, "__func__", item) for item in items}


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


def test_the_main_names_have_their_arguments_their_result_and_an_example():
    items = main_names()
    assert {radharm.fit, radharm.Model.save, radharm.Extractor.extract, toolkit.CovariateCorrector} <= items
    gaps = [f"{item.__module__}.{item.__qualname__}: {gaps_in(item)}" for item in items if gaps_in(item)]
    assert not gaps, "\n".join(sorted(gaps))


def test_every_other_public_name_has_a_line():
    items = [*main_names(), *names_in(toolkit), *names_in(testing)]
    items += methods_of(items)
    assert {Plugin.options, toolkit.regress} <= set(items)
    assert [item.__qualname__ for item in items if not item.__doc__] == []


@pytest.mark.parametrize("names", [dir(toolkit), testing.__all__], ids=["toolkit", "testing"])
def test_the_page_on_plugins_has_every_name(names):
    page = (REPOSITORY / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []
