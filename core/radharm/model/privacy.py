"""Keeping a machine's folders and patients' IDs out of a model file."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

from radharm.data.columns import patient_columns
from radharm.options.roles import Role, options_with_role
from radharm.options.section import with_changed_paths

_NOT_STORED = "(an ID that the model file does not hold)"


def file_name(path: str | PathLike[str]) -> str:
    """The last part of a path, whether it was written on Windows or elsewhere."""
    return PureWindowsPath(path).name


def options_to_store(step: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A fitted step's options, with files by their names alone, and without the IDs that `fit_on` chose."""
    stored = with_changed_paths(options, lambda path: Path(file_name(path)))
    for option in options_with_role(type(step), Role.FIT_ON):
        chosen = stored[option] or {}
        for column in {*patient_columns(chosen), *step.role_columns(Role.SUBJECT)} & chosen.keys():
            chosen[column] = [_NOT_STORED]
    return stored


def reason_to_store(error: Exception, tables: Iterable[Path]) -> str:
    """Why a fit failed. What is wrong in another table is not told, since that may name its patients."""
    for path in tables:
        if str(path) in str(error):
            return f"{path.name} could not be used."
    return str(error)
