import ast
import re
import subprocess
import sys
from pathlib import Path

import radharm_daemon
from radharm_daemon import core

DAEMON = Path(radharm_daemon.__file__).parent
SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE FROM|BEGIN|PRAGMA|WHERE)\b")
QUERY_HELPERS = {"each_row", "rows", "one_row", "column", "value", "exists", "insert", "update"}


def is_sql(node):
    match node:
        case ast.Constant(value=str(text)):
            return bool(SQL.search(text))
        case ast.Attribute(attr=name):
            return name in ("execute", "executemany", "executescript")
        case ast.alias(name="sqlite3") | ast.ImportFrom(module="sqlite3"):
            return True
        case ast.ImportFrom(module="radharm_daemon.state.database", names=names):
            return any(alias.name in QUERY_HELPERS for alias in names)
    return False


def test_only_the_state_package_speaks_sql():
    with_sql = set()
    for path in DAEMON.rglob("*.py"):
        if any(map(is_sql, ast.walk(ast.parse(path.read_bytes())))):
            with_sql.add(path.relative_to(DAEMON).parts[0])
    assert with_sql == {"state"}


def test_the_door_to_the_core_has_the_names_that_the_node_uses_and_no_others():
    used = set()
    for path in DAEMON.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module == core.__name__:
                used.update(alias.name for alias in node.names)
    assert used - {"__version__"} == set(dir(core))
    assert [name for name in used if not hasattr(core, name)] == []


def test_the_door_loads_only_what_is_asked_for():
    code = """
import sys
import radharm_daemon.cli, radharm_daemon.state.spool
assert "numpy" not in sys.modules
import radharm_daemon.intake.cstore.process, radharm_daemon.intake.cstore.receiver
assert not sys.modules.keys() & {"pandas", "scipy", "sklearn", "numba", "SimpleITK"}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
