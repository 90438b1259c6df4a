"""The column roles of results that were stored in format 1, which did not record them."""

from collections.abc import Iterable, Mapping
from typing import Any

from radharm_daemon.core import (
    BOOKKEEPING,
    STATUS,
    ColumnRoles,
    bookkeeping_of_sequences,
    is_acquisition,
)


def roles_of_format_1(rows: Iterable[Mapping[str, Any]]) -> ColumnRoles:
    """Work out the roles of stored raw rows from their order: format 1 wrote the features after `status`."""
    row_of_layout = {tuple(row): row for row in rows}
    return ColumnRoles.combined(map(_roles_of_row, row_of_layout.values()))


def _roles_of_row(row: Mapping[str, Any]) -> ColumnRoles:
    names = list(row)
    after_status = [name for name in names[names.index(STATUS) :] if name not in BOOKKEEPING]
    labels = bookkeeping_of_sequences(after_status)
    features = []
    for name in after_status:
        if isinstance(row[name], float) and name not in labels and not is_acquisition(name):
            features.append(name)
    return ColumnRoles(features, per_sequence=after_status if labels else [])
