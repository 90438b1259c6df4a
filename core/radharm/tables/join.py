"""Loading a feature table as the config describes it: joined to other tables, with its own missing codes."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from radharm.columns import BOOKKEEPING, DESCRIPTIVE, matching, patient_columns
from radharm.errors import InputError, nearest
from radharm.options.join import Join
from radharm.options.tables import TableOptions
from radharm.tables.cells import plain_name
from radharm.tables.read import read_table
from radharm.tables.roles import check_features, label_columns

log = logging.getLogger(__name__)

TableSource: TypeAlias = pd.DataFrame | str | PathLike[str]
Key = tuple[str, ...]


def _plain(value: Any) -> str:
    """A cell as text in which case, spacing and `5` versus `5.0` make no difference."""
    if pd.isna(value):
        return ""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(str(value).split()).casefold())


def _listed(names: Sequence[str], most: int = 50) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _spelled_as(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """Rename the columns that differ from a wanted name only in case, or in spaces for underscores."""
    wanted, names = set(wanted), table.columns.tolist()
    spelling = {plain_name(name): name for name in sorted(wanted.difference(names))}
    if not spelling:
        return table
    counts = Counter(map(plain_name, names))
    renamed = {
        name: spelling[key]
        for name in names
        if (key := plain_name(name)) in spelling and counts[key] == 1 and name not in wanted
    }
    return table.rename(columns=renamed) if renamed else table


def _keys(table: pd.DataFrame, columns: Sequence[str], join: Join, owner: str) -> list[Key]:
    for name in columns:
        if name not in table.columns:
            patients = patient_columns(table.columns) if patient_columns([name]) else []
            raise InputError(
                f"{join.table}: {owner} has no key column {name!r}. Check `key` and `table_key`. "
                + nearest(name, patients or table.columns)
            )

    def cut(value: Any) -> Any:
        found = join.key_pattern.search(str(value).strip()) if join.key_pattern and pd.notna(value) else None
        return (found[1] if found.groups() else found[0]) if found else value

    first, *others = (table[name].tolist() for name in columns)
    return [tuple(map(_plain, key)) for key in zip(map(cut, first), *others, strict=True)]


def _shown(table: pd.DataFrame, columns: Sequence[str], rows: Sequence[int]) -> list[str]:
    cells = table[list(columns)].iloc[list(rows)].itertuples(index=False)
    return list(dict.fromkeys("/".join("(empty)" if pd.isna(c) else str(c) for c in key) for key in cells))


def _row_of_key(
    other: pd.DataFrame, keys: list[Key], needed: set[Key], columns: Sequence[str]
) -> tuple[dict[Key, int], list[int], list[int]]:
    """Each key's first row, the rows that repeat a key, and those that disagree about a needed key."""
    first: dict[Key, int] = {}
    copies: list[int] = []
    conflicts: list[int] = []
    content = pd.util.hash_pandas_object(
        other.drop(columns=list(columns)).assign(_=0), index=False
    ).to_numpy()
    for row, key in enumerate(keys):
        if all(key) and first.setdefault(key, row) != row:
            (conflicts if key in needed and content[row] != content[first[key]] else copies).append(row)
    return first, copies, conflicts


def _report_duplicates(copies: Sequence[str], conflicts: Sequence[str], join: Join) -> None:
    if conflicts:
        raise InputError(
            f"{join.table}: duplicate keys with different values: {_listed(conflicts)}. "
            "Keep one row for each, or join on more columns."
        )
    if copies:
        log.warning("%s: duplicate keys, counted once: %s", join.table, _listed(copies))


def _merged(ours: pd.Series, theirs: pd.Series, join: Join) -> pd.Series:
    if ours.name in DESCRIPTIVE:  # The user's own dates and descriptions replace those from the headers.
        return theirs
    both = (ours.notna() & theirs.notna()).to_numpy()
    for a, b in zip(ours[both], theirs[both], strict=True):
        close = isinstance(a, float) and isinstance(b, float) and np.isclose(a, b, rtol=1e-14, atol=0)
        if not close and _plain(a) != _plain(b):
            raise InputError(
                f"{join.table}: the feature table has the column {ours.name!r} too, with other values. "
                "Rename one, or list the columns to take under `columns`."
            )
    return ours if ours.notna().all() else ours.astype(object).where(ours.notna(), theirs).infer_objects()


def _counterpart(other: pd.DataFrame, join: Join) -> str:
    """The key column of a table that has none of the key's name. Its first may only number the rows."""
    patients = patient_columns(other.columns) if patient_columns(join.key) else []
    name = (patients or other.columns)[0]
    log.warning("%s: matching its column %s to %s. `table_key` names another.", join.table, name, join.key[0])
    return name


def _report_unmatched(unmatched: Sequence[str], unused: Sequence[str], join: Join) -> None:
    if unmatched:
        log.warning(
            "%s: %s of the feature table, whose rows get empty cells: %s",
            *(join.table, _counted(unmatched), _listed(unmatched)),
        )
    if unused:
        log.warning("%s: %s without features: %s", join.table, _counted(unused), _listed(unused))
    if unmatched and unused and not join.key_pattern:
        log.warning("%s: where IDs differ by a prefix or suffix, `key_pattern` can match them.", join.table)


def _counted(keys: Sequence[str]) -> str:
    return f"{len(keys)} unmatched ID{'' if len(keys) == 1 else 's'}"


