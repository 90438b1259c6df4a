"""Time-to-event statistics, and a Cox model with correlation pruning and backward selection.

scikit-survival is under the GPL and statsmodels' Cox model is too slow for the thousands of fits that
backward selection over repeated splits takes, so the default install computes these here.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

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
    observed: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Events":
        return Events(self.time[rows], self.observed[rows])

    def censored_data(self) -> "scipy.stats.CensoredData":
        return scipy.stats.CensoredData.right_censored(self.time, ~self.observed)


@dataclass(frozen=True)
class SurvivalCurve:
    """The share of a group of `rows` rows that is without the event at each of `times`."""

    times: np.ndarray
    survival: np.ndarray
    rows: int


def kaplan_meier(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The times at which the survival curve is known, from zero, and its values there."""
    curve = scipy.stats.ecdf(events.censored_data()).sf
    return np.r_[0, curve.quantiles], np.r_[1, curve.probabilities]


def log_rank_p(events: Events, groups: np.ndarray) -> float:
    """The p-value of the log-rank test between two or more groups; NaN if there is nothing to compare."""
    member = (groups[:, None] == np.unique(groups)).astype(float)
    if member.shape[1] < 2 or not events.observed.any():
        return np.nan
    order, last = _risk_sets(events.time)
    at_risk = member[order].cumsum(axis=0)
    ends, deaths = np.unique(last[events.observed[order]], return_counts=True)
    share = at_risk[ends] / (ends + 1)[:, None]
    excess = member[events.observed].sum(axis=0) - deaths @ share
    weight = deaths * (ends + 1 - deaths) / np.maximum(ends, 1)
    variance = np.diag(weight @ share) - (share.T * weight) @ share
    degrees = np.linalg.matrix_rank(variance, rtol=1e-10)
    statistic = max(0, excess @ np.linalg.pinv(variance, rtol=1e-10) @ excess)
    return float(scipy.special.chdtrc(degrees, statistic)) if degrees else np.nan


