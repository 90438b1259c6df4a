"""The z-score, which is the baseline of the LRM paper."""

from dataclasses import field
from typing import Any

import numpy as np

from radharm import Corrector, Rows
from radharm.toolkit import LinearMap, Sums, rename_keys


class ZScore(Corrector):
    """Give each feature mean 0 and SD 1. It removes no scanner effect.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.zscore import ZScore
        >>> zscore = ZScore().fit(example_table())
        >>> set(zscore.transform(example_table())["status"])
        {'ok'}
    """

    name = "zscore"

    state_version = 2
    mean_: np.ndarray = field(init=False)
    sd_: np.ndarray = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        rename_keys(state, deviation_="sd_")
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        self.learn_from_sums(Sums.of(values))

    def learn_from_sums(self, sums: Sums) -> None:
        self.mean_, self.sd_ = mean_and_sd(sums)

    def linear_map(self) -> LinearMap:
        return LinearMap(1 / self.sd_, -self.mean_ / self.sd_)

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values -= self.mean_
        values /= self.sd_
        return values


def mean_and_sd(values: np.ndarray | Sums) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and sample SD, over the rows that have it. They are 0 and 1 where undefined."""
    whole = values.pooled() if isinstance(values, Sums) else Sums.of(values)
    return whole.means[0], np.where(whole.sds[0] > 0, whole.sds[0], 1)
