"""Least squares for many features at once, each over the rows where it has a value."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_CELLS_AT_ONCE = 1 << 17


def column_blocks(values: np.ndarray) -> Iterator[slice]:
    """Slice the columns into runs that are small enough to stay in the processor's cache."""
    width = max(1, _CELLS_AT_ONCE // max(1, len(values)))
    return (slice(start, start + width) for start in range(0, values.shape[1], width))


def is_constant(values: np.ndarray) -> np.ndarray:
    """Mask the columns that have values, and all the same but for rounding error."""
    lowest, highest = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return highest - lowest <= 1e-12 * np.abs(highest)


def missing_patterns(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The features grouped by where they have values: a mask of rows, and the positions of the features."""
    present = ~np.isnan(values)
    groups: dict[bytes, list[int]] = {}
    for position, pattern in enumerate(np.packbits(present.T, axis=1)):
        groups.setdefault(pattern.tobytes(), []).append(position)
    return ((present[:, positions[0]], np.array(positions)) for positions in groups.values())


@dataclass(frozen=True)
class Regression:
    """One item for each feature. Where nothing can be tested, R2 is 0 and the p-value is 1.

    Args:
        intercept: The value where every column of the design is zero.
        slopes: Columns of the design by features.
        r2: The share of the variance that the design explains.
        p_value: From the F-test of the whole regression.

    Example:
        >>> import numpy as np
        >>> from radharm.toolkit import regress
        >>> regress(np.array([[1.0], [3.0], [5.0]]), np.array([[0.0], [1.0], [2.0]])).r2.round(6)
        array([1.])
    """

    intercept: np.ndarray
    slopes: np.ndarray
    r2: np.ndarray
    p_value: np.ndarray


def regress(values: np.ndarray, design: np.ndarray) -> Regression:
    """Fit each column of `values` on an intercept and `design`, with the F-test of the whole regression.

    Args:
        values: Rows by features, with NaN where missing.
        design: Rows by predictors, without a column for the intercept.

    Returns:
        Each feature's intercept, slopes, R2 and p-value.

    Example:
        >>> import numpy as np
        >>> from radharm.toolkit import regress
        >>> fit = regress(np.array([[1.0], [3.0], [5.0]]), np.array([[0.0], [1.0], [2.0]]))
        >>> fit.intercept.round(6).tolist(), fit.slopes.round(6).tolist()
        ([1.0], [[2.0]])
    """
    fit, ranks, spare_rows = _least_squares(values, design)
    if (tested := ranks > 0).any():
        fit.p_value[tested] = f_test(fit.r2[tested], ranks[tested], spare_rows[tested])
    return fit


def r_squared(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The R2 of `regress`, without its test."""
    return _least_squares(values, design)[0].r2


def _least_squares(values: np.ndarray, design: np.ndarray) -> tuple[Regression, np.ndarray, np.ndarray]:
    """The fit without p-values, and the F-test's two degrees of freedom, which are 0 where there is none."""
    count = values.shape[1]
    fit = Regression(np.zeros(count), np.zeros((design.shape[1], count)), np.zeros(count), np.ones(count))
    ranks, spare_rows = np.zeros((2, count), dtype=int)
    for present, features in missing_patterns(values):
        if present.sum() < 2:
            continue
        # Sums down a few long columns are several times faster if each column is contiguous.
        x = design.T.compress(present, axis=1).T
        is_whole = present.all() and len(features) == count
        y = np.ascontiguousarray(values) if is_whole else values[np.ix_(present, features)]
        y_mean, x_mean = y.mean(axis=0), x.mean(axis=0)
        varies, x_varies = np.ptp(y, axis=0) > 0, np.ptp(x, axis=0) > 0
        y, x = y - y_mean, (x - x_mean) * x_varies
        y[:, ~varies] = 0
        lengths = np.where(x_varies, np.linalg.norm(x, axis=0), 1)
        basis, singular, axes = np.linalg.svd(x / lengths, full_matrices=False)
        rank = int((singular > 1e-9).sum())
        projected = basis[:, :rank].T @ y
        slopes = (axes[:rank].T / singular[:rank]) @ projected / lengths[:, None]
        fit.slopes[:, features], fit.intercept[features] = slopes, y_mean - x_mean @ slopes
        spare = len(y) - rank - 1
        if rank and spare > 0:
            r2 = np.minimum((projected**2).sum(axis=0) / np.where(varies, (y**2).sum(axis=0), 1), 1)
            fit.r2[features], ranks[features], spare_rows[features] = r2, rank, spare
    return fit, ranks, spare_rows


def f_test(r2: np.ndarray, columns: np.ndarray | int, spare_rows: np.ndarray | int) -> np.ndarray:
    """The p-value of the share of variance that so many columns explain; 1 where nothing can be tested."""
    from scipy.special import fdtrc  # Slow to import, and applying a model never needs it.

    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = fdtrc(columns, spare_rows, r2 / columns / ((1 - r2) / spare_rows))
    return np.where((columns > 0) & (spare_rows > 0), p_values, 1)


def predict(design: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """`design @ slopes`, summed in a fixed order so that a row gives the same bits alone as among others."""
    total = np.zeros((len(design), slopes.shape[1]), order="F")
    for column, slope in zip(design.T, slopes, strict=True):
        total += np.outer(slope, column).T
    return total


def false_discovery_rates(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values by the method of Benjamini and Hochberg."""
    if len(p_values) < 2:
        return p_values
    # SciPy's function is in `scipy.stats`, which takes longer to import than a fit to run.
    p, count = np.asarray(p_values, dtype=float).T, len(p_values)
    if not ((p >= 0) & (p <= 1)).all():
        raise ValueError("p-values must lie between 0 and 1")
    scaled = np.sort(p) * (count / np.arange(1, count + 1))
    rates = np.empty(p.shape)
    np.put_along_axis(rates, p.argsort(), np.minimum.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1], -1)
    return rates.T
