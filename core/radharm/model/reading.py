"""Reading a new table as the training table was read: with its joins, and under the right name."""

import copy
import filecmp
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.data.columns import SOURCE_TABLE, matching
from radharm.data.labels import label_keys, label_positions
from radharm.errors import InputError, listed
from radharm.io.tables import Tables, load_table, naming, read_table
from radharm.io.tables.sources import (
    Source,
    TableSource,
    as_table_list,
    name_sources,
    source_names,
    unused_name,
)
from radharm.model.chain import evaluated_columns
from radharm.model.file.steps import file_name
from radharm.model.scope.training_tables import TableDigests, rows_of_known_tables

log = logging.getLogger(__name__)


class _Reader(Protocol):
    """What reading a table takes of a `Model`."""

    @property
    def reading(self) -> dict[str, Any]: ...
    @property
    def features(self) -> list[str]: ...
    @property
    def columns_read(self) -> set[str]: ...
    @property
    def label_columns(self) -> set[str]: ...
    @property
    def training_tables(self) -> TableDigests | None: ...
    @property
    def named_tables(self) -> dict[str, TableDigests]: ...
    @property
    def folder(self) -> Path | None: ...
    @property
    def input_folders(self) -> tuple[Path, ...]: ...
    def columns_needed(self) -> list[str]: ...


AnyReader = TypeVar("AnyReader", bound=_Reader)


def reading_of(table: pd.DataFrame, config: Config) -> dict[str, Any]:
    """The config's keys that say how to read a table."""
    reading = config.model_dump(mode="json", include={"features", "exclude", "join", "missing", "shared_ids"})
    keys = [name for join in config.join for name in join.key]
    # Files may be named after patients, so their names are kept only where the model goes by them.
    if SOURCE_TABLE in {*config.named_columns(), *keys}:
        reading["tables"] = source_names(table)
    reading["exclude"] += matching(evaluated_columns(config), config.features or ())
    return reading


def load_for(model: _Reader, table: Tables, config: ConfigSource) -> pd.DataFrame:
    """Load a table for a model: by the config, or without one as in the fit."""
    loaded = _load_as_named(model, table, config)
    if isinstance(table, pd.DataFrame) or not _goes_by_names(model, config):
        return loaded
    with naming(table):
        renamed = _with_namesakes_renamed(model, table, loaded)
    return _load_as_named(model, renamed, config) if renamed else loaded


def _goes_by_names(model: _Reader, config: ConfigSource) -> bool:
    """Whether a table's name decides on its correction, or on the rows that the fit's joins give it."""
    keys = [name for join in model.reading["join"] for name in join["key"]]
    return SOURCE_TABLE in model.columns_read or (config is None and SOURCE_TABLE in keys)


def _load_as_named(model: _Reader, table: Tables, config: ConfigSource) -> pd.DataFrame:
    in_memory = isinstance(table, pd.DataFrame)
    load = partial(
        load_table,
        wanted=model.columns_read,
        labels=model.label_columns,
        discreet=in_memory,
        known_tables=model.reading.get("tables", ()),
    )
    if config is not None:
        return load(table, load_config(config))
    loaded = table if isinstance(table, pd.DataFrame) else load(table, load_config())
    if model.columns_read <= set(loaded.columns.tolist()) and not model.reading["missing"]:
        return loaded

    missing = {name: codes for name, codes in model.reading["missing"].items() if name in model.columns_read}
    shared_ids = model.reading.get("shared_ids", False)
    present = load(loaded, load_config()).columns
    if not model.reading["join"] or set(model.columns_needed()) <= set(present):
        return load(loaded, load_config({"missing": missing}))

    files = [Path(each) for each in as_table_list(table) if not isinstance(each, pd.DataFrame)]
    model = near_inputs(model, files)
    joins = found_joins(model)
    for join in joins:
        log.warning("Joining %s, as in the fit. Give a config to join another table.", join["table"])
    if len(joins) < len(model.reading["join"]):
        joined = load(table, load_config({"join": joins, "shared_ids": shared_ids}))
        _require_joined_columns(model, model.columns_needed(), joined.columns)
    # The file is read again, because a join's key columns must be read as text.
    return load(table, load_config({"join": joins, "missing": missing, "shared_ids": shared_ids}))


