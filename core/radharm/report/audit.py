"""The report of `radharm audit`."""

from dataclasses import replace
from typing import Any

from radharm.errors import counted, listed
from radharm.evidence.audit import EffectEvidence
from radharm.evidence.feature_effects import feature_effects
from radharm.evidence.scanner.repeats import ROBUST_ICC
from radharm.evidence.scoring.candidates import chain_name
from radharm.evidence.statistics.clusters import DROP_REPEATS
from radharm.report import wording
from radharm.report.effect import plots as draw
from radharm.report.effect import sections as effect
from radharm.report.effect.sections import before_and_after
from radharm.report.effect.verdict import effect_verdict
from radharm.report.methods.corrections import method_paragraphs
from radharm.report.page import Page, Paragraph, Plot, Table, Verdict
from radharm.report.wording import number, p_value, percent

_MAX_PANELS = 3
_MAX_LEADING = 3


def _robust_share(figures: dict[str, Any]) -> str:
    return percent(figures["robust"] / figures["features"] if figures["features"] else None)


def audit_verdict(evidence: EffectEvidence) -> Verdict:
    """Say what the audit found, with the agreement of repeat scans."""
    cohort = evidence.cohort
    verdict = effect_verdict(evidence, chain_name(cohort.config.correctors))
    verdict = _with_strongest_first(verdict, evidence)
    points = list(verdict.points)
    for name, repeats in list(evidence.repeats.items())[:_MAX_PANELS]:
        summary = repeats.summary
        shares = _robust_share(summary["before"])
        if summary["after"]:
            test = wording.p_equals(summary["robust_p"])
            shares += f" before and {_robust_share(summary['after'])} after ({test})"
        points.append(f"Features that are robust to {name} (ICC over {ROBUST_ICC}): {shares}.")
    points.append(
        "An audit does not test whether biology survives correction. `radharm compare` does, and ranks the "
        "methods."
    )
    return replace(verdict, points=points)


def _with_strongest_first(verdict: Verdict, evidence: EffectEvidence) -> Verdict:
    """Name the strongest parameters and their features. One that outweighs the batch opens the verdict."""
    cohort, effects = evidence.cohort, evidence.measurement.effects
    strongest = []
    for parameter in evidence.ranked_parameters[:_MAX_LEADING]:
        if effects[parameter.name]["before"].association.affected:
            strongest.append(_parameter_point(evidence, parameter.name))
    stronger = evidence.stronger_than_batch
    if not stronger:
        return replace(verdict, points=[*verdict.points, *strongest])
    finding = f"The features depend more on {listed(stronger[:_MAX_LEADING])} than on {cohort.batch.name}"
    if "after" in evidence.measurement.values:
        finding += ", and the correction leaves some of that"
    if evidence.harm or evidence.harms or evidence.limits or cohort.is_confounded:
        return replace(verdict, points=[*verdict.points, f"{finding}.", *strongest])
    return Verdict(f"{finding}. {verdict.headline}", "warning", [*strongest, *verdict.points])


def _parameter_point(evidence: EffectEvidence, name: str) -> str:
    stages = evidence.measurement.effects[name]
    before = stages["before"].association
    features = listed(evidence.affected_features(name)["before"], 2)
    text = (
        f"{name} explains {percent(before.summary()['variance_share'])} of the variance and affects "
        f"{counted(before.affected, 'feature')}: {features}."
    )
    if "after" in stages:
        text += f" After correction it affects {stages['after'].association.affected:,}."
    return text


