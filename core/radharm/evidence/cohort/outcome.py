"""The biology that harmonization must keep: a class, a number or a survival time for each row.

Every `radharm fit` with an outcome tests for confounding. So those tests do without `scipy.stats`, whose
import takes longer than the fit.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, TypedDict

import numpy as np
import pandas as pd
import scipy

from radharm.data.labels import label_keys, unify_labels
from radharm.errors import InputError, listed
from radharm.evidence.statistics import learners, survival
from radharm.evidence.statistics.survival import Events
from radharm.options.evaluate import Evaluate, Survival
from radharm.plugin.fitting.rows import Rows

CONFOUNDED_FROM = 0.5
MAX_CLASSES = 20
_FEWEST_VALUES = 10
_OBSERVED = ("1", "true", "yes", "dead", "deceased")
_CENSORED = ("0", "false", "no", "alive", "living", "censored")


class Confounding(TypedDict):
    """How well the batch predicts the outcome. `strength` runs from 0 (balanced) to 1 (they coincide)."""

    measure: str
    strength: float
    p: float
    confounded: bool


def _confounding(measure: str, strength: float, p: float) -> Confounding:
    confounded = bool(strength >= CONFOUNDED_FROM and p < 0.05)
    return Confounding(measure=measure, strength=strength, p=p, confounded=confounded)


def auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Compute the one-against-the-rest AUC, pooled over the classes.

    It is the share of all pairs of a class's member and a non-member in which the member has the higher score
    for that class. A tie counts half. With only one class, the result is NaN.

    Args:
        labels: Each row's class.
        scores: A row for each label and a column for each class.
        weights: Each row's weight, or a column of weights for each class; equal by default.
    """
    if weights is None:
        weights = np.ones(len(labels))
    concordant = pairs = 0.0
    for label, score in enumerate(scores.T):
        rank = np.unique(score, return_inverse=True)[1]
        weight = weights if weights.ndim == 1 else weights[:, label]
        members = np.bincount(rank, weight * (labels == label))
        others = np.bincount(rank, weight * (labels != label))
        concordant += members @ (others.cumsum() - others / 2)
        pairs += members.sum() * others.sum()
    return _share(concordant, pairs)


def _share(concordant: float, pairs: float) -> float:
    return float(concordant / pairs) if pairs else np.nan


