"""The config's `join` entries: tables of scanner or clinical data to add to the features."""

import re
from pathlib import Path
from typing import Self

from pydantic import model_validator

from radharm.options.section import Names, Section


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
