"""Giving a model the exposures of helical GE scans by the rule that it was fitted on.

Tables of radharm 0.1 hold mA x time for them, and later ones mA x revolution time / pitch.
"""

from collections.abc import Iterable

import pandas as pd

from radharm.data.columns import EXPOSURE_PER_REVOLUTION, EXPOSURE_PER_TIME
from radharm.errors import InputError

_EXPOSURE = "acq_exposure_mas"
_SOURCE = "acq_exposure_source"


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
    """The exposure columns that a model must read in place of the table's own.

    Args:
        table: The rows to harmonize.
        needed: The columns that the model reads.
        fitted_sources: The `exposure_sources` of its training rows; None for a model of radharm 0.1.

    Returns:
        The columns by name; none where the table and the model agree.

    Raises:
        InputError: The table has lost the columns that the model's rule needs.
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
