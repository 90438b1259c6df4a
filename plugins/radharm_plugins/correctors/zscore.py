"""The z-score, which is the baseline of the LRM paper."""

import numpy as np

from radharm import Corrector, Rows


class ZScore(Corrector):
    """Give each feature mean 0 and SD 1. It removes no scanner effect."""

    name = "zscore"

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        self.mean_, self.deviation_ = mean_and_deviation(values)

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values -= self.mean_
        values /= self.deviation_
        return values


def mean_and_deviation(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and sample SD, over the rows that have it. They are 0 and 1 where undefined."""
    counts = (~np.isnan(values)).sum(axis=0)
    mean = np.nansum(values, axis=0) / np.maximum(counts, 1)
    deviation = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / np.maximum(counts - 1, 1))
    return mean, np.where(deviation > 0, deviation, 1)
