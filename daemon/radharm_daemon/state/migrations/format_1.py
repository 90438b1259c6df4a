"""The column roles of results that were stored in format 1, which did not record them."""

from collections.abc import Iterable, Mapping
from typing import Any

from radharm_daemon.core import BOOKKEEPING, EXTRACTION, STATUS, ColumnRoles, is_acquisition

# What a wide row of format 1 may hold for each sequence, besides its scan parameters and features.
_SEQUENCE_LABELS = (*BOOKKEEPING, "stack")


def roles_of_format_1(rows: Iterable[Mapping[str, Any]]) -> ColumnRoles:
    """Work out the roles of stored raw rows from their order: format 1 wrote the features after `status`."""
    row_of_layout = {tuple(row): row for row in rows}
    return ColumnRoles.combined(map(_roles_of_row, row_of_layout.values()))


def _roles_of_row(row: Mapping[str, Any]) -> ColumnRoles:
    names = list(row)
    after_status = [name for name in names[names.index(STATUS) :] if name not in BOOKKEEPING]
    prefixes = [name.removesuffix(EXTRACTION) for name in after_status if name.endswith(f"_{EXTRACTION}")]
    labels = {prefix + label for prefix in prefixes for label in _SEQUENCE_LABELS}
    features = []
    for name in after_status:
        if isinstance(row[name], float) and name not in labels and not is_acquisition(name):
            features.append(name)
    return ColumnRoles(features, per_sequence=after_status if prefixes else [])
