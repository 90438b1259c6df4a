"""Time-to-event statistics, and a Cox model with correlation pruning and backward selection.

scikit-survival is under the GPL and statsmodels' Cox model is too slow for the thousands of fits that
backward selection over repeated splits takes, so the default install computes these here.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

MAX_CORRELATION = 0.9
MAX_COX_FEATURES = 5
_EVENTS_PER_CANDIDATE = 3
_MAX_CANDIDATES = 30
_AIC_WALD = 2.0
_RIDGE = 0.01
_PAIRS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Events:
    """Follow-up times, and whether each ended in the event."""

    time: np.ndarray
    seen: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Events":
        return Events(self.time[rows], self.seen[rows])

    def censored_data(self) -> stats.CensoredData:
        return stats.CensoredData.right_censored(self.time, ~self.seen)


def kaplan_meier(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The times at which the survival curve is known, from zero, and its values there."""
    curve = stats.ecdf(events.censored_data()).sf
    return np.r_[0, curve.quantiles], np.r_[1, curve.probabilities]


def log_rank_p(events: Events, groups: np.ndarray) -> float:
    """The p-value of the log-rank test between two or more groups; NaN if there is nothing to compare."""
    member = (groups[:, None] == np.unique(groups)).astype(float)
    if member.shape[1] < 2 or not events.seen.any():
        return np.nan
    order, last = _risk_sets(events.time)
    at_risk = member[order].cumsum(axis=0)
    ends, deaths = np.unique(last[events.seen[order]], return_counts=True)
    share = at_risk[ends] / (ends + 1)[:, None]
    excess = member[events.seen].sum(axis=0) - deaths @ share
    weight = deaths * (ends + 1 - deaths) / np.maximum(ends, 1)
    variance = np.diag(weight @ share) - (share.T * weight) @ share
    freedom = np.linalg.matrix_rank(variance, rtol=1e-10)
    return float(stats.chi2.sf(excess @ np.linalg.pinv(variance, rtol=1e-10) @ excess, freedom))


def concordant_pairs(events: Events, risk: np.ndarray) -> tuple[float, int]:
    """How many pairs `risk` orders rightly (a tie is half), and how many have a known order of events."""
    right, known = 0.0, 0
    cases = np.flatnonzero(events.seen)
    for rows in np.array_split(cases, len(cases) * len(risk) // _PAIRS_AT_ONCE + 1):
        time = events.time[rows, None]
        outlived = (events.time > time) | ((events.time == time) & ~events.seen)
        right += ((np.sign(risk[rows, None] - risk) + 1) / 2).sum(where=outlived)
        known += int(outlived.sum())
    return float(right), known


def time_dependent_auc(train: Events, test: Events, risk: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Uno's cumulative/dynamic AUC at each time, weighted by the censoring seen in `train`."""
    steps, which = np.unique(train.time, return_inverse=True)
    censored = np.bincount(which, ~train.seen)
    exposed = np.bincount(which)[::-1].cumsum()[::-1] - np.bincount(which, train.seen)
    followed = np.r_[1, np.cumprod(1 - censored / np.maximum(exposed, 1))]
    chance = followed[np.searchsorted(steps, test.time, side="right")]
    aucs = np.full(len(times), np.nan)
    for position, time in enumerate(times):
        cases = test.seen & (test.time <= time) & (chance > 0)
        controls = np.sort(risk[test.time > time])
        if cases.any() and len(controls):
            below = sum(np.searchsorted(controls, risk[cases], side) for side in ("left", "right"))
            aucs[position] = np.average(below / (2 * len(controls)), weights=1 / chance[cases])
    return aucs


def _risk_sets(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order by falling time, and for each row in it the last position that is still at risk."""
    order = np.argsort(-time, kind="stable")
    return order, np.searchsorted(-time[order], -time[order], side="right") - 1


def cox(x: np.ndarray, events: Events, ridge: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of a Cox model with Breslow's ties, and their covariance."""
    order, last = _risk_sets(events.time)
    x, seen = x[order], events.seen[order]
    ends = last[seen]
    beta, step, best = np.zeros(x.shape[1]), np.zeros(x.shape[1]), -np.inf
    for _ in range(100):
        linear = x @ (beta + step)
        linear = np.maximum(linear - linear.max(), -500)
        hazard = np.exp(linear)
        total = hazard.cumsum()[ends]
        likelihood = (linear[seen] - np.log(total)).sum() - ridge * ((beta + step) ** 2).sum() / 2
        if likelihood < best - 1e-9:
            step /= 2
            continue
        beta, best = beta + step, likelihood
        expected = hazard * np.bincount(ends, 1 / total, len(x))[::-1].cumsum()[::-1]
        means = (hazard[:, None] * x).cumsum(axis=0)[ends] / total[:, None]
        covariance = np.linalg.inv((x.T * expected) @ x - means.T @ means + ridge * np.eye(len(beta)))
        step = covariance @ (x.T @ (seen - expected) - ridge * beta)
        if np.abs(step).max() < 1e-6:
            break
    return beta + step, covariance


def prune_correlated(x: np.ndarray) -> np.ndarray:
    """The columns left once, of each pair with Spearman's r over 0.9, the one more like the rest has gone."""
    likeness = np.abs(np.atleast_2d(np.corrcoef(stats.rankdata(x, axis=0), rowvar=False)))
    kept = np.zeros(x.shape[1], bool)
    for column in np.argsort(likeness.mean(axis=0), kind="stable"):
        kept[column] = not (likeness[column, kept] > MAX_CORRELATION).any()
    return np.flatnonzero(kept)


def martingale_residuals(events: Events) -> np.ndarray:
    """Each row's events less those that the Nelson-Aalen hazard expects in its follow-up."""
    order, last = _risk_sets(events.time)
    seen = events.seen[order]
    expected = np.bincount(last[seen], 1 / (last[seen] + 1), len(seen))[::-1].cumsum()[::-1]
    return (seen - expected)[np.argsort(order)]


def select_cox(x: np.ndarray, events: Events) -> np.ndarray:
    """A coefficient for each standardized column, at most five of them not zero.

    After pruning, the columns most related to the martingale residuals enter, no more than the events can
    carry. The weakest then leaves, one at a time, until all lower the AIC by their Wald statistic.
    """
    residual = martingale_residuals(events)
    columns = prune_correlated(x)
    room = int(np.clip(events.seen.sum() // _EVENTS_PER_CANDIDATE, 1, _MAX_CANDIDATES))
    columns = columns[np.argsort(-np.abs(residual @ x[:, columns]), kind="stable")[:room]]
    while True:
        beta, covariance = cox(x[:, columns], events, _RIDGE)
        wald = beta**2 / np.diag(covariance)
        if len(columns) == 1 or (len(columns) <= MAX_COX_FEATURES and wald.min() >= _AIC_WALD):
            return np.bincount(columns, beta, x.shape[1])
        columns = np.delete(columns, wald.argmin())
