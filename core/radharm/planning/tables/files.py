"""Which table files hold the features, which add columns to them, and which belong to something else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import pandas as pd

from radharm.config import load_config
from radharm.data.columns import HARMONIZED_BY, SOURCE_TABLE, patient_columns
from radharm.data.feature_names import is_feature_name
from radharm.data.labels import exact_key
from radharm.errors import InputError, listed
from radharm.io.tables import load_table, read_table
from radharm.io.tables.join import join_table
from radharm.io.tables.read import is_table_file
from radharm.options.tables import Join
from radharm.planning.plan import Choice
from radharm.planning.tables.columns import find_features, site_columns

# What may lie in a folder of tables. Any other file may be an image.
_DOCUMENTS = ".md .pdf .docx .html .svg .png .json .yaml .yml .rhm .old .log .py .r .ipynb .ini .db".split()  # noqa: SIM905
_SHARED_FEATURES = 0.8
_UP_TO_NUMBER = r"^.*\d"


@dataclass(frozen=True, eq=False)
class TableFile:
    """A table that was read, with the features that were found in it."""

    path: Path
    table: pd.DataFrame
    features: list[str]

    @property
    def is_manifest(self) -> bool:
        names = {name.casefold() for name in self.table.columns}
        has_features = any(map(is_feature_name, self.features)) or (self.features and "mask" not in names)
        return "image" in names and not has_features

    @property
    def sites(self) -> set[str]:
        return set(site_columns(self.table, self.features))


@dataclass
class Study:
    """The rows of the feature tables at `paths`, with the other tables' columns, and how that was decided."""

    paths: list[Path]
    table: pd.DataFrame
    features: list[str]
    choices: list[Choice] = field(default_factory=list)


def find_tables(inputs: Sequence[Path]) -> list[TableFile]:
    """Read the inputs' tables. The list is empty if an input has images, or is a manifest of them."""
    paths = []
    for path in inputs:
        if is_table_file(path):
            paths.append(path)
        elif path.is_dir() and not any(_may_be_image(file, path) for file in path.rglob("*")):
            paths += _tables_in(path)
        else:
            return []
    files = []
    for path in dict.fromkeys(paths):
        table = read_table(path)
        files.append(TableFile(path, table, find_features(table)))
    return [] if any(file.is_manifest for file in files) else files


def _tables_in(folder: Path) -> list[Path]:
    """A folder's own tables. If it has none, those of its subfolders, which may be one for each hospital."""
    # `~$` starts a spreadsheet's lock file, and a .txt is more often a note than a table.
    entries = sorted(folder.glob("[!.~]*"))
    tables = [file for file in entries if is_table_file(file) and file.suffix.lower() != ".txt"]
    tables = tables or [file for entry in entries if entry.is_dir() for file in _tables_in(entry)]
    return tables or list(filter(is_table_file, entries))


def _may_be_image(file: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.is_file() and not (is_hidden or is_table_file(file) or file.suffix.lower() in _DOCUMENTS)


def gather(files: Sequence[TableFile]) -> Study:
    """Take the table with most features, stack those like it, and join those that describe its patients."""
    main = max(files, key=_priority)
    if not main.features:
        raise InputError(
            f"No features were found in {listed(file.path.name for file in files)}. A table needs a row for "
            "each ROI, and a column of numbers for each feature. A manifest needs the columns Image and Mask."
        )
    stacked = [file for file in files if _is_like(file, main)]
    study = Study([file.path for file in stacked], main.table, main.features)
    if len(stacked) > 1:
        study.features = [name for name in main.features if all(name in one.table for one in stacked)]
        study.table = load_table(study.paths, load_config({"features": study.features}), wanted=())
    left_out = []
    for file in files:
        has_features = any(map(is_feature_name, file.features)) or set(file.features) & set(main.features)
        if file not in stacked and (has_features or not _join(study, file)):
            left_out.append(file.path.name)
    if left_out:
        study.choices.append(
            Choice(
                f"Not used: {listed(left_out, 20)}. They neither continue {main.path.name} nor describe its "
                "patients. Give one to `plan` by itself if you meant that."
            )
        )
    return study


def _priority(file: TableFile) -> tuple[object, ...]:
    is_raw = bool(file.features) and HARMONIZED_BY not in file.table
    return (
        is_raw,
        any(map(is_feature_name, file.features)),
        len(file.features),
        bool(file.sites),
        len(file.table),
    )


def _is_like(file: TableFile, main: TableFile) -> bool:
    """Whether a table has further rows of the same kind, and is no corrected copy."""
    shared = file.table.columns.isin(main.features).sum()
    is_as_raw = (HARMONIZED_BY in file.table) == (HARMONIZED_BY in main.table)
    return shared >= _SHARED_FEATURES * len(main.features) and is_as_raw and main.sites <= {*file.table}


def _join(study: Study, file: TableFile) -> bool:
    """Join a table by the pair of ID columns that match best, if they match in half of the rows."""
    options = []
    for key, table_key in product(_key_columns(study.table), _key_columns(file.table)):
        ids, known = study.table[key].map(exact_key), file.table[table_key].dropna().map(exact_key)
        entry = {"table": str(file.path.absolute()), "key": key, "table_key": table_key}
        options.append((ids.isin(known).mean(), entry))
        stems, known_stems = (
            cells.astype(str).str.extract(f"({_UP_TO_NUMBER})")[0] for cells in (ids, known)
        )
        stay_apart = stems.nunique() == ids.nunique() and known_stems.nunique() == known.nunique()
        if stay_apart and ((stems == ids).all() or (known_stems == known).all()):
            options.append((stems.isin(known_stems).mean(), {**entry, "key_pattern": _UP_TO_NUMBER}))
    share, entry = max(options, key=lambda option: option[0], default=(0, {}))
    if share < 0.5:
        return False
    try:
        study.table = join_table(study.table, Join.model_validate(entry), (), (), discreet=False)
    except InputError as error:
        study.choices.append(Choice(f"{file.path.name} cannot be joined. {error}"))
    else:
        reason = f"Add the columns of {file.path.name}, which has {share:.0%} of the rows' IDs"
        reason += " if letters after their numbers are ignored." if "key_pattern" in entry else "."
        study.choices.append(Choice(reason, "join", [entry]))
    return True


def _key_columns(table: pd.DataFrame) -> list[str]:
    """The patient's IDs, and a first column of text. Plain numbers there may be the rows' numbers."""
    first = table.columns.drop(SOURCE_TABLE, errors="ignore")[:1]
    return [*patient_columns(table.columns), *(name for name in first if table[name].dtype.kind == "O")]
