"""External validation: fit every chain without a site, adopt the site from a few rows, and score the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from radharm.errors import InputError, NothingToAdoptError
from radharm.evidence.cohort.heldout import Corrected, reads_outcome
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.covariates import adjustment_for
from radharm.evidence.scoring.candidates import Candidate
from radharm.evidence.scoring.left_out_site import SAMPLES, Site, SiteRows, measure_site
from radharm.evidence.scoring.method import Method, WholeFit
from radharm.evidence.scoring.split import MIN_COVERAGE, Score, augment_training_rows, too_few_corrected
from radharm.model import Model
from radharm.plugin.correctors.adopting_corrector import AdoptingCorrector
from radharm.plugin.registry import describe_failure


@dataclass(frozen=True)
class SiteScore:
    """One chain's result at one site.

    Attributes:
        metrics: Single numbers by name, averaged over the draws of the rows to adopt from.
        samples: A column for each metric, and a row for each bootstrap sample of the scored subjects.
        refused: The reason for each row that the chain could not correct.
    """

    metrics: dict[str, float]
    samples: pd.DataFrame
    refused: dict[int, str]


def score_site(
    cohort: Cohort, candidates: Sequence[Candidate], models: Sequence[str], draws: int, site: Site
) -> dict[str, SiteScore | str]:
    """Give each candidate's score, or why it has none, after `draws` adoptions of the site left out."""
    adopted, scored = zip(*(site.draw(cohort, number) for number in range(draws)), strict=True)
    results: dict[str, SiteScore | str] = {}
    fitted = []
    train, usable = site.train.copy(), [rows.copy() for rows in scored]
    for candidate in candidates:
        try:
            training, new = _fit_and_adopt(cohort, candidate, site, adopted)
            copies = augment_training_rows(cohort, candidate.config, site.train)
        except Exception as error:
            results[candidate.label] = describe_failure(error)
            continue
        refused: dict[int, str] = {}
        shares = []
        for corrected, rows in zip(new, scored, strict=True):
            refused |= corrected.refused(rows)
            shares.append(corrected.has_values[rows].mean())
        coverage = min(float(np.mean(shares)), training.has_values[site.train].mean())
        if coverage < MIN_COVERAGE:
            reasons = [*refused.values(), *training.refused(site.train).values()]
            results[candidate.label] = too_few_corrected(coverage, reasons)
            continue
        fitted.append((candidate.label, training, new, copies, coverage, refused))
        train &= training.has_values
        for corrected, rows in zip(new, usable, strict=True):
            rows &= corrected.has_values

    adjustment = adjustment_for(cohort)
    for label, training, new, copies, coverage, refused in fitted:
        each_draw = [
            SiteRows(np.flatnonzero(rows), corrected.values[rows])
            for corrected, rows in zip(new, usable, strict=True)
        ]
        others = SiteRows(np.flatnonzero(train), training.values[train])
        metrics, samples = measure_site(cohort, adjustment, site, models, others, copies, each_draw)
        metrics |= {
            "rows": float(np.sum(usable) / draws),
            "adopted_from": float(np.sum(adopted) / draws),
            "coverage": coverage,
        }
        results[label] = SiteScore(metrics, samples, refused)
    return results


def _fit_and_adopt(
    cohort: Cohort, candidate: Candidate, site: Site, adopted: Sequence[np.ndarray]
) -> tuple[Corrected, list[Corrected]]:
    """Correct the training rows, and the site's rows once for each mask of rows to adopt from."""
    if not candidate.config.correctors:
        raw = Corrected(cohort.values, {})
        return raw, [raw] * len(adopted)
    model = Model.fit(cohort.table[site.train], candidate.config)
    if reads_outcome(model, cohort):
        raise InputError("It needs a row's outcome to correct it, which a new site does not give.")
    table = cohort.table.drop(columns=list(cohort.outcome_columns))
    frozen = _correct_rows(cohort, model, table, site.train | site.rows)
    if frozen.has_values[site.rows].all():
        return frozen, [frozen] * len(adopted)
    if not any(isinstance(step, AdoptingCorrector) and not step.adoption_obstacle() for step in model.steps):
        if frozen.has_values[site.rows].mean() < MIN_COVERAGE:
            raise InputError("It does not correct a batch that it was not fitted on, and cannot adopt one.")
        return frozen, [frozen] * len(adopted)
    new = []
    for rows in adopted:
        try:
            new.append(_correct_rows(cohort, model.adopt(table[rows]), table, site.rows))
        except NothingToAdoptError:
            # The rows were refused for another reason than a new batch, which their status gives.
            new.append(frozen)
    return frozen, new


def _correct_rows(cohort: Cohort, model: Model, table: pd.DataFrame, rows: np.ndarray) -> Corrected:
    """Correct the masked rows. All others are left without values."""
    part = Corrected.from_table(model.transform(table[rows]), cohort.features)
    positions = np.flatnonzero(rows)
    values = np.full(cohort.values.shape, np.nan)
    values[rows] = part.values
    return Corrected(values, {int(positions[row]): reason for row, reason in part.refusals.items()})


def collect_sites(
    candidates: Sequence[Candidate],
    fits: Sequence[WholeFit | str],
    sites: Sequence[Site],
    results: Sequence[Mapping[str, SiteScore | str]],
) -> tuple[list[Method], dict[str, str]]:
    """Average each candidate's scores over the sites, or say why it has none. One failure rules it out."""
    methods, failed = [], {}
    for candidate, fit in zip(candidates, fits, strict=True):
        scores, failures = {}, {}
        for site, result in zip(sites, results, strict=True):
            score = result[candidate.label]
            if isinstance(score, str):
                failures[site.name] = score
            else:
                scores[site.name] = score
        if failures:
            failed[candidate.label] = _describe_failures(failures, len(sites))
        elif isinstance(fit, str):
            failed[candidate.label] = fit
        else:
            by_site = {name: score.metrics for name, score in scores.items()}
            methods.append(Method(candidate, _mean_over_sites(list(scores.values())), fit, by_site))
    return methods, failed


def _describe_failures(reasons: Mapping[str, str], site_count: int) -> str:
    first_site, reason = next(iter(reasons.items()))
    if len(reasons) == site_count and len(set(reasons.values())) == 1:
        return reason
    return f"For {len(reasons)} of {site_count} batches, such as {first_site}: {reason}"


def _mean_over_sites(scores: Sequence[SiteScore]) -> list[Score]:
    """Give a `Score` for each bootstrap sample, in which every site counts the same."""
    means = pd.DataFrame([score.metrics for score in scores]).mean()
    samples = pd.concat([score.samples for score in scores]).groupby(level=0).mean().reindex(range(SAMPLES))
    refused: dict[int, str] = {}
    for score in scores:
        refused |= score.refused
    return [Score({**means, **sample, "reads_outcome": False}, refused) for _, sample in samples.iterrows()]