def audit_page(evidence: EffectEvidence, verdict: Verdict) -> Page:
    """Lay out the report of an audit."""
    cohort, plots = evidence.cohort, effect.effect_plots(evidence)
    tables = [
        effect.parameter_table(evidence),
        effect.affected_table(evidence),
        *wording.outcome_count_tables(cohort),
        *_repeat_tables(evidence),
    ]
    methods = [*method_paragraphs(cohort.config.correctors), effect.effect_methods(evidence, refitted=True)]
    if evidence.repeats:
        iccs = {name: repeats.icc for name, repeats in list(evidence.repeats.items())[:_MAX_PANELS]}
        caption = "Agreement of the same subject across settings. Features above the dotted line are robust."
        plots.append(Plot("Repeat scans", caption, draw.icc_curves(iccs)))
        text = (
            f"Features with an ICC over {ROBUST_ICC} count as robust. Shares before and after a correction "
            "are compared by the two-proportion z-test. CS and ES are the scores of Zhovannik et al. 2019."
        )
        methods.append(Paragraph("Repeat scans", text))
    if evidence.clusters:
        caption = "Two k-medoids clusters, mean and SD. At 50% the clusters have nothing in common."
        plots.append(
            Plot(
                "How stable clusters are", caption, draw.cluster_sensitivity(evidence.clusters["sensitivity"])
            )
        )
        tables.append(_cluster_table(evidence.clusters))
        text = (
            f"We clustered {evidence.clusters['rows']} rows by k-means (best of 10 starts) and into two "
            "k-medoids clusters (PAM, Euclidean), tested scan parameters between the latter by chi-square "
            f"or Kruskal-Wallis with FDR control, and repeated that clustering {DROP_REPEATS} times each "
            "with 10% to 90% of the features dropped."
        )
        methods.append(Paragraph("Clusters", text))
    tables.append(effect.feature_table(evidence))
    subtitle, settings = wording.subtitle(cohort), wording.settings(cohort.config)
    effects = feature_effects(evidence, chain_name(cohort.config.correctors))
    return Page("audit", subtitle, verdict, plots, tables, methods, settings, feature_effects=effects)


def _repeat_tables(evidence: EffectEvidence) -> list[Table]:
    overall, pairs = [], []
    for name, repeats in evidence.repeats.items():
        summary = repeats.summary
        overall.append(
            [
                name,
                summary["subjects"],
                before_and_after(summary, _robust_share),
                p_value(summary["robust_p"]),
                before_and_after(summary, lambda figures: number(figures["median_icc"])),
                before_and_after(summary, lambda figures: number(figures["median_ccc"])),
                before_and_after(summary, lambda figures: str(figures["correctable"])),
                number(summary["median_es"]),
            ]
        )
        for position, pair in enumerate(summary["before"]["pairs"]):
            stages = {"before": pair, "after": summary["after"] and summary["after"]["pairs"][position]}
            ccc = before_and_after(stages, lambda figures: number(figures["median_ccc"]))
            pairs.append(
                [name, " against ".join(pair["levels"]), before_and_after(stages, _robust_share), ccc]
            )
    header = [
        "Parameter",
        "Subjects",
        "Robust features",
        "p",
        "Median ICC",
        "Median CCC",
        "Features with CS > 2",
        "Median ES",
    ]
    note = (
        "CS is the spread between settings over the spread within one. ES is a subject's spread before "
        "correction over its spread after; it is left out where the chain changes the features' units."
    )
    return [
        Table("Repeat scans", header, overall, note),
        Table(
            "Repeat scans, pair by pair",
            ["Parameter", "Settings", "Robust features", "Median CCC"],
            pairs,
            folded=True,
        ),
    ]


def _cluster_table(clusters: dict[str, Any]) -> Table:
    header = ["", "Value"]
    columns = [_cluster_cells(clusters["before"], clusters["chance_purity"])]
    if clusters["after"]:
        header = ["", "Before", "After"]
        columns.append(_cluster_cells(clusters["after"], clusters["chance_purity"]))
    rows = []
    for title in columns[0]:
        rows.append([title, *(column[title] for column in columns)])
    if clusters["after"]:
        rows.append(["Rows that change cluster", "", percent(clusters["share_changed"])])
    return Table("Clusters", header, rows)


def _cluster_cells(stage: dict[str, Any], chance_purity: dict[str, float]) -> dict[str, str]:
    """Format one stage's column of the cluster table, by the title of each row."""
    cells = {}
    for name, chance in chance_purity.items():
        cells[f"k-means purity by {name} (one cluster would give {percent(chance)})"] = percent(
            stage["purity"][name]
        )
    cells["Rows in each k-medoids cluster"] = " and ".join(map(str, stage["sizes"]))
    for name, q in stage["parameter_q"].items():
        cells[f"{name} differs between them, q"] = p_value(q)
    if "log_rank_p" in stage:
        cells["Survival differs between them, log-rank p"] = p_value(stage["log_rank_p"])
    return cells
