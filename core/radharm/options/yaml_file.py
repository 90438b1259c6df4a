"""Reading a YAML file into plain data, with the line of every key."""

import re
from pathlib import Path
from typing import Any

import yaml

from radharm.errors import InputError

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 30

Lines = dict[tuple[str | int, ...], int]
_TAG = "tag:yaml.org,2002:"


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


def _find_lines(path: Path, node: yaml.Node, at: tuple[str | int, ...], lines: Lines) -> None:
    if len(lines) > MAX_VALUES or len(at) > MAX_DEPTH:
        raise InputError(f"{path}: over the limit of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep.")
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(position, item, item) for position, item in enumerate(node.value)]  # type: ignore[misc]
    else:
        if node.tag == _TAG + "float" and "correctors" in at and ("reference" in at or "fit_on" in at):
            node.tag = _TAG + "str"  # The batch 5.10 is not the batch 5.1.
        return
    for name, marked, child in children:
        line = marked.start_mark.line + 1
        if (*at, name) in lines:
            raise InputError(f"{path}, line {line}: {name!r} is already set on line {lines[*at, name]}.")
        lines[*at, name] = line
        _find_lines(path, child, (*at, name), lines)


def read_yaml(path: Path) -> tuple[Any, Lines]:
    """The file's data, and the line of each key path in it."""
    lines: Lines = {}
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: over the limit of 1 MB for a YAML file.")
        # JSON is YAML, but for the tabs that may indent it.
        loader = _Loader(content.replace(b"\t", b" ") if path.suffix.lower() == ".json" else content)
        if (root := loader.get_single_node()) is None:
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
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)
