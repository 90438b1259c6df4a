"""One report out of those of a table's sequences or modalities, which are never compared with each other."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from radharm.data.columns import SEQUENCE
from radharm.report.methods.paragraphs import merged
from radharm.report.page import Page, Table, Verdict


def joint_verdict(verdicts: Mapping[str, Verdict]) -> Verdict:
    """Give each sequence's finding, under a headline that names those that need attention."""
    headline = f"Judged one by one: {', '.join(verdicts)}."
    points = [f"{name}: {verdict.headline}" for name, verdict in verdicts.items()]
    doubtful = [name for name, verdict in verdicts.items() if verdict.tone == "warning"]
    if doubtful:
        return Verdict(f"{headline} Look closely at {', '.join(doubtful)}.", "warning", points)
    all_good = all(verdict.tone == "good" for verdict in verdicts.values())
    return Verdict(headline, "good" if all_good else "neutral", points)


def with_sequences(page: Page, pages: Mapping[str, Page]) -> Page:
    """Add each sequence's findings, plots, tables and methods to the page of the whole table."""
    plots, findings, tables = [], [], []
    effects = []
    for name, part in pages.items():
        plots += [replace(plot, title=f"{name}: {plot.title}") for plot in part.plots]
        points = [[point] for point in part.verdict.points]
        findings.append(Table(f"{name}: {part.verdict.headline}", [part.subtitle], points))
        tables += [replace(table, title=f"{name}: {table.title}", folded=True) for table in part.tables]
        effects.append(part.feature_effects.assign(**{SEQUENCE: name}))
    return replace(
        page,
        plots=[*plots, *page.plots],
        tables=[*findings, *page.tables, *tables],
        methods=[*page.methods, *merged({name: part.methods for name, part in pages.items()})],
        feature_effects=pd.concat([*effects, page.feature_effects], ignore_index=True),
    )
