"""What a table's features came from, so that a model is only applied to their like."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import EXPOSURE_PER_REVOLUTION, EXPOSURE_PER_TIME, EXTRACTION, HARMONIZED_BY
from radharm.errors import InputError, listed
from radharm.model.file.steps import file_name
from radharm.plugin.fitting.rows import column_cells

# pyradiomics' own tables state their settings here.
PYRADIOMICS_SETTINGS = "diagnostics_Configuration_Settings"
# The setting of pyradiomics and radharm, and that of MIRP, in JSON or as Python prints it.
_NEW_SPACING = re.compile(r"""(?:resampledPixelSpacing|new_spacing)["']: ?([\[(][^\])]*|[\d.]+)""")
_EXPOSURE = "acq_exposure_mas"
_SOURCE = "acq_exposure_source"
# These two of its settings change no value.
_IRRELEVANT = ("label", "additionalInfo")


def _canonical(column: str, text: str) -> str:
    """Settings in one spelling: sorted, and without spaces. Text that cannot be parsed stays as it is."""
    try:
        if column != PYRADIOMICS_SETTINGS:
            return json.dumps(_without_folders(json.loads(text)), sort_keys=True, separators=(",", ":"))
        settings = sorted(ast.literal_eval(text).items())
        return str({key: value for key, value in settings if key not in _IRRELEVANT})
    except (ValueError, SyntaxError, AttributeError, RecursionError):
        return text


def _without_folders(settings: Any) -> Any:
    """Shorten the paths among an extractor's options to file names, which are alike on every machine."""
    if not isinstance(settings, dict):
        return settings
    shortened = dict(settings)
    for name, value in settings.items():
        if isinstance(value, str) and PureWindowsPath(value).root:
            shortened[name] = file_name(value)
    return shortened


def settings_columns(table: pd.DataFrame) -> list[str]:
    """Find the columns in which radharm or pyradiomics state their extraction settings.

    Args:
        table: A feature table.

    Returns:
        The columns' names. A wide table has one for each sequence.

    Example:
        >>> import pandas as pd
        >>> from radharm.toolkit import settings_columns
        >>> settings_columns(pd.DataFrame(columns=["age", "T2_extraction_settings"]))
        ['T2_extraction_settings']
    """
    endings = (EXTRACTION, PYRADIOMICS_SETTINGS)
    return [name for name in table.columns.tolist() if str(name).endswith(endings)]


def settings_by_row(table: pd.DataFrame, column: str) -> np.ndarray:
    """Read each row's extraction settings in one spelling, so that they can be compared.

    Args:
        table: A feature table.
        column: One of its `settings_columns`.

    Returns:
        A text for each row, which is empty where the row states no settings.

    Example:
        >>> import pandas as pd
        >>> from radharm.toolkit import settings_by_row
        >>> table = pd.DataFrame({"extraction_settings": ['{"binWidth": 25}', None]})
        >>> settings_by_row(table, "extraction_settings").tolist()
        ['{"binWidth":25}', '']
    """
    cells = ["" if pd.isna(cell) else str(cell) for cell in column_cells(table, column)]
    canonical = {cell: _canonical(column, cell) for cell in set(cells)}
    return np.array([canonical[cell] for cell in cells], dtype=object)


def resampled_axes(table: pd.DataFrame) -> list[bool]:
    """For x, y and z, whether all of a table's stated extraction settings resample along it."""
    stated = {text for column in settings_columns(table) for text in settings_by_row(table, column)} - {""}
    resampled = np.full(3, bool(stated))
    for text in stated:
        found = _NEW_SPACING.search(text)
        spacing = [float(number) for number in re.findall(r"\d+\.?\d*", found[1])] if found else []
        # One number holds for all axes, and 0 leaves an axis as it is.
        resampled &= np.resize(spacing or [0], 3) > 0
    return resampled.tolist()


