"""`Finding`: what a check decided, as a code, a severity and numbers. `report.findings` has the words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

#: The reasons not to use a chain, the most serious first.
Objection = Literal[
    "confounded",
    "reads_outcome",
    "shifts_outcome",
    "miscalibrates",
    "removes_size",
    "raises_scanner",
    "costs_signal",
    "scrambles",
    "skips_rows",
    "keeps_scanner",
]
#: What the rows cannot show, whatever the chain.
Limit = Literal["inseparable", "one_outcome", "sizes_apart", "size_unknown", "below_chance", "few_subjects"]
#: The scanner's effect on a table, and what a chain does to it.
ScannerEffect = Literal[
    "no_scanner_effect",
    "effect_unproven",
    "scanner_effect",
    "untested",
    "means_only",
    "lowered",
    "inconclusive",
    "removed",
    "reduced",
    "unchanged",
]
#: The result of comparing methods, and why one without an objection lost.
Ranking = Literal[
    "helps",
    "no_method_helps",
    "not_compared",
    "too_few_left_out",
    "shifts_more",
    "leaves_more",
    "predicts_worse",
    "not_the_configs",
    "corrects_fewer",
    "keeps_less_order",
    "leaves_slightly_more",
    "ties",
]
#: What image correctors do to the error between paired scans.
PairError = Literal[
    "error_rises", "pairs_in_fit", "too_few_pairs", "error_stays", "some_worse", "error_falls"
]

Code = Objection | Limit | ScannerEffect | Ranking | PairError
Severity = Literal["do_not_use", "warning", "neutral", "good"]


@dataclass(frozen=True)
class Finding:
    """One thing that a check decided. `numbers` has the figures and names that its words need."""

    code: Code
    severity: Severity
    numbers: Mapping[str, Any] = field(default_factory=dict)


def with_code(findings: Iterable[Finding], code: Code) -> Finding | None:
    return next((finding for finding in findings if finding.code == code), None)