def _join(
    table: pd.DataFrame, join: Join, wanted: set[str], labels: Collection[str], discreet: bool
) -> pd.DataFrame:
    """Add the other table's columns. The rows and their order stay as they are."""
    columns = list(join.table_key or join.key)
    other = read_table(
        join.table, sheet=join.sheet, text_columns=[*columns, "column_1"], label_columns=labels
    )
    other = _spelled_as(other, [*wanted, *columns])
    if join.table_key is None and len(columns) == 1 and columns[0] not in other.columns:
        columns = [_counterpart(other, join)]
    ours, theirs = (
        _keys(table, join.key, join, "the feature table"),
        _keys(other, columns, join, "this table"),
    )
    taken = [name for name in other.columns if name not in columns]
    for pattern in join.columns or ():
        if not matching(other.columns, [pattern]):
            raise InputError(f"{join.table}: no column fits {pattern!r}. {nearest(pattern, other.columns)}")
    taken = taken if join.columns is None else matching(taken, join.columns)
    needed = set(ours)
    row_of, copies, conflicts = _row_of_key(other[[*columns, *taken]], theirs, needed, columns)
    for row in conflicts:
        row_of.pop(theirs[row], None)
    rows = [row_of.get(key, -1) for key in ours]
    unmatched = _shown(table, join.key, [at for at, row in enumerate(rows) if row < 0])
    if not discreet:
        _report_duplicates(_shown(other, columns, copies), _shown(other, columns, conflicts), join)
        unused = _shown(other, columns, [row for key, row in row_of.items() if key not in needed])
        if rows and max(rows) < 0:
            raise InputError(
                f"{join.table}: no key matches. The feature table has {_listed(unmatched, 3)}; "
                f"the column {'/'.join(columns)} has {_listed(unused, 3)}. "
                "Check `key`, `table_key` and `key_pattern`."
            )
        _report_unmatched(unmatched, unused, join)
    elif unmatched:
        log.warning(
            "%s: %s, with no row there or with rows that disagree. Their cells stay empty.",
            *(join.table, _counted(unmatched)),
        )
    added = other[taken].reindex(rows).set_axis(table.index)
    shared = {name: _merged(table[name], added.pop(name), join) for name in taken if name in table.columns}
    return pd.concat([table.assign(**shared), added], axis=1)


def _without_codes(values: pd.Series, codes: Sequence[str]) -> pd.Series:
    return values.mask(values.map(_plain).isin([_plain(code) for code in codes]))


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings(item)


def load_table(
    source: TableSource,
    config: TableOptions,
    wanted: Iterable[str] | None = None,
    *,
    labels: Collection[str] = (),
    discreet: bool = False,
) -> pd.DataFrame:
    """Read a table or take a DataFrame, then apply the config's `join` and `missing`.

    A column that the config or `wanted` names in another letter case takes that spelling.

    Args:
        source: A table file or DataFrame.
        config: Says what to join, and which codes stand for a missing value.
        wanted: The columns of a fitted model. Without them, the config's choice of features is checked.
        labels: More columns in which `5.10` is not `5.1`, besides the config's batches.
        discreet: For new patients' rows, whose errors may become their status. No message then holds an ID
            or a cell, no error holds a path, and a row without a match gets empty cells even when alone.

    Returns:
        The table, with its rows in their order.

    Example:
        >>> load_table("features.csv", load_config({"join": {"table": "clinical.csv"}}))
    """
    keys = [name for join in config.join for name in join.key]
    data = config.to_data()
    if wanted is None:
        labels = {*labels, *label_columns([*data.get("correctors", []), data.get("evaluate", {})])}
    table = (
        source
        if isinstance(source, pd.DataFrame)
        else read_table(source, text_columns=keys, label_columns=labels)
    )
    steps = [{**step, "use": None} for step in data.get("correctors", []) + data.get("augmenters", [])]
    names = {*(wanted or ()), *keys, *config.missing, *_strings([steps, data.get("evaluate")])}
    names -= BOOKKEEPING - {"patient_id", "roi_name", "series_uid", "study_uid", *DESCRIPTIVE}
    table = _spelled_as(table, names)
    for number, join in enumerate(config.join, 1):
        try:
            table = _join(table, join, names, labels, discreet)
        except InputError as error:
            if not discreet:
                raise
            raise InputError(
                f"the table of join {number} cannot be read or joined. `radharm apply` names the cause."
            ) from error
    for name, codes in config.missing.items():
        if name not in table.columns:
            raise InputError(
                f"`missing` names the column {name!r}, which is absent. {nearest(name, table.columns)}"
            )
        table = table.assign(**{name: _without_codes(table[name], codes)})
    columns = [str(name) for name in table.columns]
    for key, patterns in (("features", config.features or ()), ("exclude", config.exclude)):
        others = set(patterns).difference(columns)
        if idle := [pattern for pattern in sorted(others) if not matching(columns, [pattern])]:
            log.warning("`%s` has patterns that fit no column: %s", key, _listed(idle))
    if wanted is None:
        with naming(source):
            check_features(table, config, names)
    return table


@contextmanager
def naming(source: TableSource) -> Iterator[None]:
    """Put the file's name before the message of an `InputError` about its content."""
    try:
        yield
    except InputError as error:
        if isinstance(source, pd.DataFrame):
            raise
        raise InputError(f"{source}: {error}") from error