def common_settings(table: pd.DataFrame, skipped: Collection[str]) -> dict[str, str]:
    """The settings that the rows share, by column. Raises InputError if they differ in one not `skipped`."""
    common = {}
    for column in sorted(set(settings_columns(table)) - set(skipped)):
        settings = sorted(set(settings_by_row(table, column)) - {""})
        if len(settings) > 1:
            raise InputError(
                f"The rows were extracted with different settings: {listed(settings, 3)}. "
                "Extract them alike, or fit one model for each."
            )
        if settings:
            common[column] = settings[0]
    return common


def rows_with_other_settings(table: pd.DataFrame, fitted: Mapping[str, str]) -> np.ndarray:
    """A mask of the rows that state other settings than the fitted ones. Raises InputError if all do."""
    differs = np.zeros(len(table), dtype=bool)
    for column, expected in fitted.items():
        if column not in table.columns:
            continue
        stated = settings_by_row(table, column)
        differs |= (stated != _canonical(column, expected)) & (stated != "")
        if len(table) and differs.all():
            raise InputError(
                f"The features were extracted with the settings {stated[0]}, and the model was "
                f"fitted on {expected}. Extract them with the model's settings."
            )
    return differs


def require_harmonized_by(table: pd.DataFrame, fitted_mark: str) -> None:
    """Raise InputError unless all rows went through the same models as the training rows did."""
    marks = harmonized_by(table)
    if marks == [fitted_mark]:
        return
    expected = f"the output of model {fitted_mark}" if fitted_mark else "raw features"
    raise InputError(f"The model was fitted on {expected}, and this table is {marks_in_words(marks)}.")


def harmonized_by(table: pd.DataFrame) -> list[str]:
    """The distinct marks of the models that the rows went through; the empty mark stands for raw rows."""
    if HARMONIZED_BY not in table.columns or table.empty:
        return [""]
    return sorted(set(table[HARMONIZED_BY].astype(object).fillna("").map(str)))


def exposure_sources(table: pd.DataFrame) -> list[str]:
    """The rules by which the table's exposures were found."""
    columns = [name for name in table.columns if str(name).endswith(_SOURCE)]
    sources: set[str] = set()
    for name in columns:
        sources.update(map(str, table[name].dropna().unique()))
    return sorted(sources)


def exposures_as_fitted(
    table: pd.DataFrame, needed: Iterable[str], fitted_sources: list[str] | None
) -> dict[str, pd.Series]:
    """Give the exposures of helical GE scans by the rule of the fit, in the columns where the table's differ.

    Tables of radharm 0.1 hold mA x time for them, and later ones mA x revolution time / pitch.
    `fitted_sources` is None for a model of radharm 0.1.
    """
    if fitted_sources is not None and (
        EXPOSURE_PER_REVOLUTION in fitted_sources or EXPOSURE_PER_TIME not in fitted_sources
    ):
        return {}
    replaced = {}
    for name in needed:
        prefix = name.removesuffix(_EXPOSURE)
        if not name.endswith(_EXPOSURE) or name not in table or prefix + _SOURCE not in table:
            continue
        helical = table[prefix + _SOURCE].astype(str).str.startswith(EXPOSURE_PER_REVOLUTION)
        if not helical.any():
            continue
        current, time = f"{prefix}acq_tube_current_ma", f"{prefix}acq_exposure_time_ms"
        if current not in table or time not in table:
            raise InputError(
                f"The model was fitted on exposures of {EXPOSURE_PER_TIME}, and this table has "
                f"{EXPOSURE_PER_REVOLUTION}. Keep its columns {current} and {time}, or refit the model."
            )
        product = pd.to_numeric(table[current], errors="coerce") * pd.to_numeric(table[time], errors="coerce")
        replaced[name] = table[name].mask(helical, product / 1000)
    return replaced


def marks_in_words(marks: Sequence[str]) -> str:
    """Say what a table with these `harmonized_by` marks is."""
    return " and ".join(f"harmonized by {mark}" if mark else "raw" for mark in marks)
