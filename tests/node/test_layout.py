import ast
import re
from pathlib import Path

import radharm_daemon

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
