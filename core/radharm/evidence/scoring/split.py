"""One 70/30 split: every chain is fitted on the training subjects and scored on the same held-out rows."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

import numpy as np
import scipy

from radharm.config import Config
from radharm.data.columns import SOURCE_ROW
from radharm.evidence.cohort.heldout import Corrected, correct
from radharm.evidence.cohort.outcome import ClassOutcome, SurvivalOutcome, auc
from radharm.evidence.cohort.parameters import Parameter
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.covariates import Adjustment, adjustment_for
from radharm.evidence.patients.harms import movement
from radharm.evidence.scoring.candidates import Candidate
from radharm.evidence.statistics import survival
from radharm.evidence.statistics.association import associate
from radharm.evidence.statistics.learners import SplitData, forest, standardize
from radharm.evidence.statistics.splits import holdout
from radharm.plugin.registry import describe_failure
from radharm.recipe.augment import augment_table, table_augmenters

# A row that one chain cannot correct is left out for all of them. So a chain below this share is not scored.
MIN_COVERAGE = 0.75


@dataclass
class Score:
    """One chain's result in one split.

    Attributes:
        metrics: Single numbers by name. That of an outcome model is named `outcome:<model>`.
        refused: The reason for each held-out row that the chain could not correct.
        transfer: The AUC in each batch of a model that was trained on the largest batch alone.
        time_dependent_auc: The AUC at each of the outcome's horizons.
        high_risk: For each row, 1 in the riskier half of the held-out rows, 0 in the other, or NaN.
    """

    metrics: dict[str, Any]
    refused: dict[int, str]
    transfer: np.ndarray | None = None
    time_dependent_auc: np.ndarray | None = None
    high_risk: np.ndarray | None = None


@dataclass(frozen=True)
class Copies:
    """The corrected features of the rows that table augmenters made, and each one's source row."""

    values: np.ndarray
    sources: np.ndarray


def score_split(
    cohort: Cohort, candidates: Sequence[Candidate], models: Sequence[str], repeat: int
) -> dict[str, Score | str]:
    """Give each candidate's score, or why it has none, in the split that `repeat` seeds."""
    seed = cohort.config.evaluate.seed
    test = holdout(cohort.subjects, cohort.strata, [seed, repeat])
    has_batch = cohort.batch.labels >= 0
    results: dict[str, Score | str] = {}
    fitted: list[tuple[str, Corrected, Copies]] = []
    corrected_by_all = cohort.all_rows
    for candidate in candidates:
        try:
            corrected = correct(cohort, candidate.config, ~test)
            copies = augment_training_rows(cohort, candidate.config, ~test)
        except Exception as error:
            results[candidate.label] = describe_failure(error)
            continue
        coverage = corrected.has_values[has_batch].mean()
        if coverage < MIN_COVERAGE:
            results[candidate.label] = too_few_corrected(coverage, corrected.refused(has_batch).values())
        else:
            fitted.append((candidate.label, corrected, copies))
            corrected_by_all &= corrected.has_values

    train, held_out = corrected_by_all & has_batch & ~test, corrected_by_all & has_batch & test
    outcome_train = corrected_by_all & ~test & (has_batch | cohort.simulated)
    adjustment = adjustment_for(cohort)
    scored: dict[bytes, Score] = {}
    for label, corrected, copies in fitted:
        metrics = {
            "rows": held_out.sum(),
            "coverage": corrected.has_values[has_batch].mean(),
            "reads_outcome": corrected.reads_outcome,
        }
        score = results[label] = Score(metrics, corrected.refused(has_batch & test))
        if not (train.any() and held_out.any()):
            continue
        # A chain that only rescales the features, as zscore does, scores exactly as they did.
        digest = _digest_of_z_scores(np.vstack([corrected.values[corrected_by_all], copies.values]))
        if digest in scored:
            results[label] = replace(
                scored[digest], metrics=scored[digest].metrics | metrics, refused=score.refused
            )
            continue
        scored[digest] = score
        score.metrics |= _scanner_metrics(
            cohort, adjustment, corrected.values, train, held_out, seed + repeat
        )
        _add_outcome_scores(
            cohort, score, models, corrected.values, copies, outcome_train, held_out, seed + repeat
        )
    return results


def too_few_corrected(coverage: float, reasons: Iterable[str]) -> str:
    """Say why a chain below `MIN_COVERAGE` is not scored, given the reason of each refused row."""
    return f"It corrects only {coverage:.0%} of the rows; mostly, {mode(reasons)}."


def _digest_of_z_scores(values: np.ndarray) -> bytes:
    (z_scores,) = standardize(values)
    return hashlib.sha256(np.rint(z_scores * 1e7).astype(np.int32).tobytes()).digest()


def augment_training_rows(cohort: Cohort, config: Config, train: np.ndarray) -> Copies:
    """Run the config's table augmenters on the training rows, and correct the copies."""
    if not table_augmenters(config):
        return Copies(cohort.values[:0], np.zeros(0, int))
    originals = cohort.table.assign(**{SOURCE_ROW: cohort.table.index.astype(str)})[train & cohort.real]
    copies = augment_table(originals, config).iloc[len(originals) :]
    return Copies(correct(cohort, config, train, copies).values, copies[SOURCE_ROW].to_numpy(int))


