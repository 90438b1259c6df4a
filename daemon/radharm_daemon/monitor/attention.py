"""What needs an administrator's attention, each with its reason and the step that mends it."""

import re
from dataclasses import dataclass
from pathlib import Path

from radharm_daemon.core import lacks_value, shell_word
from radharm_daemon.state.cases import DISMISSED, SPARE
from radharm_daemon.state.database import Database
from radharm_daemon.state.fetches import FETCHING, NOT_FETCHED
from radharm_daemon.state.lists import Item, needing_attention
from radharm_daemon.state.names import with_named_objects
from radharm_daemon.state.results import current_result
from radharm_daemon.state.spool import IMAGES_DELETED

SHOWN = 50

_CHECK_THE_PACS = (
    "Check that the PACS runs, has the series, and knows this node's AE title, address and port. "
    "The node keeps asking. To ask now, run `radharm retry`."
)
_THEN_RESEND = "Exports follow at once. For new reports, restart the node and run `radharm retry --outdated`."


@dataclass(frozen=True)
class Kind:
    """One kind of item: its heading and the next step. Its query is in `state.lists`."""

    heading: str
    next_step: str


KINDS = {
    "failed": Kind(
        "Failed cases",
        "Send the missing or mended objects. If the cause lay in the node, run `radharm retry {case}`.",
    ),
    "files": Kind(
        "Watched files that cannot be taken",
        "Replace or remove the file, or let the node's user read it. Then run `radharm retry`.",
    ),
    "undelivered": Kind(
        "Failed deliveries",
        "Check the route's `outputs` and the receiver's settings. Then run `radharm retry {case}`.",
    ),
    "retrying": Kind(
        "Deliveries that are being retried",
        "Check that the receiver runs and can be reached. The node keeps trying.",
    ),
    "fetching": Kind(
        "Series that could not be fetched yet",
        _CHECK_THE_PACS + " To give it up, run `radharm dismiss --series {series}`.",
    ),
    "waiting": Kind(
        "Waiting cases",
        "Send what is missing. If it will never come, run `radharm dismiss {case}`.",
    ),
    "uncorrected": Kind(
        "Results that are not corrected",
        f"Give the route a model that covers such scans. {_THEN_RESEND}",
    ),
    "empty": Kind(
        "Cases with an empty ROI",
        "Draw the ROI and send the mask again. If it is not wanted, leave it out of the route's `rois`.",
    ),
}


_MASK = r'mask (?:".*?" \()?(\d+(?:\.\d+)+)\)?'


def _for_masks(pattern: str, reason: str, options: str = "") -> str:
    """Give the `dismiss` command for each mask that a pattern finds in a reason."""
    uids = dict.fromkeys(re.findall(pattern, reason))
    return " and ".join(f"`radharm dismiss --mask {uid}{options}`" for uid in uids)


def undo_step(case: Item) -> str:
    """Say how to take back the dismissal for which a case is skipped; empty for other cases."""
    if case["reason"] == DISMISSED:
        return f"To take it up again, run `radharm dismiss {case['case']} --undo`."
    masks = _for_masks(f"{_MASK} was {DISMISSED}", case["reason"], " --undo")
    return masks and f"To use it again, run {masks}."


def _next_step(kind: str, reason: str) -> str:
    if spare := _for_masks(f"{_MASK} {SPARE}", reason):
        return f"Another mask has taken its place. To set the faulty one aside, run {spare}."
    if kind == "waiting" and "It starts once nothing has come" in reason:
        return "Wait. To start it now, run `radharm retry {case}`."
    if kind == "waiting" and "still connected" in reason:
        return "Wait for the sender to finish."
    if reason.startswith(FETCHING):
        return "Wait for the PACS to send them."
    if reason.startswith(NOT_FETCHED) and "no route" not in reason:
        return _CHECK_THE_PACS + " To give it up, run `radharm dismiss {case}`."
    if IMAGES_DELETED in reason:
        return "Send the images and masks again. The report then follows by itself."
    if kind == "undelivered" and "no StudyInstanceUID" in reason:
        return "Send the series with a StudyInstanceUID. Its features are in exports all the same."
    if kind == "failed" and "no ROI matched" in reason:
        return "Change the route's `rois`, restart the node and run `radharm retry {case}`."
    if kind == "failed" and (masks := _for_masks(_MASK, reason)):
        return f"{KINDS[kind].next_step} To do without the mask, run {masks}."
    if kind == "uncorrected" and lacks_value(reason):
        if "acq_" in reason:
            return "Send images whose headers hold this setting, or give the route a model that needs none."
        return f"Enter the patient's value in the joined table. {_THEN_RESEND}"
    return KINDS[kind].next_step


def listed(
    database: Database, state: Path, kind: str, limit: int = SHOWN, skip: int = 0, patient: str = ""
) -> list[Item]:
    """List the items of a kind, the latest first, each with its `kind` and `next_step`."""
    items = needing_attention(database, kind, limit, skip, patient)
    for item in items:
        if isinstance(item["title"], bytes):
            item["title"] = item["title"].decode(errors="replace")
        # Reasons that were stored under format 1 hold paths.
        item["reason"] = with_named_objects(database, state, item["reason"])
        item["kind"] = kind
        step = _next_step(kind, item["reason"])
        # Dismissing a case that has a result would take its sound ROIs out of exports.
        if kind == "failed" and not current_result(database, item["case"]):
            step += " To give the case up, run `radharm dismiss {case}`."
        item["next_step"] = step.format(**item)
    return items


_NEEDS_CONFIG = re.compile(r"`(radharm (?:dismiss|export|extend|retry)\b[^`]*)`")


def with_config(advice: str, config_file: Path | None) -> str:
    """Name the config in each command, between backticks, that finds the node by it."""
    if config_file is None:
        return advice
    return _NEEDS_CONFIG.sub(lambda command: f"`{command[1]} -c {shell_word(config_file)}`", advice)
