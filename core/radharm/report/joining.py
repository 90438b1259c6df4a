"""One report out of those of several sequences or modalities, which are never compared with each other."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from radharm.data.columns import SEQUENCE
from radharm.report.page import Page, Paragraph, Table, Verdict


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


# A full stop within brackets belongs to a citation or to a user's label.
_SENTENCE_BREAK = re.compile(r"(?<=\.) (?![^(]*\))")


def merged(texts: Mapping[str, Sequence[Paragraph]]) -> list[Paragraph]:
    """Merge the sequences' paragraphs of the same title. A title names the sequences unless it is for all."""
    alike: dict[tuple[str, int], dict[str, Paragraph]] = defaultdict(dict)
    for name, paragraphs in texts.items():
        for position, paragraph in enumerate(paragraphs):
            earlier = sum(other.title == paragraph.title for other in paragraphs[:position])
            alike[paragraph.title, earlier][name] = paragraph
    result = []
    for paragraphs_by_name in alike.values():
        for names, paragraph in _shared_and_own(paragraphs_by_name):
            prefix = "" if len(names) == len(texts) else f"{', '.join(names)}: "
            result.append(replace(paragraph, title=prefix + paragraph.title))
    return result


def _shared_and_own(paragraphs: Mapping[str, Paragraph]) -> Iterator[tuple[list[str], Paragraph]]:
    """Give what all the paragraphs say, and then the rest of each. Equal rests are given once."""
    sentences = {name: _SENTENCE_BREAK.split(one.text) for name, one in paragraphs.items()}
    first_name, first = next(iter(paragraphs.items()))
    shared = [one for one in sentences[first_name] if all(one in own for own in sentences.values())]
    details = [one for one in first.details if all(one in other.details for other in paragraphs.values())]
    citations = {name: work for one in paragraphs.values() for name, work in one.citations.items()}
    yield list(paragraphs), Paragraph(first.title, " ".join(shared), citations, details)

    names_by_text = defaultdict(list)
    for name, own in sentences.items():
        names_by_text[" ".join(one for one in own if one not in shared)].append(name)
    for text, names in names_by_text.items():
        if text:
            yield names, Paragraph(first.title, text)
    for name, paragraph in paragraphs.items():
        own_details = [one for one in paragraph.details if one not in details]
        if own_details:
            yield [name], Paragraph(first.title, "", details=own_details)