def concordant_pairs(events: Events, risk: np.ndarray) -> tuple[float, int]:
    """Count the pairs that `risk` orders correctly (a tie is half), and the pairs that are comparable."""
    concordant, comparable = 0.0, 0
    cases = np.flatnonzero(events.observed)
    for rows in np.array_split(cases, len(cases) * len(risk) // _PAIRS_AT_ONCE + 1):
        time = events.time[rows, None]
        outlived = (events.time > time) | ((events.time == time) & ~events.observed)
        concordant += ((np.sign(risk[rows, None] - risk) + 1) / 2).sum(where=outlived)
        comparable += int(outlived.sum())
    return float(concordant), comparable


def time_dependent_auc(train: Events, test: Events, risk: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Uno's cumulative/dynamic AUC at each time, weighted by the censoring seen in `train`."""
    p_uncensored = _share_uncensored(train, test.time, "right")
    aucs = np.full(len(times), np.nan)
    for position, time in enumerate(times):
        cases = test.observed & (test.time <= time) & (p_uncensored > 0)
        controls = np.sort(risk[test.time > time])
        if cases.any() and len(controls):
            below = sum(np.searchsorted(controls, risk[cases], side) for side in ("left", "right"))
            aucs[position] = np.average(below / (2 * len(controls)), weights=1 / p_uncensored[cases])
    return aucs


def _share_uncensored(events: Events, times: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
    """The Kaplan-Meier chance of still being followed at each of `times`, or just before it with `left`."""
    own_times, time_index = np.unique(events.time, return_inverse=True)
    censored = np.bincount(time_index, ~events.observed)
    at_risk = np.bincount(time_index)[::-1].cumsum()[::-1] - np.bincount(time_index, events.observed)
    curve = np.r_[1, np.cumprod(1 - censored / np.maximum(at_risk, 1))]
    return curve[np.searchsorted(own_times, times, side=side)]


def status_at(time: float, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Tell who had the event by `time`, with weights that make up for those censored; NaN if none can."""
    had_event, followed = events.observed & (events.time <= time), events.time > time
    (share_followed,) = _share_uncensored(events, np.array([time]), "right")
    if not share_followed:
        return had_event, np.full(len(had_event), np.nan)
    until_event = _share_uncensored(events, np.minimum(events.time, time), "left")
    return had_event, had_event / until_event + followed / share_followed


def risk_by(time: float, train: Events, fitted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Turn log hazard ratios into risks by `time`. Breslow's baseline comes from the `fitted` ones."""
    order, last = _risk_sets(train.time)
    at_risk = np.exp(np.maximum(fitted[order] - fitted.max(), -500)).cumsum()[last]
    baseline = (1 / at_risk)[(train.observed & (train.time <= time))[order]].sum()
    return -np.expm1(-baseline * np.exp(np.minimum(scores - fitted.max(), 100)))


def _risk_sets(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the rows by falling time. Return that order, and for each row where its risk set ends in it."""
    order = np.argsort(-time, kind="stable")
    return order, np.searchsorted(-time[order], -time[order], side="right") - 1


def cox(x: np.ndarray, events: Events, ridge: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Fit a Cox model by Newton's method, with Breslow's ties. Return coefficients and covariance."""
    order, last = _risk_sets(events.time)
    x, observed = x[order], events.observed[order]
    ends = last[observed]
    beta, step, best = np.zeros(x.shape[1]), np.zeros(x.shape[1]), -np.inf
    for _ in range(100):
        linear = x @ (beta + step)
        linear = np.maximum(linear - linear.max(), -500)
        hazard = np.exp(linear)
        total = hazard.cumsum()[ends]
        likelihood = (linear[observed] - np.log(total)).sum() - ridge * ((beta + step) ** 2).sum() / 2
        if likelihood < best - 1e-9:
            step /= 2
            continue
        beta, best = beta + step, likelihood
        expected = hazard * np.bincount(ends, 1 / total, len(x))[::-1].cumsum()[::-1]
        means = (hazard[:, None] * x).cumsum(axis=0)[ends] / total[:, None]
        covariance = np.linalg.inv((x.T * expected) @ x - means.T @ means + ridge * np.eye(len(beta)))
        step = covariance @ (x.T @ (observed - expected) - ridge * beta)
        if np.abs(step).max() < 1e-6:
            break
    return beta + step, covariance


def prune_correlated(x: np.ndarray) -> np.ndarray:
    """Select columns so that no two have a Spearman's r over 0.9.

    Of two such columns, the one that correlates more with all the others is dropped.
    """
    correlation = np.abs(np.atleast_2d(np.corrcoef(scipy.stats.rankdata(x, axis=0), rowvar=False)))
    kept = np.zeros(x.shape[1], bool)
    for column in np.argsort(correlation.mean(axis=0), kind="stable"):
        kept[column] = not (correlation[column, kept] > MAX_CORRELATION).any()
    return np.flatnonzero(kept)


def martingale_residuals(events: Events) -> np.ndarray:
    """Compute each row's observed minus expected events, by the Nelson-Aalen hazard."""
    order, last = _risk_sets(events.time)
    observed = events.observed[order]
    expected = np.bincount(last[observed], 1 / (last[observed] + 1), len(observed))[::-1].cumsum()[::-1]
    return (observed - expected)[np.argsort(order)]


def select_cox(x: np.ndarray, events: Events) -> np.ndarray:
    """Fit a Cox model by backward selection. Return each column's coefficient; at most five are not zero.

    Correlated columns are pruned. Those most related to the martingale residuals then enter, one for every
    three events. The weakest is removed, again and again, until each Wald statistic is large enough to lower
    the AIC.
    """
    residual = martingale_residuals(events)
    columns = prune_correlated(x)
    max_candidates = int(np.clip(events.observed.sum() // _EVENTS_PER_CANDIDATE, 1, _MAX_CANDIDATES))
    columns = columns[np.argsort(-np.abs(residual @ x[:, columns]), kind="stable")[:max_candidates]]
    while True:
        beta, covariance = cox(x[:, columns], events, _RIDGE)
        wald = beta**2 / np.diag(covariance)
        if len(columns) == 1 or (len(columns) <= MAX_COX_FEATURES and wald.min() >= _AIC_WALD):
            return np.bincount(columns, beta, x.shape[1])
        columns = np.delete(columns, wald.argmin())
