"""Printing many problems in few lines."""

import re
from collections import defaultdict
from collections.abc import Iterable

from radharm.errors import listed

_MOST_LISTED_SINGLY = 3
# What differs between like problems: paths, UIDs, serial numbers and measured values, but not `T1` or `T2`.
_PARTICULARS = re.compile(r"\S*(?:[/\\]|\d{3})\S*|\b\d+(?:\.\d+)?\b")


def grouped_lines(problems: Iterable[tuple[str, str, str]]) -> list[str]:
    """Give a line for each problem, but two lines for all of a kind that is frequent.

    Args:
        problems: The source, patient ID and text of each problem.
    """
    alike = defaultdict(list)
    for source, patient_id, text in problems:
        without_patient = text.replace(patient_id, "0") if len(patient_id) > 1 else text
        alike[_PARTICULARS.sub("", without_patient)].append((source, patient_id, text))
    lines = []
    for group in alike.values():
        if len(group) <= _MOST_LISTED_SINGLY:
            lines += [f"{source}: {text}" for source, _, text in group]
            continue
        (first_source, _, first_text), *others = group
        names = dict.fromkeys(patient_id or source for source, patient_id, _ in others)
        lines.append(f"{first_source}: {first_text}")
        lines.append(f"  and {len(others)} more like it, of {listed(names, 5)}")
    return lines
