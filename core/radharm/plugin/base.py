"""What every kind of plugin shares: a name, and options declared as annotated class attributes."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from inspect import cleandoc, get_annotations
from typing import Any, ClassVar, cast, dataclass_transform

from pydantic.fields import FieldInfo

from radharm.options.roles import Role, column_names, role_values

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


class _NameOfTheClass:
    """Stands in for the `name` that a plugin needs only to be registered."""

    def __get__(self, plugin: object, kind: type) -> str:
        return kind.__name__


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Plugin:
    """The base class of all plugins. A subclass declares its options as annotated class attributes.

    The options make the keyword-only constructor, and the schema that a config is checked against:
    pydantic's types and constraints apply, and a `Path` is taken relative to the config file. A name that
    starts or ends with `_` is no option. The first line of the docstring shows in `radharm plugins list`.
    """

    name: ClassVar[str] = cast(str, _NameOfTheClass())
    #: Set by each base class, such as `corrector`. The hook `radharm_<kind>s` registers plugins of a kind.
    kind: ClassVar[str]
    #: What a report's methods text cites: each full reference, by a short name such as `Lin 1989`.
    citations: ClassVar[Mapping[str, str]] = {}
    #: How a corrector works, in a few sentences for that text. One that cites a paper may need none.
    methods_summary: ClassVar[str] = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__annotations__ = {
            name: hint for name, hint in get_annotations(cls).items() if name == name.strip("_")
        }
        for name, hint in cls.__annotations__.items():
            default = vars(cls).get(name)
            if isinstance(default, FieldInfo):
                raise TypeError(f"Declare the option as `{name}: Annotated[TYPE, Field(...)] = DEFAULT`.")
            if isinstance(default, list | dict | set) and "ClassVar" not in str(hint):
                setattr(cls, name, field(default_factory=partial(deepcopy, default)))
        # `dataclass` would give a class without a docstring its signature as one.
        docstring = cls.__doc__
        dataclass(kw_only=True, eq=False, repr=False)(cls)
        cls.__doc__ = docstring_with_all_options(cls, docstring)

    def options(self) -> dict[str, Any]:
        """Give every option's value by its name, defaults included."""
        return {option.name: getattr(self, option.name) for option in fields(self)}  # type: ignore[arg-type]

    def role_values(self, *roles: Role) -> list[Any]:
        """Give the values of the options with these roles in one flat list. A binned column stays a dict."""
        return role_values(type(self), vars(self), roles)

    def role_columns(self, *roles: Role) -> list[str]:
        """Name the columns that the options with these roles read, each once."""
        return column_names(self.role_values(*roles))