def near_inputs(model: AnyReader, inputs: Iterable[Path]) -> AnyReader:
    """Give the same model, which also looks for its joined tables in and beside these files or folders."""
    if not model.reading["join"]:
        return model
    folders = list(model.input_folders)
    for path in map(Path.absolute, inputs):
        folders += [path, path.parent] if path.is_dir() else [path.parent]
    # Unlike `dataclasses.replace`, a copy keeps the ID that the model's file gave it.
    located = copy.copy(model)
    vars(located)["input_folders"] = tuple(folders)
    return located


def possible_tables(model: _Reader) -> list[Path]:
    """List every place from which the model may read a table."""
    paths = []
    for join in model.reading["join"]:
        for places in _places(model, join["table"]):
            paths += places
    return paths


def found_joins(model: _Reader) -> list[dict[str, Any]]:
    """Give those joins of the fit whose tables are on this machine, each with its path.

    Raises:
        InputError: Two different tables have an equal claim.
    """
    joins = []
    for join in model.reading["join"]:
        path = _find(model, join["table"])
        if path:
            joins.append({**join, "table": str(path)})
    return joins


def _require_joined_columns(model: _Reader, needed: Iterable[str], present: Iterable[str]) -> None:
    """Say what to bring, if needed columns are absent and so is a table that the fit joined."""
    absent = [repr(name) for name in needed if name not in set(present)]
    lost = [join for join in model.reading["join"] if not _find(model, join["table"])]
    if absent and lost:
        raise InputError(
            f"The model needs {listed(absent)}, and the fit joined {listed(map(describe_join, lost))}, "
            "which is missing here. Add such columns to your table; or put a table of that name beside "
            "the input or the model, or in the working folder; or give a config with your own `join`."
        )


def describe_join(join: dict[str, Any]) -> str:
    """Name a join's table and key, as in `clinical.csv by patient_id`."""
    return f"{file_name(join['table'])} by {' and '.join(join['key'])}"


def _places(model: _Reader, table: str) -> list[list[Path]]:
    """List where a table may be, in groups of falling precedence."""
    name = file_name(table)
    # A model that was just fitted knows the whole path, and so does a file of format 1.
    as_fitted = [Path(table)] if Path(table).is_absolute() else []
    beside_inputs = [folder / name for folder in model.input_folders]
    elsewhere = [folder / name for folder in (model.folder, Path.cwd()) if folder]
    return [as_fitted, beside_inputs, elsewhere]


def _find(model: _Reader, table: str) -> Path | None:
    for places in _places(model, table):
        files = [path for path in dict.fromkeys(places) if path.is_file()]
        for other in files[1:]:
            if not filecmp.cmp(files[0], other, shallow=False):
                raise InputError(
                    f"The fit joined {other.name}, and the folders {files[0].parent.name!r} and "
                    f"{other.parent.name!r} hold different tables of that name. Choose one with `join` in "
                    "a config."
                )
        if files:
            return files[0]
    return None


def _with_namesakes_renamed(
    model: _Reader, tables: Tables, loaded: pd.DataFrame
) -> dict[str, TableSource] | None:
    """Rename each file that has a fitted table's name and not its rows; None if no name changes.

    Names in a dict are the user's own, and stay.
    """
    if isinstance(tables, Mapping) or SOURCE_TABLE not in loaded.columns:
        return None
    known = model.reading.get("tables", [])
    sources = name_sources(tables, known)
    names = [source.name for source in sources]
    named: dict[str, TableSource] = {}
    for source in sources:
        name = source.name
        if _is_namesake(model, source, loaded):
            name = unused_name(source, taken=[*known, *names, *named])
            log.warning(
                "%s is named like the fitted table %r but does not hold all its rows, so it counts as %r. "
                "If its rows are of the same hospital, apply with `--source-table '%s'`, "
                "or in Python give a dict of that name and the file.",
                *(source, source.name, name, source.name),
            )
        named[name] = source.table
    return None if list(named) == names else named


def _is_namesake(model: _Reader, source: Source, loaded: pd.DataFrame) -> bool:
    known = model.reading.get("tables", [])
    (position,) = label_positions([source.name], known)
    rows = loaded[label_keys(loaded[SOURCE_TABLE]) == label_keys([source.name])[0]]
    if isinstance(source.table, pd.DataFrame) or position < 0 or rows.empty:
        return False
    fitted = model.named_tables.get(known[position], model.training_tables or {})
    # The file may have gained rows since.
    if rows_of_known_tables(rows, model.features, fitted).any():
        return False
    stated = read_table(source.table).get(SOURCE_TABLE)
    return stated is None or bool(stated.isna().any())
