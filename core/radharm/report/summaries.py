"""The words and the page of an audit of summaries."""

from typing import Any

from radharm.errors import listed
from radharm.evidence.statistics.association import FDR
from radharm.report.page import Page, Paragraph, Table, Verdict
from radharm.summaries.sites import UNEVEN, SiteEvidence

# With this share of a covariate's variance, the sites have clearly different patients.
_OTHER_PATIENTS = 0.1
NOT_CHECKED = (
    "the correction on held-out patients",
    "whether a classifier still tells the sites apart",
    "differences in skew, outliers and correlations",
    "whether the outcome is confounded with the site, and whether its signal survives",
    "whether the correction removes a difference in size",
    "agreement between repeat scans",
)


def sites_figures(evidence: SiteEvidence) -> dict[str, Any]:
    """The figures for summary.json."""
    return {
        "scanner_effect": {stage: _stage(evidence, stage) for stage in _stages(evidence)},
        "batches": evidence.subjects,
        "differences": {
            one.name: {"r2": one.r2, "by_site": one.by_site.to_dict("index")} for one in evidence.differences
        },
        "not_checked": NOT_CHECKED,
    }


def sites_verdict(evidence: SiteEvidence) -> Verdict:
    """Say what the summaries show, and what they cannot."""
    before, points = _stage(evidence, "before"), []
    given = f", given {listed(evidence.covariates)}" if evidence.covariates else ""
    headline = (
        f"{before['features_affected']} of {len(evidence.effects)} features differ in their mean by "
        f"{evidence.batch}, which explains {before['median_r2']:.0%} of the median feature's variance{given}."
    )
    if evidence.method:
        points.append(
            f"After {evidence.method} it explains {_stage(evidence, 'after')['median_r2']:.1%}. That is on "
            "the rows of the fit, so new patients will show more."
        )
    if evidence.uneven:
        widest = listed([f"{name} (widest at {site})" for name, site in evidence.uneven.items()], 3)
        points.append(
            f"The spread differs over {UNEVEN}-fold between sites in {widest}. Look for a wild value or "
            "another unit, which would distort that feature at every site."
        )
    if evidence.rows > sum(evidence.subjects.values()):
        points.append(
            "Some subjects have several rows, which the tests take as independent. So they find too many."
        )
    apart = [one for one in evidence.differences if one.r2 >= _OTHER_PATIENTS]
    for one in apart:
        points.append(f"The sites differ in {one.name}: they explain {one.r2:.0%} of its variance.")
        if one.is_size and one.name not in evidence.covariates:
            points[-1] += " A correction by site takes that difference in size out of the features too."
    if not any(one.is_size for one in evidence.differences):
        points.append("ROI sizes were not compared, since not every table had a volume in all its rows.")
    points.append(f"Not checked, since summaries have no rows: {'; '.join(NOT_CHECKED)}.")
    warns = apart or evidence.uneven or before["features_affected"]
    return Verdict(headline, "warning" if warns else "neutral", points)


def sites_page(evidence: SiteEvidence, settings: str) -> Page:
    """Lay out the report."""
    header = [evidence.batch, "Subjects"]
    columns = [list(evidence.subjects), list(evidence.subjects.values())]
    for one in evidence.differences:
        for name, numbers in one.by_site.items():
            is_share = name not in ("mean", "SD", "geometric mean")
            header.append(f"{one.name}: {name}")
            columns.append([f"{number:.0%}" if is_share else _in_full(number) for number in numbers])
    shares = evidence.effects[[f"effect_r2_{stage}" for stage in _stages(evidence)]]
    largest = shares.nlargest(20, "effect_r2_before")
    tables = [
        Table("The sites", header, list(zip(*columns, strict=True))),
        Table(
            "The features with the most variance by site",
            ["Feature", *(stage.capitalize() for stage in _stages(evidence))],
            [[name, *(f"{share:.1%}" for share in row)] for name, row in largest.iterrows()],
        ),
    ]
    text = (
        "Each site shared counts, means and sums of products. From them, each feature was regressed on the "
        "site and any covariates. The site's effect is its partial R², with an F-test and the false "
        f"discovery rate (Benjamini-Hochberg) held at {FDR}."
    )
    effects = evidence.effects.reset_index().assign(parameter=evidence.batch, method=evidence.method or None)
    subtitle = f"summaries of {sum(evidence.subjects.values())} subjects"
    methods = [Paragraph("Audit of summaries", text)]
    return Page(
        "audit", subtitle, sites_verdict(evidence), [], tables, methods, settings, feature_effects=effects
    )


def _in_full(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def _stages(evidence: SiteEvidence) -> list[str]:
    return ["before", "after"] if evidence.method else ["before"]


def _stage(evidence: SiteEvidence, stage: str) -> dict[str, Any]:
    return {
        "features_affected": int((evidence.effects[f"q_{stage}"] <= FDR).sum()),
        "median_r2": float(evidence.effects[f"effect_r2_{stage}"].median()),
    }