def _scanner_metrics(
    cohort: Cohort,
    adjustment: Adjustment,
    values: np.ndarray,
    train: np.ndarray,
    held_out: np.ndarray,
    seed: int,
) -> dict[str, float]:
    """Measure how much of the batch is left in the held-out rows, and how much of their order."""
    batch = cohort.batch
    adjusted = adjustment.apply(values, train)
    split = SplitData.standardized(adjusted[train], adjusted[held_out], cohort.subjects[train], seed)
    scores = forest(split, batch.labels[train], len(batch.levels))
    association = associate(
        split.test, adjustment.unexplained(batch.design)[held_out], cohort.subjects[held_out]
    )
    return {
        "scanner_auc": auc(batch.labels[held_out], scores, adjustment.batch_weights[held_out]),
        "variance_share": association.mean_share,
        "order_kept": order_kept(cohort.values[held_out], values[held_out], batch.labels[held_out]),
        "moved_sd": movement(cohort.values[held_out], values[held_out], batch.labels[held_out])["typical_sd"],
    }


def order_kept(raw: np.ndarray, corrected: np.ndarray, batch: np.ndarray) -> float:
    """Average Spearman's r of raw with corrected values within batches. A dropped feature counts as 0."""
    dropped = np.isnan(corrected).all(axis=0)
    before, after = np.hsplit(_centred_ranks(np.hstack([raw, np.where(dropped, 0, corrected)]), batch), 2)
    varies = before.any(axis=0)
    if not varies.any():
        return np.nan
    norms = np.linalg.norm(before, axis=0) * np.linalg.norm(after, axis=0)
    correlations = (before * after).sum(axis=0) / np.where(norms, norms, 1)
    return float(correlations[varies].mean())


def _centred_ranks(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Rank each feature within each batch, on a scale from -0.5 to 0.5. Missing values rank last."""
    centred, filled = np.zeros_like(values), np.nan_to_num(values, nan=np.inf)
    for code in np.unique(batch):
        ranks = scipy.stats.rankdata(filled[batch == code], axis=0)
        size = len(ranks)
        centred[batch == code] = ranks / size - (size + 1) / (2 * size)
    return centred


def _add_outcome_scores(
    cohort: Cohort,
    score: Score,
    models: Sequence[str],
    values: np.ndarray,
    copies: Copies,
    train: np.ndarray,
    held_out: np.ndarray,
    seed: int,
) -> None:
    """Train the outcome models and add their results to `score`. Simulated rows are never tested."""
    outcome = cohort.outcome
    if outcome is None:
        return
    train = train & (outcome.labels >= 0)
    usable_copies = train[copies.sources]
    train_values = np.vstack([values[train], copies.values[usable_copies]])
    train_rows = np.r_[np.flatnonzero(train), copies.sources[usable_copies]]
    test_rows = np.flatnonzero(held_out & cohort.real & (outcome.labels >= 0))
    if not (len(test_rows) and outcome.can_learn(train_rows)):
        return

    split = SplitData.standardized(train_values, values[test_rows], cohort.subjects[train_rows], seed)
    predictions, plain, neutral = [], {}, []
    for model in models:
        prediction = outcome.predict(model, split, train_rows)
        predictions.append(prediction)
        plain[f"outcome:{model}"] = outcome.score(test_rows, prediction)
        neutral.append(outcome.neutral_score(test_rows, prediction, cohort.batch.labels[test_rows]))
    score.metrics |= {**plain, "outcome": np.mean([*plain.values()]), "outcome_neutral": np.mean(neutral)}

    if isinstance(outcome, SurvivalOutcome):
        _add_survival_scores(outcome, score, predictions, train_rows, test_rows)
    if not isinstance(outcome, ClassOutcome):
        return
    in_largest_batch = cohort.batch.labels[train_rows] == cohort.batch.sizes.argmax()
    rows = train_rows[in_largest_batch]
    if outcome.can_learn(rows):
        split = SplitData.standardized(
            train_values[in_largest_batch], values[test_rows], cohort.subjects[rows], seed
        )
        score.transfer = _auc_by_batch(
            outcome, cohort.batch, outcome.predict(models[0], split, rows), test_rows
        )


def _auc_by_batch(
    outcome: ClassOutcome, batch: Parameter, prediction: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    aucs = []
    for code in range(len(batch.levels)):
        in_batch = batch.labels[rows] == code
        aucs.append(outcome.score(rows[in_batch], prediction[in_batch]))
    return np.array(aucs)


def _add_survival_scores(
    outcome: SurvivalOutcome,
    score: Score,
    risks: Sequence[np.ndarray],
    train_rows: np.ndarray,
    test_rows: np.ndarray,
) -> None:
    """Add the time-dependent AUC, the risk groups and their log-rank test, over all the models' risks."""
    train, test = outcome.events[train_rows], outcome.events[test_rows]
    curves = [survival.time_dependent_auc(train, test, risk, outcome.horizons) for risk in risks]
    score.time_dependent_auc = np.mean(curves, axis=0)
    mean_rank = scipy.stats.rankdata(risks, axis=1).mean(axis=0)
    is_high_risk = mean_rank > np.median(mean_rank)
    score.high_risk = np.full(len(outcome.labels), np.nan, np.float16)
    score.high_risk[test_rows] = is_high_risk
    score.metrics["log_rank_p"] = survival.log_rank_p(test, is_high_risk)
