"""The report of `radharm audit`."""

from dataclasses import replace
from typing import Any

from radharm.evaluation.candidates import chain_name
from radharm.evaluation.clusters import DROP_REPEATS
from radharm.evaluation.findings import Findings
from radharm.evaluation.repeats import ROBUST_ICC
from radharm.report import effect, wording
from radharm.report import effect_plots as draw
from radharm.report.effect import staged
from radharm.report.page import Page, Plot, Table, Verdict
from radharm.report.wording import number, p_value, percent

_MOST_PANELS = 3


def _robust(figures: dict[str, Any]) -> str:
    return percent(figures["robust"] / figures["features"] if figures["features"] else None)


def audit_verdict(findings: Findings) -> Verdict:
    study = findings.study
    verdict = effect.effect_verdict(findings, chain_name(study.config.correctors))
    points = list(verdict.points)
    for name, repeats in list(findings.repeats.items())[:_MOST_PANELS]:
        found = repeats.summary
        after = (
            f" before and {_robust(found['after'])} after ({wording.p_equals(found['robust_p'])})"
            if found["after"]
            else ""
        )
        points.append(
            f"Features that are robust to {name} (ICC over {ROBUST_ICC}): {_robust(found['before'])}{after}."
        )
    points.append(
        "An audit does not test whether biology survives correction. `radharm compare` does, and ranks the "
        "methods."
    )
    return replace(verdict, points=points)


def audit_page(findings: Findings, verdict: Verdict) -> Page:
    study, plots = findings.study, effect.effect_plots(findings)
    tables = [
        effect.parameter_table(findings),
        *wording.outcome_count_tables(study),
        *_repeat_tables(findings),
    ]
    methods = effect.effect_methods(findings, refitted=True)
    if findings.repeats:
        iccs = {name: repeats.icc for name, repeats in list(findings.repeats.items())[:_MOST_PANELS]}
        caption = "Agreement of the same subject across settings. Features above the dotted line are robust."
        plots.append(Plot("Repeat scans", caption, draw.icc_curves(iccs)))
        methods += (
            " Agreement across settings is the ICC(2,1) and Lin's CCC of each subject's mean at each "
            f"setting. Features with an ICC over {ROBUST_ICC} count as robust, and their shares were "
            "compared by the two-proportion z-test. CS and ES are the scores of Zhovannik et al. (2019)."
        )
    if findings.clusters:
        caption = "Two k-medoids clusters, mean and SD. At 50% the clusters have nothing in common."
        plots.append(
            Plot(
                "How stable clusters are", caption, draw.cluster_sensitivity(findings.clusters["sensitivity"])
            )
        )
        tables.append(_cluster_table(findings.clusters))
        methods += (
            f" We clustered {findings.clusters['rows']} rows by k-means (best of 10 starts) and into two "
            "k-medoids clusters (PAM, Euclidean), tested scan parameters between the latter by chi-square "
            f"or Kruskal-Wallis with FDR control, and repeated that clustering {DROP_REPEATS} times each "
            "with 10% to 90% of the features dropped."
        )
    tables.append(effect.feature_table(findings))
    return Page(
        "audit", wording.subtitle(study), verdict, plots, tables, methods, wording.settings(study.config)
    )


def _repeat_tables(findings: Findings) -> list[Table]:
    overall, pairs = [], []
    for name, repeats in findings.repeats.items():
        found = repeats.summary
        overall.append(
            [
                name,
                found["subjects"],
                staged(found, _robust),
                p_value(found["robust_p"]),
                staged(found, lambda figures: number(figures["median_icc"])),
                staged(found, lambda figures: number(figures["median_ccc"])),
                staged(found, lambda figures: str(figures["correctable"])),
                number(found["median_es"]),
            ]
        )
        for position, pair in enumerate(found["before"]["pairs"]):
            stages = {"before": pair, "after": found["after"] and found["after"]["pairs"][position]}
            ccc = staged(stages, lambda figures: number(figures["median_ccc"]))
            pairs.append([name, " against ".join(pair["levels"]), staged(stages, _robust), ccc])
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
    stages = [clusters[stage] for stage in ("before", "after") if clusters[stage]]
    rows = [
        [
            f"k-means purity by {name} (one cluster would give {percent(chance)})",
            *(percent(each["purity"][name]) for each in stages),
        ]
        for name, chance in clusters["chance_purity"].items()
    ]
    rows.append(
        ["Rows in each k-medoids cluster", *(" and ".join(map(str, each["sizes"])) for each in stages)]
    )
    for name in stages[0]["parameter_q"]:
        rows.append(
            [f"{name} differs between them, q", *(p_value(each["parameter_q"][name]) for each in stages)]
        )
    if "log_rank_p" in stages[0]:
        rows.append(
            ["Survival differs between them, log-rank p", *(p_value(each["log_rank_p"]) for each in stages)]
        )
    if clusters["after"]:
        rows.append(["Rows that change cluster", "", percent(clusters["share_changed"])])
    return Table("Clusters", ["", "Before", "After"] if clusters["after"] else ["", "Value"], rows)
