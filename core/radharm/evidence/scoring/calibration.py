"""Whether predictions are right as numbers. A score of their order cannot see that all are too high."""

from dataclasses import dataclass

import numpy as np
import scipy

from radharm.evidence.cohort.outcome import ClassOutcome, ContinuousOutcome, Outcome, SurvivalOutcome
from radharm.evidence.statistics import survival
from radharm.evidence.statistics.learners import SplitData

#: The error of each row's forecast, and that of their mean.
METRICS = ("forecast_error", "error_of_mean")
# A rise of an error by less than this share of the outcome's SD does not count.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Prediction:
    """A model's `scores`, which order the rows, and its `forecast`: their risks, or the number itself."""

    scores: np.ndarray
    forecast: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Prediction":
        return Prediction(self.scores[rows], self.forecast[rows])


def horizon(outcome: SurvivalOutcome) -> float:
    """The time by which the risk of the event is forecast: the median of the events' times."""
    return float(np.median(outcome.events.time[outcome.labels == 1]))


def predict(outcome: Outcome, model: str, split: SplitData, rows: np.ndarray) -> Prediction:
    """Train a model on the cohort's `rows`, whose features are `split.train`, and predict the test rows."""
    if isinstance(outcome, SurvivalOutcome):
        # The baseline hazard needs the training rows' scores too.
        with_training = SplitData(
            split.train, np.vstack([split.train, split.test]), split.subjects, split.seed
        )
        fitted, scores = np.split(outcome.predict(model, with_training, rows), [len(rows)])
        return Prediction(scores, survival.risk_by(horizon(outcome), outcome.events[rows], fitted, scores))
    scores = outcome.predict(model, split, rows)
    if isinstance(outcome, ContinuousOutcome):
        # The models predict a row's rank among the training rows.
        return Prediction(scores, np.quantile(outcome.numbers[rows], scores.clip(0, 1)))
    # The forest gives shares of votes, and the others log odds.
    odds = scores if model == "forest" else scipy.special.expit(scores)
    return Prediction(scores, odds / odds.sum(axis=1, keepdims=True))


def errors(outcome: Outcome, rows: np.ndarray, forecast: np.ndarray) -> dict[str, float]:
    """Give the `METRICS`: the Brier score or a number's mean absolute error, and the error of the mean."""
    if not len(rows):
        return dict.fromkeys(METRICS, np.nan)
    if isinstance(outcome, ContinuousOutcome):
        misses = forecast - outcome.numbers[rows]
        values = np.abs(misses).mean(), abs(misses.mean())
    elif isinstance(outcome, ClassOutcome):
        # Halved, the sums over two classes are the usual figures for one of them.
        misses = forecast - np.eye(len(outcome.levels))[outcome.labels[rows]]
        values = (misses**2).mean(axis=0).sum() / 2, np.abs(misses.mean(axis=0)).sum() / 2
    else:
        had_event, weights = survival.status_at(horizon(outcome), outcome.events[rows])
        values = np.mean(weights * (forecast - had_event) ** 2), abs(np.mean(forecast - weights * had_event))
    return dict(zip(METRICS, map(float, values), strict=True))


def negligible_rise(outcome: Outcome) -> float:
    """The largest rise of an error that does not count. A risk's outcome has an SD of up to 0.5."""
    return _NEGLIGIBLE * (
        float(np.nanstd(outcome.numbers)) if isinstance(outcome, ContinuousOutcome) else 0.5
    )
