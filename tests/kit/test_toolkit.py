"""The toolkit is all that the built-in plugins use, and it imports late."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import radharm
from radharm import toolkit
from tests.support import REPOSITORY


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "radharm":
            yield from ((node.module, alias.name) for alias in node.names)


def test_built_in_plugins_import_only_public_names():
    public = {(module.__name__, name) for module in (radharm, toolkit) for name in dir(module)}
    for path in (REPOSITORY / "plugins").rglob("*.py"):
        assert set(imported_names(path)) - public == set(), path


@pytest.mark.parametrize("module", [radharm, toolkit], ids=lambda module: module.__name__)
def test_type_checkers_see_the_same_names_as_programs(module):
    declared = {name for _, name in imported_names(Path(module.__file__).with_suffix(".pyi"))} - {
        "__version__"
    }
    assert declared == set(dir(module))
    for name in declared:
        getattr(module, name)


def test_hooks_load_no_numpy_and_an_extractor_no_scikit_learn():
    code = """
import sys
import radharm.toolkit
from radharm.cli import build_app
build_app()
assert "numpy" not in sys.modules
from radharm.plugin.registry import lookup
from radharm_plugins.extractors import engine
lookup("extractor", "native")()
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
