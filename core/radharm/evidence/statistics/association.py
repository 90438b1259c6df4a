"""How much of each feature the scan parameters explain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from radharm.plugin.fitting.regression import false_discovery_rates, r_squared

FDR = 0.05
# Tukey's outer fences lie this many interquartile ranges beyond the quartiles.
FENCE = 3


@dataclass(frozen=True)
class Association:
    """The regression of each feature on a scan parameter. Every array has one item for each feature.

    Attributes:
        r2: The coefficient of determination.
        f: The F statistic, with outliers cut back.
        model_df: Its numerator's degrees of freedom.
        residual_df: Its denominator's.
        share: The share of the feature's total variance that is explained, beyond what chance would explain.
        tested: Whether the feature varies and has enough rows for the test.
        within_subjects: Whether each subject's mean was subtracted first.
    """

    r2: np.ndarray
    f: np.ndarray
    model_df: int
    residual_df: np.ndarray
    share: np.ndarray
    tested: np.ndarray
    within_subjects: bool

    @cached_property
    def q(self) -> np.ndarray:
        """The F-test's p-values, adjusted for the false discovery rate."""
        q, tested = np.ones(len(self.f)), self.tested
        p_values = scipy.special.fdtrc(self.model_df, self.residual_df[tested], self.f[tested])
        q[tested] = false_discovery_rates(p_values)
        return q

    @property
    def affected(self) -> int:
        """The number of features that depend on the parameter."""
        # With any number of rows, the test's 5% point lies higher. This spares most fits SciPy's slow import.
        if (self.f[self.tested] < 1 + np.sqrt(5 / max(self.model_df, 1))).all():
            return 0
        return int((self.q < FDR).sum())

    @property
    def mean_share(self) -> float:
        return float(self.share[self.tested].mean()) if self.tested.any() else np.nan

    @property
    def strength(self) -> tuple[bool, float]:
        """A key to rank parameters by: whether any feature is affected, and then the variance explained."""
        return self.affected > 0, float(np.nan_to_num(self.mean_share))

    @property
    def means_too_equal(self) -> bool:
        """Whether the parameter explains under a quarter of the variance that chance alone would."""
        # `share` is R² minus what chance explains, so this is: R² < chance / 4.
        return bool(self.tested.any() and self.mean_share < -3 * self.r2[self.tested].mean())

    def summary(self) -> dict[str, float]:
        return {
            "features_tested": int(self.tested.sum()),
            "features_affected": self.affected,
            "median_r2": float(np.median(self.r2[self.tested])) if self.tested.any() else np.nan,
            "variance_share": float(np.maximum(self.mean_share, 0)),
        }


def associate(values: np.ndarray, design: np.ndarray, subjects: np.ndarray) -> Association:
    """Regress each feature on `design`, over the rows where that is complete.

    A subject's rows with the same parameters are averaged, so that repeats do not count as evidence twice.
    Where most subjects were scanned in several ways, the regression is within subjects.
    """
    usable = ~np.isnan(design).any(axis=1) & ~np.isnan(values).all(axis=1)
    # A cell is one subject at one setting.
    cells, cell_of_row = np.unique(np.column_stack([subjects, design])[usable], axis=0, return_inverse=True)
    y = pd.DataFrame(values[usable], copy=False).groupby(cell_of_row).mean()
    x, subject = cells[:, 1:], cells[:, 0]
    total_variance = variance = y.var(ddof=0).to_numpy()
    varies = varying_columns(y.to_numpy())

    cells_per_subject = np.unique(subject, return_counts=True)[1]
    within = bool(usable.any() and (cells_per_subject > 1).mean() > 0.5)
    intercepts = np.ones(values.shape[1])
    if within:
        intercepts = (y.groupby(subject).count() > 0).sum().to_numpy()
        y = y - y.groupby(subject).transform("mean")
        x = x - group_means(x, subject)
        # A feature that is the same in all of a subject's scans now holds only rounding error. Zero it.
        y = y * (y.var(ddof=0) > 1e-20 * total_variance)
        variance = y.var(ddof=0).to_numpy()

    r2, tested_r2 = r_squared(y.to_numpy(), x), r_squared(_within_fences(y.to_numpy()), x)
    x = x[:, varying_columns(x)]
    model_df = np.linalg.matrix_rank((x - x.mean(axis=0)) / x.std(axis=0)) if x.size else 0
    residual_df = (~np.isnan(y.to_numpy())).sum(axis=0) - intercepts - model_df
    tested = varies & (residual_df > 0) & (model_df > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        f_statistic = tested_r2 / model_df / ((1 - tested_r2) / residual_df)
        adjusted_r2 = r2 - (1 - r2) * model_df / residual_df
        share = adjusted_r2 * variance / total_variance
    r2, share = np.where(tested, r2, np.nan), np.where(tested, share, np.nan)
    return Association(r2, f_statistic, int(model_df), residual_df, share, tested, within)


def _within_fences(values: np.ndarray) -> np.ndarray:
    """Cut far outliers back to the other values' range. One would pass the F-test for its whole group."""
    if not len(values):
        return values
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    ranks = np.array([last // 4, last - last // 4])
    lower, upper = np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)
    reach = np.where(upper > lower, FENCE * (upper - lower), np.inf)
    inside = np.where((values >= lower - reach) & (values <= upper + reach), values, np.nan)
    return values.clip(np.fmin.reduce(inside), np.fmax.reduce(inside))


def varying_columns(values: np.ndarray) -> np.ndarray:
    """Mask the columns that hold two different values."""
    return np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf)


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give each row the means of its group, over the rows that have a value."""
    return pd.DataFrame(values).groupby(groups).transform("mean").to_numpy()
