"""The config keys that say how a feature table is read."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from radharm.options.join import Join
from radharm.options.section import Names, OneOrMore, Section


class TableOptions(Section):
    """The top-level keys that table input reads."""

    join: Annotated[Sequence[Join], OneOrMore] = ()
    missing: dict[str, Names] = Field(default_factory=dict)
    features: Names | None = None
    exclude: Names = ()

    def to_data(self) -> dict[str, Any]:
        """The keys that were set, as plain data that `load_config` takes back."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)
