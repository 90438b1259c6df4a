"""Setting a case or a mask aside, and taking that back. A running node sees the change within a second."""

import time
from collections.abc import Sequence

from radharm_daemon.config import load_node_config
from radharm_daemon.core import ConfigSource, InputError
from radharm_daemon.state.cases import DISMISSED, CaseRow, find_case, set_state, update_case
from radharm_daemon.state.database import Database, open_database, write_transaction
from radharm_daemon.state.fetches import DONE, GIVEN_UP, UNROUTED, find_fetch, update_fetch
from radharm_daemon.state.objects import masks_with_uid, set_dismissed
from radharm_daemon.state.results import (
    end_result,
    results_of_case,
    update_result,
    uses_only_current_objects,
    withdraw_results,
)
from radharm_daemon.state.series import plan_at_once


def numbered_case(database: Database, number: int) -> CaseRow:
    """Return the case with this number, or raise `InputError`."""
    case = find_case(database, number)
    if case is None:
        raise InputError(f"There is no case {number}. `radharm status` lists the numbers.")
    return case


def _restore_result(database: Database, case: CaseRow) -> bool:
    """Make the result that a dismissal ended current again, if it is still valid. Return whether it is."""
    result = next(iter(results_of_case(database, case["id"])), None)
    if result is None or result["why_ended"] != DISMISSED or result["inputs"] != case["inputs"]:
        return False
    if not uses_only_current_objects(database, result["id"]):
        return False
    update_result(database, result["id"], {"ended": None, "why_ended": None})
    return True


def _dismiss_case(database: Database, case: CaseRow, undo: bool) -> None:
    now = time.time()
    if not undo:
        end_result(database, case["id"], DISMISSED)
        update_case(database, case["id"], state="skipped", reason=DISMISSED, due=None, awaits_mask=False)
    elif case["reason"] == DISMISSED and _restore_result(database, case):
        # Its stored features are reused, so this works after retention too. Cancelled deliveries are resumed.
        set_state(database, case["id"], "queued", due=now)
    elif case["reason"] == DISMISSED:
        # Without its inputs the case counts as changed, so it waits for all that a new one would.
        update_case(database, case["id"], state="waiting", reason="", inputs="", due=now)
    else:
        raise InputError(f"Case {case['id']} is not dismissed.")


def _dismiss_mask(database: Database, uid: str, patients: set[str], undo: bool) -> None:
    masks = masks_with_uid(database, uid)
    if patients:
        masks = [mask for mask in masks if mask["patient_id"] in patients]
    if not masks:
        raise InputError(f"There is no mask {uid}. Give its SOPInstanceUID, which its result's page shows.")
    if len(masks) > 1 and not patients:
        raise InputError(f"Several masks have the UID {uid}. Give the number of the case too.")
    for mask in masks:
        set_dismissed(database, mask["digest"], not undo)
        plan_at_once(database, mask["series_uid"])
        if not undo:
            withdraw_results(database, uid, mask["patient_id"], f"a mask of it was {DISMISSED}")


def _dismiss_series(database: Database, uid: str, undo: bool) -> None:
    fetch = find_fetch(database, uid)
    if fetch is None or fetch["state"] in (DONE, UNROUTED):
        raise InputError(
            f"The node is not asking for a series {uid}. `radharm status` lists those that fail."
        )
    if undo and fetch["reason"] != GIVEN_UP:
        raise InputError(f"The series {uid} is not dismissed.")
    reason, due = ("", time.time()) if undo else (GIVEN_UP, None)
    update_fetch(database, uid, reason=reason, due=due, attempts=0)
    plan_at_once(database, uid, fetch["mask_series"])


def dismiss(
    config: ConfigSource = None,
    cases: Sequence[int] = (),
    masks: Sequence[str] = (),
    *,
    series: Sequence[str] = (),
    undo: bool = False,
) -> None:
    """Set cases or masks aside until other objects come for them. No file and no result is deleted.

    Args:
        config: The node's config.
        cases: Case numbers. If `masks` are given, these cases are kept, and only say whose masks are meant.
        masks: The SOPInstanceUIDs of RTSTRUCT or SEG objects.
        series: The UIDs of series that the PACS is not to be asked for any more.
        undo: Take an earlier dismissal back.
    """
    if not (cases or masks or series):
        raise InputError(
            "Name a case by its number, or give --mask UID or --series UID. See `radharm status`."
        )
    state = load_node_config(config, only=["node"]).node.state
    with open_database(state) as database, write_transaction(database):
        named = [numbered_case(database, number) for number in cases]
        for uid in masks:
            _dismiss_mask(database, uid.strip(), {case["patient_id"] for case in named}, undo)
        for uid in dict.fromkeys(series):
            _dismiss_series(database, uid.strip(), undo)
        if not masks:
            for case in named:
                _dismiss_case(database, case, undo)
