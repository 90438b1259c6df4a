"""Wording why a case's ROIs gave no rows, and which of its masks is at fault."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from radharm_daemon.core import Case, CaseResult, Problem, list_rois, matching
from radharm_daemon.state.cases import SPARE


def _describe(problems: Iterable[Problem]) -> list[str]:
    """State each reason once, together with the ROIs that it applies to."""
    rois_by_reason: dict[str, list[str]] = {}
    for problem in problems:
        rois = rois_by_reason.setdefault(problem.reason, [])
        if problem.roi_name:
            rois.append(repr(problem.roi_name))
    return [f"ROI {', '.join(rois)}: {reason}" if rois else reason for reason, rois in rois_by_reason.items()]


def _traced_to_masks(result: CaseResult, cases: Sequence[Case], rois: Sequence[str] | None) -> list[Problem]:
    """Name each problem's mask, and add a problem for each faulty mask that others have made spare."""
    listed = [entry for case in cases for entry in list_rois(case)[0]]
    entries = [entry for entry in listed if not rois or matching(entry.names, rois)]
    faulty = {problem.roi_name for problem in result.problems} - {row["roi_name"] for row in result.rows}
    sound: dict[str, set[str]] = defaultdict(set)
    for one in entries:
        if one.row_name not in faulty:
            sound[one.mask.path].add(one.name.casefold())

    problems, spare = [], []
    for problem in result.problems:
        entry = next((one for one in entries if one.row_name == problem.roi_name), None)
        named = (mask.path for case in cases for mask in case.masks if mask.path in problem.reason)
        path = entry.mask.path if entry else next(named, "")
        elsewhere = {name for other, names in sound.items() if other != path for name in names}
        is_redrawn = entry.name.casefold() in elsewhere if entry else bool(path and elsewhere)
        if is_redrawn and sound[path] <= elsewhere:
            spare.append(replace(problem, reason=f"{path} {SPARE}", roi_name=""))
        elif is_redrawn and not problem.failed:
            continue  # The mask is needed for its other ROIs, and nothing is left to mend.
        elif path not in problem.reason:
            problem = replace(problem, reason=f"{problem.reason}, in {path}")
        problems.append(problem)
    return problems + spare


def failures_and_skips(
    result: CaseResult, cases: Sequence[Case], rois: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Say why ROIs could not be measured, and why others were left out. `rois` are the route's patterns."""
    problems = result.problems
    if problems and any(len(case.masks) > 1 for case in cases):
        problems = _traced_to_masks(result, cases, rois)
    failures = _describe(problem for problem in problems if problem.failed)
    return failures, _describe(problem for problem in problems if not problem.failed)
