"""The config keys that say how a feature table is read, and which tables are joined to it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from radharm.data.columns import features_if_any
from radharm.options.section import Names, OneOrMore, Section


class Join(Section):
    """Add `table`'s columns to the rows whose `key` equals its `table_key`."""

    table: Path
    key: Names = ("patient_id",)
    table_key: Names | None = None
    key_pattern: re.Pattern[str] | None = None
    columns: Names | None = None
    sheet: str | None = None

    @model_validator(mode="after")
    def _keys_pair_up(self) -> Self:
        if not self.key or len(self.table_key or self.key) != len(self.key):
            raise ValueError("key and table_key must name the same number of columns, at least one")
        return self


class TableOptions(Section):
    """The config's top-level keys that say how a table is read.

    The methods say what else the config expects of a table. `Config` extends them for its steps.
    """

    join: Annotated[Sequence[Join], OneOrMore] = ()
    missing: dict[str, Names] = Field(default_factory=dict)
    features: Names | None = None
    exclude: Names = ()
    shared_ids: bool = False

    def label_columns(self) -> set[str]:
        """The columns whose cells are labels, even where they look like numbers."""
        return set()

    def named_columns(self) -> set[str]:
        """Every text in the steps' options that may be the name of a column."""
        return set()

    def feature_patterns(self) -> list[Sequence[str] | None]:
        """The patterns of each choice of features. None stands for the columns named like features."""
        return [self.features]

    def features_among(self, columns: Collection[str], exclude: Sequence[str] = ()) -> list[str]:
        """The columns that any of the config's choices takes as features."""
        choices = (features_if_any(columns, patterns, exclude) for patterns in self.feature_patterns())
        return list(dict.fromkeys(name for chosen in choices for name in chosen))

    def excluded_patterns(self) -> list[str]:
        """The patterns of all columns that some part of the config leaves as they are."""
        return list(self.exclude)

    def to_data(self) -> dict[str, Any]:
        """The keys that were set, as JSON values that `load_config` takes back."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)
