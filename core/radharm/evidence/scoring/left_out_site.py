"""A site that is left out: the rows that it is adopted from, and its metrics on the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from radharm.errors import InputError, listed
from radharm.evidence.cohort.outcome import auc
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.covariates import Adjustment
from radharm.evidence.patients.harms import movement
from radharm.evidence.scoring import calibration
from radharm.evidence.scoring.calibration import Prediction
from radharm.evidence.scoring.split import Copies, order_kept
from radharm.evidence.statistics.association import group_means
from radharm.evidence.statistics.learners import SplitData, forest, standardize
from radharm.evidence.statistics.splits import folds

# A site is adopted from at least five subjects, and scored on as many.
MIN_SITE_SUBJECTS = 10
_MIN_SITES = 3


@dataclass(frozen=True)
class Site:
    """A batch to leave out. Each array is a mask over the cohort's rows.

    Attributes:
        name: The batch's name.
        code: Its position among the cohort's batches.
        rows: Its real rows.
        train: The rows of the other batches that correctors and outcome models are fitted on.
        unseen: Those of its rows whose subject has no training row. Only these are scored.
    """

    name: str
    code: int
    rows: np.ndarray
    train: np.ndarray
    unseen: np.ndarray

    def draw(self, cohort: Cohort, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw the subjects to adopt from. Return the mask of their rows, and that of the rows to score."""
        settings = cohort.config.evaluate
        rng = np.random.default_rng([settings.seed, self.code, number])
        # Subjects who are also in the training rows cannot be scored, so they are used first.
        seen = rng.permutation(np.unique(cohort.subjects[self.rows & ~self.unseen]))
        unseen = rng.permutation(np.unique(cohort.subjects[self.unseen]))
        size = min(settings.adopt_from, (len(seen) + len(unseen)) // 2)
        adopted = self.rows & np.isin(cohort.subjects, np.r_[seen, unseen][:size])
        return adopted, self.unseen & ~adopted


def choose_sites(cohort: Cohort) -> list[Site]:
    """List the batches that have enough subjects to be left out. The others only ever train.

    Raises:
        InputError: There are under three batches, or none is large enough.
    """
    batch = cohort.batch
    if len(batch.levels) < _MIN_SITES:
        raise InputError(
            f"`split: batch` needs {_MIN_SITES} batches, so that two are left to fit on, and {batch.name} "
            f"has {len(batch.levels)}: {listed(batch.levels)}. Leave `split` out to split the subjects."
        )
    sites = []
    for code in range(len(batch.levels)):
        rows = cohort.real & (batch.labels == code)
        if len(np.unique(cohort.subjects[rows])) >= MIN_SITE_SUBJECTS:
            sites.append(_leave_out(cohort, code, rows))
    if not sites:
        raise InputError(
            f"`split: batch` needs a batch of {MIN_SITE_SUBJECTS} subjects, and {batch.name} has none. "
            "Leave `split` out to split the subjects instead."
        )
    return sites


def _leave_out(cohort: Cohort, code: int, rows: np.ndarray) -> Site:
    """Keep each subject on one side. Of those who were also scanned elsewhere, half are trained on."""
    labels, subjects = cohort.batch.labels, cohort.subjects
    elsewhere = (labels >= 0) & (labels != code)
    travelling = np.intersect1d(subjects[rows], subjects[elsewhere & cohort.real])
    rng = np.random.default_rng([cohort.config.evaluate.seed, code])
    staying = rng.permutation(travelling)[: len(travelling) // 2]
    of_site = np.isin(subjects, subjects[labels == code])
    stays = np.isin(subjects, staying)
    noisy_copies = cohort.simulated & (labels < 0) & ~of_site
    train = (elsewhere & (stays | ~of_site)) | noisy_copies
    return Site(cohort.batch.levels[code], code, rows, train, unseen=rows & ~stays)


SAMPLES = 40
_FOLDS = 3
# The forest that looks for a site sees at least this many of the other sites' rows.
_OTHER_ROWS = 100
_FEWEST_ROWS = 3


@dataclass(frozen=True)
class SiteRows:
    """Some rows' positions in the cohort, and their features after a chain."""

    positions: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class _Draw:
    """What is known of each scored row after one adoption, so that any sample of them is quick to score.

    Attributes:
        positions: The rows' positions in the cohort.
        deviations: Their features' distances from the other sites' means, in SDs within those sites.
        sampling_variance: The variance that drawing these subjects gives to each feature's mean distance.
        site_scores: The forest's held-out score for "is from this site", for these rows.
        other_scores: The same for rows of the other sites.
        other_positions: Those rows' positions in the cohort.
        weights: The weight in the site's AUC of every row of the cohort.
        predictions: Each outcome model's predictions for these rows, by the model's name.
    """

    positions: np.ndarray
    deviations: np.ndarray
    sampling_variance: np.ndarray
    site_scores: np.ndarray
    other_scores: np.ndarray
    other_positions: np.ndarray
    weights: np.ndarray
    predictions: dict[str, Prediction]

    def metrics(self, cohort: Cohort, rows: np.ndarray, other_rows: np.ndarray) -> dict[str, float]:
        """Score the rows at these indices of `positions`, against those indices of `other_scores`."""
        # A mean of few subjects is off by chance. Subtract the square that this adds.
        squares = self.deviations[rows].mean(axis=0) ** 2 - self.sampling_variance
        square = max(0.0, squares.sum() / max(len(squares), 1))
        scores = np.r_[self.other_scores[other_rows], self.site_scores[rows]]
        is_site = np.arange(len(scores)) >= len(other_rows)
        weights = self.weights[np.r_[self.other_positions[other_rows], self.positions[rows]]]
        metrics = {
            "scanner_auc": auc(is_site, np.column_stack([-scores, scores]), weights),
            "site_shift": np.sqrt(square),
            # Two groups of equal size that lie d SDs apart differ in this share of their variance.
            "variance_share": square / (square + 4),
        }
        if cohort.outcome is None or not self.predictions:
            return metrics
        known = rows[cohort.outcome.labels[self.positions[rows]] >= 0]
        by_model, errors, positions = {}, [], self.positions[known]
        for model, prediction in self.predictions.items():
            by_model[f"outcome:{model}"] = cohort.outcome.score(positions, prediction.scores[known])
            errors.append(calibration.errors(cohort.outcome, positions, prediction.forecast[known]))
        for name in calibration.METRICS:
            metrics[name] = float(np.mean([error[name] for error in errors]))
        mean = float(np.mean(list(by_model.values())))
        return metrics | by_model | {"outcome": mean, "outcome_neutral": mean}


def measure_site(
    cohort: Cohort,
    adjustment: Adjustment,
    site: Site,
    models: Sequence[str],
    others: SiteRows,
    copies: Copies,
    scored: Sequence[SiteRows],
) -> tuple[dict[str, float], pd.DataFrame]:
    """Give one chain's metrics at a site, and their values in each bootstrap sample.

    `others` are the training rows, `copies` their augmented rows, and `scored` the site's rows after each
    adoption. Every chain gets the same folds and samples.
    """
    scored = [rows for rows in scored if len(rows.positions) >= _FEWEST_ROWS]
    has_batch = cohort.batch.labels[others.positions] >= 0
    if not scored or has_batch.sum() < _FEWEST_ROWS:
        return {}, pd.DataFrame()
    rng = np.random.default_rng([cohort.config.evaluate.seed, site.code, len(scored)])
    predictions = _predict_outcome(cohort, models, others, copies, scored)
    others = SiteRows(others.positions[has_batch], others.values[has_batch])
    both = np.r_[others.positions, scored[0].positions]
    moved = movement(
        cohort.values[both], np.vstack([others.values, scored[0].values]), cohort.batch.labels[both]
    )
    others_at_one_size, *at_one_size = _without_covariates(cohort, adjustment, others, scored, with_size=True)
    deviations = _deviations(cohort, others_at_one_size, at_one_size)
    others, *adjusted = _without_covariates(cohort, adjustment, others, scored, with_size=False)
    weights = adjustment.batch_weights[:, site.code]
    draws, exact = [], []
    for rows, adjusted_rows, deviation, prediction in zip(
        scored, adjusted, deviations, predictions, strict=True
    ):
        variance = _variance_of_mean(deviation, cohort.subjects[rows.positions])
        found = _find_site(cohort, others, adjusted_rows, rng)
        draw = _Draw(rows.positions, deviation, variance, *found, weights, prediction)
        metrics = draw.metrics(cohort, np.arange(len(rows.positions)), np.arange(len(draw.other_scores)))
        one_batch = np.zeros(len(rows.positions))
        metrics["order_kept"] = order_kept(cohort.values[rows.positions], rows.values, one_batch)
        metrics["moved_sd"] = moved["typical_sd"]
        draws.append(draw)
        exact.append(metrics)
    means = pd.DataFrame(exact).mean()

    samples = []
    for number in rng.permutation(SAMPLES):
        draw = draws[number % len(draws)]
        drawn = _resample(cohort.subjects[draw.positions], rng)
        other_rows = rng.integers(len(draw.other_scores), size=len(draw.other_scores))
        samples.append(draw.metrics(cohort, drawn, other_rows))
    # The samples give only the spread. Their centre is the score of the rows as they are.
    spread = pd.DataFrame(samples, columns=means.index, dtype=float)
    return means.to_dict(), (spread - spread.mean()).fillna(0) + means


def _without_covariates(
    cohort: Cohort, adjustment: Adjustment, others: SiteRows, scored: Sequence[SiteRows], with_size: bool
) -> list[SiteRows]:
    """Subtract the covariates' effect from the other sites' rows, and from those of each draw."""
    if not adjustment.names:
        return [others, *scored]
    # The site's own rows take part, since its patients may be older than any of the others.
    values = np.full_like(cohort.values, np.nan)
    for rows in (others, scored[0]):
        values[rows.positions] = rows.values
    effect = adjustment.effect(values, cohort.all_rows, with_size)
    return [SiteRows(rows.positions, rows.values - effect[rows.positions]) for rows in (others, *scored)]


def _variance_of_mean(values: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Estimate the variance of each column's mean, where a subject's rows may be alike."""
    totals = pd.DataFrame(values - values.mean(axis=0)).groupby(subjects).sum().to_numpy()
    return (totals**2).sum(axis=0) / len(values) ** 2 * len(totals) / max(len(totals) - 1, 1)


def _resample(subjects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw as many subjects as there are, with replacement, and return the indices of their rows."""
    distinct, codes = np.unique(subjects, return_inverse=True)
    times_drawn = np.bincount(rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
    return np.repeat(np.arange(len(subjects)), times_drawn[codes])


def _deviations(cohort: Cohort, others: SiteRows, scored: Sequence[SiteRows]) -> list[np.ndarray]:
    """Express each draw's features in SDs within the other sites, from those sites' mean."""
    train, *tests = standardize(others.values, *(rows.values for rows in scored))
    site_means = group_means(train, cohort.batch.labels[others.positions])
    within_sd = (train - site_means).std(axis=0)
    varies = within_sd > 1e-3
    return [(test - train.mean(axis=0))[:, varies] / within_sd[varies] for test in tests]


def _find_site(
    cohort: Cohort, others: SiteRows, scored: SiteRows, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cross-validate a forest that tells the site's rows from a sample of others.

    Returns:
        The scores of the site's rows, those of the sample, and the sample's positions in the cohort.
    """
    sample = rng.permutation(len(others.positions))[: max(len(scored.positions), _OTHER_ROWS)]
    (values,) = standardize(np.vstack([scored.values, others.values[sample]]))
    subjects = cohort.subjects[np.r_[scored.positions, others.positions[sample]]]
    is_site = np.arange(len(values)) < len(scored.positions)
    seed, scores = int(rng.integers(2**31)), np.zeros(len(values))
    for test in folds(subjects, is_site, _FOLDS, seed):
        split = SplitData(values[~test], values[test], subjects[~test], seed)
        # Without its share of the training rows, a fold that holds more of the site would score it lower.
        scores[test] = forest(split, is_site[~test].astype(int), 2)[:, 1] - is_site[~test].mean()
    return scores[is_site], scores[~is_site], others.positions[sample]


def _predict_outcome(
    cohort: Cohort, models: Sequence[str], others: SiteRows, copies: Copies, scored: Sequence[SiteRows]
) -> list[dict[str, Prediction]]:
    """Train each outcome model once on the other sites, and predict the rows of every draw."""
    predictions: list[dict[str, Prediction]] = [{} for _ in scored]
    outcome = cohort.outcome
    if outcome is None:
        return predictions
    usable_copies = np.isin(copies.sources, others.positions)
    rows = np.r_[others.positions, copies.sources[usable_copies]]
    known = outcome.labels[rows] >= 0
    if not (known.any() and outcome.can_learn(rows[known])):
        return predictions
    train = np.vstack([others.values, copies.values[usable_copies]])[known]
    test = np.vstack([draw.values for draw in scored])
    split = SplitData.standardized(train, test, cohort.subjects[rows[known]], cohort.config.evaluate.seed)
    ends = np.cumsum([len(draw.positions) for draw in scored])
    for model in models:
        prediction = calibration.predict(outcome, model, split, rows[known])
        for by_model, part in zip(predictions, np.split(np.arange(len(test)), ends[:-1]), strict=True):
            by_model[model] = prediction[part]
    return predictions
