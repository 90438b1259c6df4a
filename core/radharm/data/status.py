"""A status is `ok`, or `KIND: REASON; REASON`. Tables and the node store that text, and this reads it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum

OK = "ok"
EXTRAPOLATED = "extrapolated: "
NOT_CORRECTED = "not corrected: "
#: What follows the reason of a row of an unseen batch, if the batch can be adopted.
ADOPT_HINT = "; `radharm adopt` can add it"
#: What follows the reason of a row whose batch was too small, if a larger one can be adopted.
ADOPT_NEEDS = "; `radharm adopt` needs as many"
#: A status that holds either of these can be mended by an adoption.
ADOPTABLE = (ADOPT_HINT, ADOPT_NEEDS)


class Cause(StrEnum):
    """The reasons that radharm acts on. Each value is the words that follow the column or cell."""

    MISSING = "is missing"
    NOT_A_NUMBER = "is not a number"
    UNSEEN = "was not seen"
    TOO_FEW = "subjects in the fit"
    UNCALIBRATED = "was not calibrated"


#: The row lacks a value, which no adoption or calibration would mend.
LACKING = (Cause.MISSING, Cause.NOT_A_NUMBER)
#: The model does not know the row's batch or protocol.
UNKNOWN_BATCH = (Cause.UNSEEN, Cause.TOO_FEW, Cause.UNCALIBRATED)


def is_refused(status: str) -> bool:
    return status.startswith(NOT_CORRECTED)


def is_extrapolated(status: str) -> bool:
    return status.startswith(EXTRAPOLATED)


def is_status(text: str) -> bool:
    """Whether a corrector could have written the text, unlike a user's `alive`."""
    return text == OK or is_refused(text) or is_extrapolated(text)


def gravity(status: str) -> int:
    """Rank a status by its kind: 0 for `ok`, 2 for a refusal, and 1 between."""
    return 2 if is_refused(status) else int(status != OK)


def worst(statuses: Iterable[str]) -> str:
    """Pick the first status of the gravest kind."""
    return max(statuses, key=gravity, default=OK)


def reason_of(status: str) -> str:
    """Give what follows the kind."""
    return status.removeprefix(NOT_CORRECTED if is_refused(status) else EXTRAPOLATED)


def count_reasons(statuses: Iterable[str] | Mapping[str, int], kind: str) -> Counter[str]:
    """Count the reasons of one kind, `NOT_CORRECTED` or `EXTRAPOLATED`, in statuses or in their counts."""
    counts = Counter(statuses)
    return Counter({reason_of(status): rows for status, rows in counts.items() if status.startswith(kind)})


def cause_of(reason: str) -> Cause | None:
    """Give the code of one reason. It is None for any other, such as a plugin's own."""
    for cause in Cause:
        if reason.endswith(f" {cause}") or (cause not in LACKING and f" {cause}" in reason):
            return cause
    return None


def lacks_value(reason: str) -> bool:
    """Whether the reason is a missing or unreadable value."""
    return cause_of(reason) in LACKING


def is_outside_calibration(status: str) -> bool:
    """Tell whether a status is about a scan's protocol, as opposed to a value that the row lacks."""
    for reason in status.split("; "):
        cause = cause_of(reason)
        if cause in UNKNOWN_BATCH or ("acq_" in reason and cause not in LACKING):
            return True
    return False


def split_hint(status: str) -> tuple[str, str]:
    """Give the status without its advice to adopt, and the words that follow that advice."""
    bare, *rest = re.split("|".join(ADOPTABLE), status, maxsplit=1)
    return bare, "".join(rest)


def adoption_advice(status: str) -> tuple[str, str]:
    """Give a refusal's reason, and what its batch is adopted from: nothing if its rows are enough."""
    reason, source = split_hint(reason_of(status))
    return reason, source.strip()
