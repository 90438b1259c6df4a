"""Reading the kind and the cause out of a status, as tables and the node's states store it."""

import pytest

from radharm.data import status
from radharm.data.status import Cause

UNSEEN = "not corrected: acq_kernel 'BONE' was not seen in the fit"


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("age is missing", Cause.MISSING),
        ("age 'old' is not a number", Cause.NOT_A_NUMBER),
        ("site 'is missing' was not seen in the fit", Cause.UNSEEN),
        ("acq_kvp '80' was not seen in this batch in the fit", Cause.UNSEEN),
        ("site 'C' had fewer than 5 subjects in the fit", Cause.TOO_FEW),
        ("acq_kernel 'BONE' was not calibrated", Cause.UNCALIBRATED),
        ("out of memory", None),
    ],
)
def test_a_reason_has_its_code(reason, cause):
    assert status.cause_of(reason) is cause


def test_the_worst_status_is_the_first_of_the_gravest_kind():
    assert status.worst(["ok", "extrapolated: a", UNSEEN, "not corrected: b"]) == UNSEEN
    assert status.worst(["ok", "extrapolated: a", "extrapolated: b"]) == "extrapolated: a"
    assert status.worst([]) == "ok"


def test_reasons_are_counted_by_kind():
    statuses = {"ok": 5, "extrapolated: a": 2, "not corrected: b": 3}
    assert status.count_reasons(statuses, status.NOT_CORRECTED) == {"b": 3}
    assert status.count_reasons(["extrapolated: a", "ok", "extrapolated: a"], status.EXTRAPOLATED) == {"a": 2}


def test_the_advice_to_adopt_comes_off():
    assert status.split_hint(f"{UNSEEN}{status.ADOPT_HINT} from its images") == (UNSEEN, " from its images")
    assert status.split_hint(UNSEEN + status.ADOPT_NEEDS) == (UNSEEN, "")
    assert status.split_hint("ok") == ("ok", "")
