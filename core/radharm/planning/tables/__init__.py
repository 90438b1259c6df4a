"""A plan for feature tables: its `files`, their `columns`, and the `correction`."""

from radharm.planning.tables.correction import plan_tables
from radharm.planning.tables.files import find_tables

__all__ = ["find_tables", "plan_tables"]
