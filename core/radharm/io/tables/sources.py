"""The tables that a command is given, and the name that each has in the column `source_table`."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from radharm.data.columns import SOURCE_TABLE
from radharm.data.labels import label_key, label_positions, label_texts
from radharm.errors import InputError, listed

TableSource: TypeAlias = pd.DataFrame | str | PathLike[str]
#: One table, a list of tables, or a dict that gives each table's name.
Tables: TypeAlias = TableSource | Sequence[TableSource] | Mapping[str, TableSource]

# Words that any hospital may have in the name of a file or folder. A plural's `s` is left off.
_COMMON_WORDS = re.compile(
    r"(?:(?:feature|feat|(?:py)?radiomic|radharm|harmoni[sz]ed|matched|augmented|extracted|extraction|raw|all"
    r"|data|dataset|table|result|output|out|export|final|cohort|patient|csv|download|desktop|document)s?"
    r"|[\W_])+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    """One table with its name. `is_numbered` says that the name only tells its place in a list."""

    table: TableSource
    name: str
    is_numbered: bool = False

    def __str__(self) -> str:
        return self.name if isinstance(self.table, pd.DataFrame) else str(self.table)


def as_table_list(tables: Tables) -> list[TableSource]:
    """List the tables, however they were given."""
    if isinstance(tables, pd.DataFrame | str | PathLike):
        return [tables]
    listed_tables = list(tables.values() if isinstance(tables, Mapping) else tables)
    if not listed_tables:
        raise InputError("No table was given.")
    for table in listed_tables:
        if not isinstance(table, pd.DataFrame | str | PathLike):
            raise InputError(f"A table is a file's path or a DataFrame, and not a {type(table).__name__}.")
    return listed_tables


def name_sources(tables: Tables, known: Collection[str] = ()) -> list[Source]:
    """Name each table by its key in a dict, by its file, or else by its place in the list.

    A file keeps the name that a model has `known` it by, also when it comes alone.
    """
    items = as_table_list(tables)
    if isinstance(tables, Mapping):
        sources = [Source(table, str(name)) for name, table in zip(tables, items, strict=True)]
    else:
        paths = [Path(table) for table in items if not isinstance(table, pd.DataFrame)]
        sources = []
        for number, table in enumerate(items, 1):
            if isinstance(table, pd.DataFrame):
                sources.append(Source(table, f"table {number}", is_numbered=True))
            else:
                sources.append(Source(table, _name_of_file(Path(table), paths, known)))
    _refuse_repeats(sources)
    return sources


def source_names(table: pd.DataFrame) -> list[str]:
    """List the names in a table's `source_table`, if it has that column."""
    if SOURCE_TABLE not in table.columns:
        return []
    return sorted(set(label_texts(table[SOURCE_TABLE])) - {""})


def unused_name(source: Source, taken: Collection[str]) -> str:
    """Name a file with as few of its folders as make the name a new one."""
    names = _possible_names(Path(str(source)))
    for name, position in zip(names, label_positions(names, taken), strict=True):
        if position < 0:
            return name
    raise InputError(f"{source}: its name in `{SOURCE_TABLE}` is that of another table. Rename the file.")


def _possible_names(path: Path) -> list[str]:
    """List a file's names with ever more folders: `lung`, `lung (b)`, `lung (a, b)`.

    Names that could be any hospital's, such as `features` and `features (results)`, are left out.
    """
    stem = path.stem
    if path.suffix.lower() == ".gz":
        stem = Path(stem).stem
    folders = path.parent.resolve().parts[1:]
    names = [stem, *(f"{stem} ({', '.join(folders[-depth:])})" for depth in range(1, len(folders) + 1))]
    return [name for name in names if not _COMMON_WORDS.fullmatch(name)] or names[-1:]


def _name_of_file(path: Path, paths: Sequence[Path], known: Collection[str]) -> str:
    """Choose the name that a model knows, or else the shortest that no other file has."""
    taken: set[str] = set()
    for other in paths:
        if other != path:
            taken.update(map(label_key, _possible_names(other)))
    names = _possible_names(path)
    stem = label_key(names[0])
    known_keys = set(map(label_key, known))
    if stem not in known_keys and any(key.startswith(f"{stem}(") for key in known_keys):
        # The model's files of this name are told apart by their folders.
        taken.add(stem)
    free = [name for name in names if label_key(name) not in taken]
    for name in reversed(free):
        if label_key(name) in known_keys:
            return name
    return next(iter(free), names[0])


def _refuse_repeats(sources: Sequence[Source]) -> None:
    files = Counter(
        Path(source.table).resolve() for source in sources if not isinstance(source.table, pd.DataFrame)
    )
    for path, times in files.items():
        if times > 1:
            raise InputError(f"{path}: this table is given {times} times.")
    names = Counter(label_key(source.name) for source in sources)
    alike = [str(source) for source in sources if names[label_key(source.name)] > 1]
    if alike:
        raise InputError(f"{listed(alike)} would have the same name in `{SOURCE_TABLE}`. Rename one.")
