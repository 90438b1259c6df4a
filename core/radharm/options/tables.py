"""The config keys that say how a feature table is read."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from radharm.options.join import Join
from radharm.options.section import Names, OneOrMore, Section


class TableOptions(Section):
    """The config's top-level keys that say how a table is read.

    The methods say what else the config expects of a table. `Config` extends them for its steps.
    """

    join: Annotated[Sequence[Join], OneOrMore] = ()
    missing: dict[str, Names] = Field(default_factory=dict)
    features: Names | None = None
    exclude: Names = ()

    def label_columns(self) -> set[str]:
        """Give the columns whose cells are labels, even where they look like numbers."""
        return set()

    def named_columns(self) -> set[str]:
        """Give every text in the steps' options that may be the name of a column."""
        return set()

    def feature_patterns(self) -> list[Sequence[str] | None]:
        """Give each choice of features that the config makes. None stands for the usual tools' names."""
        return [self.features]

    def excluded_patterns(self) -> list[str]:
        """Give the patterns of all columns that some part of the config leaves as they are."""
        return list(self.exclude)

    def to_data(self) -> dict[str, Any]:
        """Give the keys that were set, as plain data that `load_config` takes back."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)
