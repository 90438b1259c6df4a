"""Completing a plugin's docstring, so that `help()` shows inherited options beside its own."""

import re
from collections.abc import Iterator
from dataclasses import MISSING, fields
from inspect import cleandoc

# A heading, and the indented lines under it.
_OPTIONS_SECTION = re.compile(r"^(?:Args|Options):\n((?: +.*(?:\n|\Z))+)", re.MULTILINE)
# One or more names and their description, which may go on in lines that are indented further.
_ENTRY = re.compile(r"^ {4}(\w+(?:, \w+)*)(?: \(required\))?: (.*(?:\n {5,}.*)*)", re.MULTILINE)
_LATER_SECTION = re.compile(r"^(?:Attributes|Raises|Examples?):$", re.MULTILINE)


def described_options(docstring: str | None) -> dict[str, str]:
    """What a docstring's `Args:` section says of each name."""
    descriptions = {}
    for section in _OPTIONS_SECTION.findall(cleandoc(docstring or "")):
        for names, description in _ENTRY.findall(section):
            descriptions.update(dict.fromkeys(names.split(", "), description))
    return descriptions


def docstring_with_all_options(plugin: type, docstring: str | None) -> str | None:
    """The docstring with an `Args:` section that also has the options which base classes describe."""
    entries = list(_entries(plugin, docstring))
    if not docstring or not entries:
        return docstring
    section = "Args:\n" + "".join(entries)
    text = cleandoc(docstring) + "\n"
    existing = _OPTIONS_SECTION.search(text)
    if existing:
        return text[: existing.start()] + section + text[existing.end() :]
    later = _LATER_SECTION.search(text)
    if later:
        return f"{text[: later.start()]}{section}\n{text[later.start() :]}"
    return f"{text}\n{section}"


def _entries(plugin: type, docstring: str | None) -> Iterator[str]:
    """A line for each described option: the required ones, then the class's own, then inherited ones."""
    descriptions = described_options(docstring)
    written_here = set(descriptions)
    for base in plugin.__mro__[1:]:
        for name, description in described_options(base.__doc__).items():
            descriptions.setdefault(name, description)

    options = {option.name: option for option in fields(plugin)}
    required, optional = [], []
    for name, description in descriptions.items():
        option = options.get(name)
        if option and option.default is MISSING and option.default_factory is MISSING:
            required.append(f"    {name} (required): {description}\n")
        elif option or name in written_here:
            optional.append(f"    {name}: {description}\n")
    yield from required + optional