def _pairs_within(events: Events, risk: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Count the concordant and the comparable pairs whose rows share a batch."""
    counts = np.zeros(2)
    for code in np.unique(batch):
        counts += survival.concordant_pairs(events[batch == code], risk[batch == code])
    return counts


@dataclass(frozen=True)
class ClassOutcome:
    """An outcome in classes. `labels` holds each row's position in `levels`, or -1 if it is missing."""

    metric: ClassVar[str] = "AUC"
    models: ClassVar = learners.CLASSIFIERS

    columns: tuple[str, ...]
    levels: list[str]
    labels: np.ndarray

    def score(self, rows: np.ndarray, prediction: np.ndarray) -> float:
        return auc(self.labels[rows], prediction)

    def neutral_score(self, rows: np.ndarray, prediction: np.ndarray, batch: np.ndarray) -> float:
        """Compute the AUC with rows weighted so that every batch has the same mix of classes."""
        counts = np.zeros((batch.max() + 1, len(self.levels)))
        np.add.at(counts, (batch, self.labels[rows]), 1)
        has_several_classes = (counts > 0).sum(axis=1) > 1
        weights = np.outer(counts.sum(axis=1) * has_several_classes, counts.sum(axis=0)) / np.maximum(
            counts, 1
        )
        return auc(self.labels[rows], prediction, weights[batch, self.labels[rows]])

    def can_learn(self, rows: np.ndarray) -> bool:
        return (np.bincount(self.labels[rows]) >= 2).sum() >= 2

    def predict(self, model: str, split: learners.SplitData, rows: np.ndarray) -> np.ndarray:
        return self.models[model][1](split, self.labels[rows], len(self.levels))

    def confounding(self, rows: np.ndarray, batch: np.ndarray) -> Confounding:
        """Cramér's V with Bergsma's correction for small samples, and the chi-square test."""
        counts = pd.crosstab(batch, self.labels[rows]).to_numpy()
        if min(counts.shape) < 2 or max(counts.shape) == len(rows):
            return _confounding("Cramér's V", np.nan, np.nan)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(rows)
        chi_square = ((counts - expected) ** 2 / expected).sum()
        degrees = np.array(counts.shape) - 1
        excess = max(0, chi_square / len(rows) - degrees.prod() / (len(rows) - 1))
        strength = np.sqrt(excess / (degrees - degrees**2 / (len(rows) - 1)).min())
        return _confounding(
            "Cramér's V", min(1.0, strength), scipy.special.chdtrc(degrees.prod(), chi_square)
        )


@dataclass(frozen=True)
class SurvivalOutcome:
    """`labels` is 1 where the event was seen, 0 where censored, and -1 where the outcome is missing."""

    metric: ClassVar[str] = "C-index"
    models: ClassVar = learners.SURVIVAL_MODELS

    columns: tuple[str, ...]
    events: Events
    labels: np.ndarray

    def score(self, rows: np.ndarray, prediction: np.ndarray) -> float:
        return _share(*survival.concordant_pairs(self.events[rows], prediction))

    def neutral_score(self, rows: np.ndarray, prediction: np.ndarray, batch: np.ndarray) -> float:
        """Compute the C-index over pairs from the same batch, where recognising the scanner cannot help."""
        return _share(*_pairs_within(self.events[rows], prediction, batch))

    def can_learn(self, rows: np.ndarray) -> bool:
        return self.events.observed[rows].sum() >= 3

    def predict(self, model: str, split: learners.SplitData, rows: np.ndarray) -> np.ndarray:
        return self.models[model][1](split, self.events[rows])

    def confounding(self, rows: np.ndarray, batch: np.ndarray) -> Confounding:
        """Somers' D of the batches' event rates over pairs from different batches, and the log-rank test."""
        events = self.events[rows]
        rates = np.bincount(batch, events.observed) / np.maximum(np.bincount(batch, events.time), 1e-300)
        risk = rates[batch]
        across = survival.concordant_pairs(events, risk) - _pairs_within(events, risk, batch)
        strength = abs(2 * _share(*across) - 1)
        return _confounding("Somers' D", strength, survival.log_rank_p(events, batch))

    @property
    def horizons(self) -> np.ndarray:
        """The times at which the time-dependent AUC is taken."""
        return np.quantile(self.events.time[self.labels == 1], np.linspace(0.2, 0.8, 7))


@dataclass(frozen=True)
class ContinuousOutcome:
    """A number, such as age. `labels` holds each row's third in `levels`, or -1 if it is missing."""

    metric: ClassVar[str] = "C-index"
    models: ClassVar = learners.REGRESSORS

    columns: tuple[str, ...]
    numbers: np.ndarray
    levels: list[str]
    labels: np.ndarray

    def score(self, rows: np.ndarray, prediction: np.ndarray) -> float:
        """Compute the share of pairs of rows with different outcomes that the prediction puts in order."""
        return _share(*survival.concordant_pairs(self._as_events(rows), prediction))

    def neutral_score(self, rows: np.ndarray, prediction: np.ndarray, batch: np.ndarray) -> float:
        """Compute the C-index over pairs from the same batch, where recognising the scanner cannot help."""
        return _share(*_pairs_within(self._as_events(rows), prediction, batch))

    def _as_events(self, rows: np.ndarray) -> Events:
        """A high outcome counts as an early event."""
        return Events(-self.numbers[rows], np.ones(len(rows), bool))

    def can_learn(self, rows: np.ndarray) -> bool:
        return len(np.unique(self.numbers[rows])) >= 3

    def predict(self, model: str, split: learners.SplitData, rows: np.ndarray) -> np.ndarray:
        """Train on the outcome's ranks, so that its unit and its outliers do not matter."""
        return self.models[model][1](split, scipy.stats.rankdata(self.numbers[rows]) / len(rows))

    def confounding(self, rows: np.ndarray, batch: np.ndarray) -> Confounding:
        """The correlation ratio of the ranks, less what chance gives, and the Kruskal-Wallis test."""
        measure = "correlation ratio"
        groups = len(np.unique(batch))
        if not 2 <= groups < len(rows) or np.ptp(self.numbers[rows]) == 0:
            return _confounding(measure, np.nan, np.nan)
        ranks = pd.Series(self.numbers[rows]).rank()
        statistic = (len(rows) - 1) * ranks.groupby(batch).transform("mean").var() / ranks.var()
        explained = (statistic - groups + 1) / (len(rows) - groups)
        p = scipy.special.chdtrc(groups - 1, statistic)
        return _confounding(measure, np.sqrt(np.clip(explained, 0, 1)), p)


Outcome = ClassOutcome | ContinuousOutcome | SurvivalOutcome


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each label's code, -1 for an empty one, and the distinct labels in natural order."""

    def natural(label: str) -> tuple[list[float], bool, str]:
        return [float(number) for number in re.findall(r"\d+\.?\d*", label)], "over" in label, label

    levels = sorted(set(labels) - {""}, key=natural)
    return pd.Index(levels, dtype=object).get_indexer(labels), levels


def read_outcome(rows: Rows, settings: Evaluate) -> Outcome | None:
    """The outcome that the config names, if it names one."""
    if settings.survival is not None:
        return _read_survival(rows, settings.survival)
    if settings.target is None:
        return None
    labels, levels = encode_labels(unify_labels(rows.cells(settings.target)))
    numbers = rows.numbers(settings.target)
    is_number = np.isfinite(numbers)
    words = sorted({levels[label] for label in labels[~is_number & (labels >= 0)]})
    # In a small table a measurement has few values, but hardly any of them twice.
    rarely_recur = len(levels) >= _FEWEST_VALUES and len(levels) > (labels >= 0).sum() / 2
    if not words and (len(levels) > MAX_CLASSES or rarely_recur):
        return _continuous(settings.target, np.where(is_number, numbers, np.nan))
    if len(levels) > MAX_CLASSES and len(words) < len(levels) / 2:
        raise InputError(
            f"The target {settings.target!r} holds numbers and also {listed(words, 3)}. "
            "Correct these cells, or list them under `missing`."
        )
    if not 2 <= len(levels) <= MAX_CLASSES:
        raise InputError(
            f"evaluate.target must be a number or have 2 to {MAX_CLASSES} classes, and "
            f"{settings.target!r} has {len(levels)}: {listed(levels)}."
        )
    return ClassOutcome((settings.target,), levels, labels)


def _continuous(name: str, numbers: np.ndarray) -> ContinuousOutcome:
    """Cut the numbers into thirds as well, for stratifying the splits and for showing each batch's mix."""
    edges = np.unique(np.nanquantile(numbers, [1 / 3, 2 / 3], method="lower"))
    levels = [f"up to {edges[0]:g}", *(f"over {low:g} to {high:g}" for low, high in pairwise(edges))]
    levels.append(f"over {edges[-1]:g}")
    labels = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))
    return ContinuousOutcome((name,), numbers, levels, labels)


def _read_survival(rows: Rows, columns: Survival) -> SurvivalOutcome:
    time, event = rows.numbers(columns.time), label_keys(rows.cells(columns.event))
    texts = rows.labels(columns.time)
    invalid = sorted(set(texts[~(time >= 0)]) - {""})
    if invalid:
        raise InputError(
            f"The survival time {columns.time!r} holds {listed(invalid, 3)}: not numbers of 0 or more."
        )
    invalid = sorted(set(event) - {"", *_OBSERVED, *_CENSORED})
    if invalid:
        raise InputError(
            f"The event column {columns.event!r} holds {listed(invalid, 3)}. "
            "Write 1 where the event was seen and 0 where the time is censored."
        )
    labels = np.where((event == "") | np.isnan(time), -1, np.isin(event, _OBSERVED))
    if not (labels == 1).any():
        raise InputError(f"No row has both an event in {columns.event!r} and a time in {columns.time!r}.")
    return SurvivalOutcome((columns.time, columns.event), Events(time, labels == 1), labels)
