"""Joining the methods texts of several sequences, so that what they share is said once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from radharm.report.page import Paragraph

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
