"""A covariate's usual range, and the check that all batches state it in one unit.

One batch with its ages in months bends the effect of age, and with it the correction of every batch.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from radharm.data.feature_names import is_size
from radharm.errors import InputError
from radharm.plugin.fitting.design import Term
from radharm.plugin.fitting.sums import DesignSums

# A covariate's range reaches so many SDs from its mean.
_RANGE_IN_SDS = 2.5
# Another unit multiplies both the mean and the SD, and leaves a gap of some SDs. Months are 12-fold.
_MEAN_FOLD, _SD_FOLD, _GAP_IN_SDS = 7, 3, 1.5


class _Spread(NamedTuple):
    mean: float
    sd: float
    label: str


def covariate_range(mean: float, sd: float) -> tuple[float, float]:
    """The range that a model notes of a covariate, which is no patient's value."""
    return float(mean - _RANGE_IN_SDS * sd), float(mean + _RANGE_IN_SDS * sd)


def is_far(term: Term, values: np.ndarray) -> np.ndarray:
    """Which numbers lie further from a covariate's range than that is wide, such as 999 for an age."""
    width = term.high - term.low
    return (np.abs(values - (term.low + term.high) / 2) > 1.5 * width) & (width > 0)


def require_one_unit(term: Term, design: DesignSums, column: int, labels: Sequence[str], new: bool) -> None:
    """Raise `InputError` if batches seem to differ in a covariate's unit.

    Args:
        term: The covariate. A curve may span a lifetime, and sizes do differ that much, so both pass.
        design: The batches' sums of a `design_matrix`.
        column: The position of the term in that matrix.
        labels: The batches' names.
        new: Whether the batches are to be adopted, and so are compared with the fit too.
    """
    if not term.is_numeric or term.knots or is_size(term.column) or term.column == "roi_voxels":
        return
    centre, width = (term.low + term.high) / 2, term.high - term.low or 1
    means = design.means[:, column] * width + centre
    sds = np.sqrt(design.products[:, column, column] / np.maximum(design.counts, 1)) * width
    spreads = [_Spread(*batch) for batch in zip(means, sds, labels, strict=False)]
    if new:
        spreads.append(_Spread(centre, (term.high - term.low) / 2 / _RANGE_IN_SDS, "the fit"))
    if gaps := list(_gaps_as_of_units(spreads)):
        _, low, high = max(gaps)
        raise InputError(
            f"The covariate {term.column!r} has a mean of {high.mean:.4g} in {high.label} and of "
            f"{low.mean:.4g} in {low.label}, as if in another unit. Give all batches the same unit. If "
            "they do differ that much, fit on all of them with the covariate in `smooth`."
        )


def _gaps_as_of_units(spreads: list[_Spread]) -> Iterator[tuple[float, _Spread, _Spread]]:
    """Give each gap beyond which the batches look scaled up: the factor, and the batches at its edges."""
    spreads = sorted(spread for spread in spreads if spread.mean > spread.sd > 0)
    moments = np.array([(spread.mean, spread.sd) for spread in spreads])
    for split, (low, high) in enumerate(pairwise(spreads), 1):
        mean_fold, sd_fold = np.median(moments[split:], axis=0) / np.median(moments[:split], axis=0)
        is_apart = high.mean - low.mean > _GAP_IN_SDS * (low.sd + high.sd)
        if is_apart and mean_fold > _MEAN_FOLD and sd_fold > _SD_FOLD:
            yield mean_fold, low, high
