"""The biology that harmonization must keep: a class or a survival time for each row."""

import re
from dataclasses import dataclass
from typing import ClassVar, TypedDict

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics.cluster import contingency_matrix

from radharm.correction.labels import label_keys, listed, unify_labels
from radharm.correction.rows import Rows
from radharm.errors import InputError
from radharm.evaluation import learners, survival
from radharm.evaluation.survival import Events
from radharm.options.evaluate import Evaluate, Survival

CONFOUNDED_FROM = 0.5
MAX_CLASSES = 20
_SEEN = ("1", "true", "yes", "dead", "deceased")
_CENSORED = ("0", "false", "no", "alive", "living", "censored")


class Confounding(TypedDict):
    """How far the batch tells the outcome: `strength` runs from 0 (balanced) to 1 (they coincide)."""

    measure: str
    strength: float
    p: float
    confounded: bool


def _confounding(measure: str, strength: float, p: float) -> Confounding:
    confounded = bool(strength >= CONFOUNDED_FROM and p < 0.05)
    return Confounding(measure=measure, strength=strength, p=p, confounded=confounded)


def auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Over all classes, the share of member and non-member pairs that the class's score orders rightly."""
    weights = np.ones(len(labels)) if weights is None else weights
    right = pairs = 0.0
    for label, score in enumerate(scores.T):
        place = np.unique(score, return_inverse=True)[1]
        members, others = (np.bincount(place, weights * side) for side in (labels == label, labels != label))
        right += members @ (others.cumsum() - others / 2)
        pairs += members.sum() * others.sum()
    return _share(right, pairs)


def _share(right: float, pairs: float) -> float:
    return float(right / pairs) if pairs else np.nan


@dataclass(frozen=True)
class Classes:
    """`labels` holds each row's position in `levels`, or -1."""

    metric: ClassVar[str] = "AUC"
    models: ClassVar = learners.CLASSIFIERS

    columns: tuple[str, ...]
    levels: list[str]
    labels: np.ndarray

    def score(self, rows: np.ndarray, prediction: np.ndarray) -> float:
        return auc(self.labels[rows], prediction)

    def neutral_score(self, rows: np.ndarray, prediction: np.ndarray, batch: np.ndarray) -> float:
        """The AUC with rows weighted so that each batch has the same mix of classes, and so tells nothing."""
        counts = np.zeros((batch.max() + 1, len(self.levels)))
        np.add.at(counts, (batch, self.labels[rows]), 1)
        mixed = (counts > 0).sum(axis=1) > 1
        weights = np.outer(counts.sum(axis=1) * mixed, counts.sum(axis=0)) / np.maximum(counts, 1)
        return auc(self.labels[rows], prediction, weights[batch, self.labels[rows]])

    def can_learn(self, rows: np.ndarray) -> bool:
        return (np.bincount(self.labels[rows]) >= 2).sum() >= 2

    def predict(self, model: str, task: learners.Task, rows: np.ndarray) -> np.ndarray:
        return self.models[model][1](task, self.labels[rows], len(self.levels))

    def confounding(self, rows: np.ndarray, batch: np.ndarray) -> Confounding:
        """Cramér's V with Bergsma's correction for small samples, and the chi-square test."""
        counts = contingency_matrix(batch, self.labels[rows])
        if min(counts.shape) < 2 or max(counts.shape) == len(rows):
            return _confounding("Cramér's V", np.nan, np.nan)
        test = stats.chi2_contingency(counts, correction=False)
        free = np.array(counts.shape) - 1
        excess = max(0, test.statistic / len(rows) - test.dof / (len(rows) - 1))
        strength = np.sqrt(excess / (free - free**2 / (len(rows) - 1)).min())
        return _confounding("Cramér's V", min(1.0, strength), test.pvalue)


@dataclass(frozen=True)
class Survivals:
    """`labels` is 1 where the event was seen, 0 where censored, and -1 where the outcome is missing."""

    metric: ClassVar[str] = "C-index"
    models: ClassVar = learners.SURVIVAL_MODELS

    columns: tuple[str, ...]
    events: Events
    labels: np.ndarray

    def score(self, rows: np.ndarray, prediction: np.ndarray) -> float:
        return _share(*survival.concordant_pairs(self.events[rows], prediction))

    def neutral_score(self, rows: np.ndarray, prediction: np.ndarray, batch: np.ndarray) -> float:
        """The C-index over pairs from one batch, which cannot be ordered by recognising the scanner."""
        return _share(*self._pairs_within(rows, prediction, batch))

    def _pairs_within(self, rows: np.ndarray, risk: np.ndarray, batch: np.ndarray) -> np.ndarray:
        members = (batch == code for code in np.unique(batch))
        return np.sum(
            [survival.concordant_pairs(self.events[rows[own]], risk[own]) for own in members], axis=0
        )

    def can_learn(self, rows: np.ndarray) -> bool:
        return self.events.seen[rows].sum() >= 3

    def predict(self, model: str, task: learners.Task, rows: np.ndarray) -> np.ndarray:
        return self.models[model][1](task, self.events[rows])

    def confounding(self, rows: np.ndarray, batch: np.ndarray) -> Confounding:
        """Somers' D of the batches' event rates over pairs from different batches, and the log-rank test."""
        events = self.events[rows]
        rate = (np.bincount(batch, events.seen) / np.maximum(np.bincount(batch, events.time), 1e-300))[batch]
        across = survival.concordant_pairs(events, rate) - self._pairs_within(rows, rate, batch)
        strength = abs(2 * _share(*across) - 1)
        return _confounding("Somers' D", strength, survival.log_rank_p(events, batch))

    @property
    def horizons(self) -> np.ndarray:
        """The times at which the time-dependent AUC is taken."""
        return np.quantile(self.events.time[self.labels == 1], np.linspace(0.2, 0.8, 7))


Outcome = Classes | Survivals


def coded(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each label's position among the distinct ones, or -1 if it is empty; and those, in natural order."""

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
    labels, levels = coded(unify_labels(rows.cells(settings.target)))
    if not 2 <= len(levels) <= MAX_CLASSES:
        raise InputError(
            f"evaluate.target must have 2 to {MAX_CLASSES} classes, and {settings.target!r} has "
            f"{len(levels)}: {listed(levels)}. For a time to an event, use evaluate.survival."
        )
    return Classes((settings.target,), levels, labels)


def _read_survival(rows: Rows, columns: Survival) -> Survivals:
    time, event = rows.numbers(columns.time), label_keys(rows.cells(columns.event))
    texts = rows.labels(columns.time)
    if wrong := sorted(set(texts[~(time >= 0)]) - {""}):
        raise InputError(
            f"The survival time {columns.time!r} holds {listed(wrong, 3)}: not numbers of 0 or more."
        )
    if wrong := sorted(set(event) - {"", *_SEEN, *_CENSORED}):
        raise InputError(
            f"The event column {columns.event!r} holds {listed(wrong, 3)}. "
            "Write 1 where the event was seen and 0 where the time is censored."
        )
    labels = np.where((event == "") | np.isnan(time), -1, np.isin(event, _SEEN))
    if not (labels == 1).any():
        raise InputError(f"No row has both an event in {columns.event!r} and a time in {columns.time!r}.")
    return Survivals((columns.time, columns.event), Events(time, labels == 1), labels)
