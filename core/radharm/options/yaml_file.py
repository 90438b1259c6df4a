"""Reading a YAML file into plain data, with the line of every key."""

import re
from pathlib import Path
from typing import Any

import yaml

from radharm.errors import InputError

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 30

KeyPath = tuple[str | int, ...]
Lines = dict[KeyPath, int]
_TAG = "tag:yaml.org,2002:"
_WRITTEN_NUMBER_TAG = "!written-number"


class _Loader(yaml.SafeLoader):
    """Keeps as text what YAML 1.1 would quietly change: `007`, `1_2`, `12:30`, `NO`, `2024-01-31`."""


class _Dumper(yaml.SafeDumper):
    """Quotes text that either `_Loader` or a YAML 1.1 reader would take for something else."""


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?\.inf",
    "merge": r"<<",
}.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), None)


class _LineDumper(_Dumper):
    """Writes text with line breaks in double quotes, where they are escaped, and repeats shared values."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TAG + "str", data, style=None if data.isprintable() else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_LineDumper.add_representer(str, _LineDumper.represent_str)


class _WrittenNumber(float):
    """A number that keeps its spelling, so that a text option gets the batch `5.10` and not `5.1`."""

    text: str

    def __str__(self) -> str:
        return self.text


def _construct_written_number(loader: _Loader, node: yaml.ScalarNode) -> float:
    number = _WrittenNumber(loader.construct_yaml_float(node))
    number.text = node.value
    return number


_Loader.add_constructor(_WRITTEN_NUMBER_TAG, _construct_written_number)


def _find_lines(path: Path, node: yaml.Node, key_path: KeyPath, lines: Lines) -> None:
    """Record the line of each key below a node, refuse repeated keys, and mark the correctors' numbers."""
    if len(lines) > MAX_VALUES or len(key_path) > MAX_DEPTH:
        raise InputError(f"{path}: over the limit of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep.")
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(position, item, item) for position, item in enumerate(node.value)]  # type: ignore[misc]
    else:
        if node.tag == _TAG + "float" and "correctors" in key_path:
            node.tag = _WRITTEN_NUMBER_TAG
        return
    for name, key_node, child in children:
        line = key_node.start_mark.line + 1
        child_path = (*key_path, name)
        if child_path in lines:
            raise InputError(f"{path}, line {line}: {name!r} is already set on line {lines[child_path]}.")
        lines[child_path] = line
        _find_lines(path, child, child_path, lines)


def read_yaml(path: Path) -> tuple[Any, Lines]:
    """Read a YAML or JSON file as radharm reads a config: `007`, `NO` and `2024-01-31` stay text.

    Args:
        path: The file.

    Returns:
        The file's data, and the line number of each path of keys in it.

    Raises:
        InputError: The file is unreadable, invalid or too large, or it repeats a key.

    Example:
        >>> from pathlib import Path
        >>> from radharm.toolkit import read_yaml
        >>> _ = Path("site.yaml").write_text("site: 007")
        >>> read_yaml(Path("site.yaml"))
        ({'site': '007'}, {('site',): 1})
    """
    lines: Lines = {}
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: over the limit of 1 MB for a YAML file.")
        if path.suffix.lower() == ".json":
            content = content.replace(b"\t", b" ")  # JSON is valid YAML, except where tabs indent it.
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None, lines
        _find_lines(path, root, (), lines)
        return loader.construct_document(root), lines
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except RecursionError as error:
        raise InputError(f"{path}: over the limit of {MAX_DEPTH} levels of nesting.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = ""
        if "alias" in f"{error.context} {error.problem}":
            hint = " Put quotes around a pattern that starts with *."
        elif "'\\t'" in str(error.problem):
            hint = " Use spaces, not tabs."
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it with that encoding.") from error


def to_yaml(data: Any) -> str:
    """Write plain data as YAML that `read_yaml` reads back unchanged."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)


def to_yaml_line(data: Any) -> str:
    """Write plain data as one line of YAML, with any line break in its text escaped."""
    written = yaml.dump(
        [data],
        Dumper=_LineDumper,
        sort_keys=False,
        default_flow_style=True,
        allow_unicode=True,
        width=MAX_BYTES,
    )
    return written.strip()[1:-1]
