"""Finding the tables that a fit joined. A model file has their names, and not their folders."""

import copy
import filecmp
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from radharm.errors import InputError, listed
from radharm.model.fitted import FittedChain
from radharm.model.privacy import file_name

Chain = TypeVar("Chain", bound=FittedChain)


def near_inputs(chain: Chain, inputs: Iterable[Path]) -> Chain:
    """Give the same model, which also looks for its joined tables in and beside these files or folders."""
    if not chain.reading["join"]:
        return chain
    folders = list(chain.input_folders)
    for path in map(Path.absolute, inputs):
        folders += [path, path.parent] if path.is_dir() else [path.parent]
    # Unlike `dataclasses.replace`, a copy keeps the ID that the model's file gave it.
    located = copy.copy(chain)
    vars(located)["input_folders"] = tuple(folders)
    return located


def possible_tables(chain: FittedChain) -> list[Path]:
    """List every place from which the model may read a table."""
    paths = []
    for join in chain.reading["join"]:
        for places in _places(chain, join["table"]):
            paths += places
    return paths


def found_joins(chain: FittedChain) -> list[dict[str, Any]]:
    """Give those joins of the fit whose tables are on this machine, each with its path.

    Raises:
        InputError: Two different tables have an equal claim.
    """
    joins = []
    for join in chain.reading["join"]:
        path = _find(chain, join["table"])
        if path:
            joins.append({**join, "table": str(path)})
    return joins


def require_joined_columns(chain: FittedChain, needed: Iterable[str], present: Iterable[str]) -> None:
    """Say what to bring, if needed columns are absent and so is a table that the fit joined."""
    absent = [repr(name) for name in needed if name not in set(present)]
    lost = [join for join in chain.reading["join"] if not _find(chain, join["table"])]
    if absent and lost:
        raise InputError(
            f"The model needs {listed(absent)}, and the fit joined {listed(map(describe_join, lost))}, "
            "which is missing here. Add such columns to your table; or put a table of that name beside "
            "the input or the model, or in the working folder; or give a config with your own `join`."
        )


def describe_join(join: dict[str, Any]) -> str:
    """Name a join's table and key, as in `clinical.csv by patient_id`."""
    return f"{file_name(join['table'])} by {' and '.join(join['key'])}"


def _places(chain: FittedChain, table: str) -> list[list[Path]]:
    """List where a table may be, in groups of falling precedence."""
    name = file_name(table)
    # A model that was just fitted knows the whole path, and so does a file of format 1.
    as_fitted = [Path(table)] if Path(table).is_absolute() else []
    beside_inputs = [folder / name for folder in chain.input_folders]
    elsewhere = [folder / name for folder in (chain.folder, Path.cwd()) if folder]
    return [as_fitted, beside_inputs, elsewhere]


def _find(chain: FittedChain, table: str) -> Path | None:
    for places in _places(chain, table):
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
