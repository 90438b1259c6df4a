"""Importing a module's public names on first use, so that the command line starts quickly."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def names_of_stub(module: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Give the `__getattr__` and `__dir__` of a module whose names are imported in its `.pyi` file."""
    statements = ast.parse(Path(file).with_suffix(".pyi").read_bytes()).body
    imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
    homes = {alias.name: str(statement.module) for statement in imports for alias in statement.names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(homes[name]), name)

    def public_names() -> list[str]:
        return sorted(name for name in homes if not name.startswith("_"))

    return find, public_names
