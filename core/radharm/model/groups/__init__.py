"""A table's groups: the modalities or sequences that are fitted and judged each by itself.

A plain table is one group without a name. A long table names each row's group in a column, and a wide table
in the prefix of each column. A `Layout` gives a chain the rows of its group alone, with that group's status,
and puts the results back into the table's form.
"""

import pandas as pd

from radharm.config import Config
from radharm.data.columns import feature_columns
from radharm.errors import InputError
from radharm.model.groups.layout import WHOLE, Group, Layout, whole_table
from radharm.model.groups.long import Long, long_groups
from radharm.model.groups.wide import Wide, is_wide, wide_groups
from radharm.options.roles import Role

__all__ = ["WHOLE", "Group", "Layout", "Long", "Wide", "split_table", "whole_table"]


def split_table(table: pd.DataFrame, config: Config, always: bool = False) -> list[Group]:
    """Give a table's groups, at least one. `always` splits a wide table even if nothing calls for it."""
    try:
        chosen = []
        for step in config.feature_correctors:
            patterns = step.role_values(Role.FEATURES) or config.features
            exclude = [*config.exclude, *step.role_values(Role.EXCLUDE)]
            chosen.append(feature_columns(table.columns, patterns, exclude))
        features = list(dict.fromkeys(name for names in chosen for name in names))
        features = features or feature_columns(table.columns, config.features, config.exclude)
    except InputError:
        return [whole_table(table, config)]  # Its fit names the cause.
    groups = [] if is_wide(table, config, features) else long_groups(table, config, features)
    return groups or wide_groups(table, config, chosen, features, always) or [whole_table(table, config)]
