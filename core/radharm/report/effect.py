"""The scanner's effect in words, plots and tables: what the reports of `run` and `audit` share."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from radharm.correction.labels import listed
from radharm.evaluation.association import Association
from radharm.evaluation.findings import Findings, voxel_size_drivers
from radharm.evaluation.learners import CLIP_SD, TREES
from radharm.evaluation.outcome import Classes
from radharm.evaluation.scanner import Effect
from radharm.report import effect_plots as draw
from radharm.report import wording
from radharm.report.page import Plot, Table, Tone, Verdict
from radharm.report.wording import ARROW, count, interval, number, p_value, percent

T = TypeVar("T")

_MOST_PLOTTED = 12


def staged(stages: Mapping[str, T | None], show: Callable[[T], str]) -> str:
    """A figure before the chain and, where there is one, after it."""
    found = (stages.get(stage) for stage in ("before", "after"))
    return ARROW.join(show(item) for item in found if item is not None)


def _evidence(effect: Effect) -> str:
    found = effect.association
    within = ""
    if effect.auc_within:
        within = f" in new subjects, and of {interval(effect.auc_within)} among a subject's own scans"
    return (
        f"{found.affected:,} of {count(found.tested.sum(), 'feature')} differ in their mean by batch, and a "
        f"classifier finds the batch with an AUC of {interval(effect.auc)}{within}"
    )


def effect_verdict(findings: Findings, chain: str) -> Verdict:
    """What the scanner does to the features, and what the chain of this name does about it."""
    study, measurement = findings.study, findings.measurement
    name = study.batch.name
    effects = measurement.effects[name]
    before, after = effects["before"], effects.get("after")
    points = [f"{'Before' if after else 'As they stand'}, {_evidence(before)}; 0.5 is chance."]
    if after:
        points.append(f"After {chain}, on rows that it was not fitted on, {_evidence(after)}.")
    last = after or before
    if not last.present:
        points += _doubts(last)
    if findings.shift and findings.shift.too_large:
        doubt = (
            "" if findings.shift.established else ", though that may be chance or scanner that was left in"
        )
        points.insert(
            0,
            f"{chain} {wording.shift_phrase(findings.shift)}{doubt}. The batches' mix of outcomes differs; "
            "`radharm compare` looks for a chain that allows for that.",
        )
    if measurement.failure:
        points.append(f"{chain} could not be checked on held-out rows: {measurement.failure}")
    if measurement.reads_outcome:
        points.append(
            "The correctors read the outcome as a covariate, which writes it into the features and inflates "
            "any model of it. The figures here were made with it hidden. Take it out of `covariates`."
        )
    if refused := measurement.refused:
        points.append(
            f"{count(refused.total(), 'row')} could not be corrected when held out, and count neither before "
            f"nor after: {wording.reasons(refused)}."
        )
    others = [
        other
        for other, stages in measurement.effects.items()
        if other != name and [*stages.values()][-1].present
    ]
    if others:
        points.append(f"The features {'still' if after else 'also'} depend on {listed(others, 4)}.")
    confounding = study.confounding(study.batch)
    if confounding:
        points.append(wording.confounding_point(study, confounding))
    points += wording.resample_points(voxel_size_drivers(study)) + wording.caveats(study)

    headline, tone = _headline(findings, chain)
    return Verdict(headline, tone, points)


def _doubts(effect: Effect) -> list[str]:
    """Why finding nothing may not mean that nothing is there."""
    doubts = []
    if effect.below_chance:
        doubts.append(
            "An AUC clearly below 0.5 is no sign that the batches are alike. It arises where a correction "
            "has seen the rows, or where the batch changes each subject in a way of its own."
        )
    if effect.too_few_subjects:
        doubts.append("With so few subjects, a moderate effect could go unseen.")
    return doubts


def _headline(findings: Findings, chain: str) -> tuple[str, Tone]:
    study, name = findings.study, findings.study.batch.name
    effects, change = findings.measurement.effects[name], findings.measurement.change(name)
    if findings.harm:
        why = {
            "confounded": f"{name} and the outcome are confounded, so correcting one removes the other",
            "reads_outcome": "it writes each row's outcome into its features",
            "shifts_outcome": "it moves a batch's patients towards an outcome that they do not have",
            "raises_scanner": f"it makes {name} easier to detect",
        }[findings.harm]
        return f"Do not use {chain} here, nor the table that it harmonized: {why}.", "warning"
    confounding = study.confounding(study.batch)
    if confounding and confounding["confounded"]:
        outcome = wording.outcome_name(study)
        return f"{name} and {outcome} are confounded: correcting one removes the other.", "warning"
    if not any(effect.present for effect in effects.values()):
        return f"No effect of {name} can be detected in these features.", "neutral"
    if change is None and findings.corrected:
        return f"The raw features carry an effect of {name}; these rows cannot test {chain}.", "neutral"
    if change is None:
        return f"The features carry an effect of {name}.", "warning"
    if change == "means_only":
        return f"Correction by {chain} evens out the means, but {name} is no harder to detect.", "neutral"
    if change == "inconclusive":
        return f"These rows cannot show whether {chain} removes the whole effect of {name}.", "neutral"
    tone: Tone = "neutral" if findings.shift and findings.shift.too_large else "good"
    if change == "removed":
        return f"After {chain}, {name} can no longer be detected in the features.", tone
    if change == "reduced":
        return f"Correction by {chain} reduces the effect of {name}, but some of it remains.", tone
    return f"Correction by {chain} does not measurably reduce the effect of {name}.", "warning"


def effect_plots(findings: Findings) -> list[Plot]:
    study, effects = findings.study, findings.measurement.effects
    seed, batch, plots = study.config.evaluate.seed, study.batch, []
    if sample := findings.sample:
        caption = "Each dot is a row, placed by its first two principal components. Batches should overlap."
        svg = draw.component_map(sample.z, batch.labels[sample.rows], batch.levels, batch.name, seed)
        plots.append(Plot("Rows by batch", caption, svg))
    strongest = sorted(
        effects,
        key=lambda name: (not effects[name]["before"].auc, -effects[name]["before"].association.affected),
    )
    caption = "Less is better. Lines are 95% intervals, and numbers count features."
    plots.append(
        Plot(
            "Each scan parameter",
            caption,
            draw.effect_bars({name: effects[name] for name in strongest[:_MOST_PLOTTED]}),
        )
    )
    by_stage = {stage: effect.association for stage, effect in effects[batch.name].items()}
    within = ", within subjects," if by_stage["before"].within_subjects else ""
    caption = f"The share of each feature's variance{within} that {batch.name} explains."
    plots.append(Plot("Each feature", caption, draw.feature_profile(by_stage)))
    if sample and isinstance(outcome := study.outcome, Classes):
        svg = draw.component_map(
            sample.z, outcome.labels[sample.rows], outcome.levels, outcome.columns[0], seed
        )
        plots.append(Plot("Rows by outcome", "The same map. Classes that lay apart should stay apart.", svg))
    return plots


def _regression_cells(stages: Mapping[str, Association]) -> list[str]:
    return [
        f"{staged(stages, lambda found: f'{found.affected:,}')} of {stages['before'].tested.sum():,}",
        staged(stages, lambda found: number(found.summary()["median_r2"], ".3f")),
        staged(stages, lambda found: percent(found.summary()["variance_share"])),
    ]


def parameter_table(findings: Findings) -> Table:
    study, rows = findings.study, []
    for name, parameter in {each.name: each for each in (study.batch, *study.parameters)}.items():
        effects = findings.measurement.effects[name]
        also = f" (and {listed(study.aliases[name], 3)})" if name in study.aliases else ""
        auc = staged(
            {stage: effect.clearest_auc for stage, effect in effects.items()},
            lambda found: number(found["mean"]),
        )
        row = [
            name + also,
            wording.groups(parameter, 3),
            auc or wording.NO_VALUE,
            *_regression_cells({stage: effect.association for stage, effect in effects.items()}),
        ]
        if study.outcome:
            found = study.confounding(parameter)
            row.append(number(found and found["strength"]) + ("*" if found and found["p"] < 0.05 else ""))
        rows.append(row)
    if findings.joint:
        together = ["All together", "", wording.NO_VALUE, *_regression_cells(findings.joint)]
        rows.append([*together, ""] if study.outcome else together)
    header = ["Parameter", "Groups and rows", "AUC", "Features affected", "Median R²", "Variance explained"]
    note = f"Before{ARROW}after. " if "after" in findings.measurement.values else ""
    note += (
        "Parameters in brackets group the rows in the same way, so their effects cannot be told apart."
        if study.aliases
        else ""
    )
    if findings.measurement.effects[study.batch.name]["before"].auc_within:
        note += " The AUC is the clearer of those in new subjects and among a subject's own scans."
    if study.outcome:
        note += " The tie to the outcome runs from 0 to 1, with a * where p < 0.05."
    return Table("Scan parameters", [*header, "Tie to outcome"] if study.outcome else header, rows, note)


def feature_table(findings: Findings) -> Table:
    study = findings.study
    stages = {
        stage: effect.association for stage, effect in findings.measurement.effects[study.batch.name].items()
    }
    columns = {f"R² {stage}": [number(r2, ".3f") for r2 in found.r2] for stage, found in stages.items()}
    columns |= {
        f"q {stage}": [p_value(q) for q in np.where(found.tested, found.q, np.nan)]
        for stage, found in stages.items()
    }
    if repeats := findings.repeats.get(study.batch.name):
        columns |= {
            f"ICC {stage}": [number(value) for value in values] for stage, values in repeats.icc.items()
        }
    rows = list(zip(study.features, *columns.values(), strict=True))
    order = np.argsort(-stages["before"].r2, kind="stable")
    note = (
        f"Against {study.batch.name}, most affected first. q is the p-value adjusted for the false discovery "
        "rate."
    )
    return Table("Every feature", ["Feature", *columns], [rows[row] for row in order], note, folded=True)


def effect_methods(findings: Findings, refitted: bool) -> str:
    study, measurement = findings.study, findings.measurement
    text = (
        f"{wording.cohort_sentence(study)} Each feature was regressed on each scan parameter, with a "
        "subject's rows at the same settings averaged, within subjects where most were scanned in several "
        "ways, and with the Benjamini-Hochberg false discovery rate held at 5%. Detectability is the "
        f"one-against-the-rest AUC of a random forest ({TREES} trees) for the batch in "
        f"{measurement.folds}-fold cross-validation grouped by subject (seed {study.config.evaluate.seed}), "
        "with Hanley and McNeil's 95% interval. For classifiers, maps and clusters, features were "
        f"standardized and cut at {CLIP_SD} SD, and missing values were replaced by the median."
    )
    if measurement.effects[study.batch.name]["before"].auc_within:
        text += (
            " A second forest was given each row less its subject's mean, in folds of scans where subjects "
            "had repeat scans at one setting, and of subjects otherwise."
        )
    if refitted and "after" in measurement.values:
        text += (
            f" The harmonization, {wording.chain_in_full(study.config.correctors)}, was fitted on the "
            "training folds and applied to the held-out fold without its outcome. Only maps and clusters "
            "use a fit on all rows."
        )
    return text
