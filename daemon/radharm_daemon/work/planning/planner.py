"""Grouping related series into cases for each route, and explaining each series that gives none."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from radharm_daemon.config import NodeConfig
from radharm_daemon.core import (
    Case,
    Catalog,
    Header,
    Problem,
    assemble,
    text,
)
from radharm_daemon.intake.associations import Unfinished
from radharm_daemon.state.cases import DISMISSED
from radharm_daemon.state.names import name_of
from radharm_daemon.work.arrivals.objects import Series, content_digest
from radharm_daemon.work.arrivals.patient_ids import (
    may_be_a_correction,
    shares_uids_between_patients,
    without_masks_of_former_ids,
)
from radharm_daemon.work.retention import EXPIRED
from radharm_daemon.work.routes import Route, digest

log = logging.getLogger(__name__)

MOST_REASONS = 5
NO_ROUTE = "no route matches it"
NOT_ASSEMBLED = "its study cannot be assembled"
ONLY_COPIES = (
    "its images so far are copies of a few of another patient's. If the PatientID was corrected, send the "
    "whole series"
)
SHARED_UIDS = (
    "different images of several patients came under this series' UIDs, and each patient's are measured on "
    "their own. Check the sender or its anonymiser"
)


@dataclass(frozen=True)
class PlannedCase:
    """What a row of the cases table should hold, given the objects received so far.

    Attributes:
        route: The route's name. Empty for a row that only explains why a series gives no case.
        key: What identifies the row within its route.
        header: The header of its first object.
        title: What lists call it.
        uses: The UIDs of the series that it is made from.
        reason: Why it waits, failed or is skipped.
        state: Its state if it cannot start.
        inputs: Digests of its images and of its masks, as `IMAGES/MASKS`.
        cases: What a worker extracts: one case, or all that make up a wide row.
        objects: The digests of its files, images first.
        quiet_from: When its latest object came, which starts the quiet time. None if it cannot start.
        complete: No image that is still to come could change its result.
        as_listed: Its images are exactly those that its masks list.
        may_lack_slices: Its result depends on the whole series, and some of that may be still to come.
        still_sending: A transfer that may add to it is still open.
        broken_off: A transfer of its images broke off.
        held_back: Why it must wait for the rest of a series that is being fetched.
        awaits_mask: It is skipped for lack of a mask, which may still come.
    """

    route: str
    key: str
    header: Header
    title: str
    uses: set[str]
    reason: str
    state: str = "waiting"
    inputs: str = ""
    cases: Sequence[Case] = ()
    objects: Sequence[str] = ()
    quiet_from: float | None = None
    complete: bool = False
    as_listed: bool = False
    may_lack_slices: bool = False
    still_sending: bool = False
    broken_off: bool = False
    held_back: str = ""
    awaits_mask: bool = False

    @property
    def keeps_earlier_result(self) -> bool:
        """Whether it gives no result for a reason that casts no doubt on an earlier result."""
        return self.reason.startswith((NO_ROUTE, EXPIRED, NOT_ASSEMBLED))


def _title(headers: Sequence[Header], stack: str = "") -> str:
    """Describe a series, as in `CT "Thorax", 120 images`."""
    title = headers[0].modality or "Unknown"
    description = text(headers[0].tags, "SeriesDescription")
    if description:
        title += f' "{description}"'
    if stack:
        title += f" {stack}"
    if len(headers) > 1:
        title += f", {len(headers)} images"
    return title


def _study_key(case: Case) -> str:
    """Identify a case's study. Without a study UID, the patient and the frame of reference stand in."""
    patient_id, study_uid = case.identity["patient_id"], case.identity["study_uid"]
    if study_uid:
        return digest(patient_id, study_uid)
    frame = text(case.tags, "FrameOfReferenceUID")
    if patient_id and frame:
        return digest(patient_id, "frame", frame)
    return case.key


def _content_digests(headers: Iterable[Header]) -> list[str]:
    return sorted(map(content_digest, headers))


def _reason_not_to_start(headers: Sequence[Header], group: Mapping[str, Series]) -> str:
    """Say what must be sent before a case with these objects can start. Empty if nothing must."""
    deleted = [header for header in headers if header.location.path in group[header.series_uid].deleted]
    if deleted:
        # Masks are named, since a sender would not think of sending an earlier one again.
        to_send = [name_of(header) for header in deleted if header.is_mask]
        if len(to_send) < len(deleted):
            to_send.insert(0, "the images")
        return f"{EXPIRED}: {', '.join(to_send)}"
    for series_uid in {header.series_uid for header in headers}:
        if may_be_a_correction(group[series_uid].images_by_patient, headers[0].patient_id):
            return ONLY_COPIES
    return ""


def _reason_to_wait(case: Case, complete: bool) -> str:
    if not case.masks:
        return "it has no mask, and its segmenters need the whole series"
    arrival = case.arrival
    if arrival.absent:
        return f"{arrival.absent} of the {arrival.listed} images that its mask lists have not arrived"
    if not arrival.listed:
        return "its mask lists none of its images, so more may come"
    if complete:
        return "its images are changing"
    return "more images may come, and would change its features"


def _is_broken_off(case: Case, series: Series) -> bool:
    """Tell whether a transfer of a case's images broke off, and later ones have not made up for it."""
    if series.transfer is Unfinished.BROKEN:
        return True
    if series.to_resend is None:
        return False
    return series.to_resend > 0 or case.arrival.absent > 0


def _may_lack_slices(case: Case, route: Route) -> bool:
    """Tell whether slices that are still to come could change a case's result, unknown to its masks."""
    images = [header for header in case.headers if not header.is_mask]
    is_one_volume = len(images) == 1 and len(images[0].frames) > 1
    if is_one_volume or route.is_local(case.identity["modality"]):
        return False
    # A mask may list only the slices that it is drawn on. Scanners number a series from 1.
    starts_late = min(header.instance_number for header in images) > 1
    return starts_late or (route.corrects_across_slices and not case.arrival.complete)


def _plan_case(key: str, cases: Sequence[Case], route: Route, group: Mapping[str, Series]) -> PlannedCase:
    by_location = {header.location: header for case in cases for header in case.headers}
    images = [header for header in by_location.values() if not header.is_mask]
    masks = [header for header in by_location.values() if header.is_mask]
    headers = images + masks
    image_inputs = digest(_content_digests(images), [case.state for case in cases])
    first = cases[0]

    # Only a mask that lists the images shows that it was drawn on this series, and not on one still to come.
    series_is_certain = first.arrival.all_listed_arrived and not route.config.sequences
    relevant_series = [group[images[0].series_uid]] if series_is_certain else list(group.values())
    has_several_slices = len(images) > 1 or len(images[0].frames) > 1
    complete = series_is_certain and has_several_slices and route.is_local(first.identity["modality"])
    if route.recipe.segments(first):
        complete = False

    planned = PlannedCase(
        route=route.name,
        key=key,
        header=images[0],
        title=f"{_title(images, first.identity.get('stack', ''))}, route {route.name}",
        uses={header.series_uid for header in headers},
        reason=_reason_to_wait(first, complete),
        inputs=f"{image_inputs}/{digest(_content_digests(masks))}",
        cases=cases,
        objects=list(map(content_digest, headers)),
        quiet_from=max(series.arrived for series in relevant_series),
        complete=complete,
        as_listed=all(case.arrival.complete for case in cases),
        may_lack_slices=any(_may_lack_slices(case, route) for case in cases),
        still_sending=any(series.transfer is Unfinished.OPEN for series in relevant_series),
        broken_off=any(_is_broken_off(case, group[case.identity["series_uid"]]) for case in cases),
    )
    obstacle = _reason_not_to_start(headers, group)
    if obstacle:
        return replace(planned, reason=obstacle, quiet_from=None, complete=False)
    return planned


def _plan_route(route: Route, cases: Iterable[Case], group: Mapping[str, Series]) -> Iterator[PlannedCase]:
    """Plan the cases that a route matches. With `wide`, those of one study are planned as one."""
    by_key = defaultdict(list)
    for case in cases:
        if not route.mismatch(case.tags, group[case.identity["series_uid"]].senders):
            key = _study_key(case) if route.config.wide else case.key
            by_key[key].append(case)
    for key, together in by_key.items():
        yield _plan_case(key, together, route, group)


def _explanation(series: Series, state: str, reasons: Iterable[str]) -> PlannedCase:
    """Make the row that says why a series gives no case, or what is wrong with a part of it."""
    distinct = dict.fromkeys(reasons)
    reason = "; ".join(list(distinct)[:MOST_REASONS])
    if state == "waiting" and series.deleted:
        state, reason = "skipped", EXPIRED
    headers = series.headers or series.dismissed
    inputs = digest(_content_digests(headers))
    return PlannedCase("", series.uid, headers[0], _title(headers), {series.uid}, reason, state, inputs)


def _first_image(series: Series) -> Header | None:
    return next((header for header in series.headers if header.kind == "image"), None)


def _why_no_route_matches(series: Series, routes: Mapping[str, Route]) -> str | None:
    """Give each route's reason for not taking a series of images, or None if a route takes it."""
    image = _first_image(series)
    if image is None:
        return None
    reasons = []
    for name, route in routes.items():
        mismatch = route.mismatch(image.tags, series.senders)
        if not mismatch:
            return None
        reasons.append(f"{name!r} {mismatch}")
    return f"{NO_ROUTE}: {'; '.join(reasons)}"


def _explain_series(
    series: Series,
    problems: Sequence[Problem],
    waiting: Sequence[Problem],
    routes: Mapping[str, Route],
    is_used: bool,
) -> PlannedCase | None:
    """Explain what is wrong with a series, if anything is. Objects still to come can solve `waiting`."""
    if not series.headers:
        if not series.dismissed:
            return None
        reasons = [f"{name_of(mask)} was {DISMISSED}" for mask in series.dismissed]
        return _explanation(series, "skipped", reasons)
    if not series.headers[0].series_uid:
        cause = series.headers[0].damage or "it has no SeriesInstanceUID"
        return _explanation(
            series, "failed", [f"an object from {' at '.join(series.senders[::-1])}: {cause}"]
        )

    faults, awaited = [], []
    if shares_uids_between_patients(series.images_by_patient):
        log.warning("Series %s: %s", series.uid, SHARED_UIDS)
        faults.append(SHARED_UIDS)
    for problem in problems:
        if problem.failed and problem in waiting:
            awaited.append(problem.reason)
        elif problem.failed:
            faults.append(problem.reason)
    if faults:
        return _explanation(series, "failed", faults)
    no_route = None if is_used else _why_no_route_matches(series, routes)
    if no_route:
        return _explanation(series, "skipped", [no_route])
    if awaited:
        return _explanation(series, "waiting", awaited)
    if problems and not is_used:
        skipped = _explanation(series, "skipped", [problem.reason for problem in problems])
        return replace(skipped, awaits_mask=_first_image(series) is not None)
    return None


def _plan(group: Mapping[str, Series], config: NodeConfig, routes: Mapping[str, Route]) -> list[PlannedCase]:
    headers = [header for series in group.values() for header in series.headers if header.series_uid]
    headers = without_masks_of_former_ids(headers)
    catalogs: dict[str, Catalog] = {}
    planned: list[PlannedCase] = []
    for route in routes.values():
        if route.imaging not in catalogs:
            by_frame = config.node.pair_by_frame_of_reference
            catalogs[route.imaging] = assemble(headers, route.config, by_frame=by_frame)
        cases = route.recipe.cases_in(catalogs[route.imaging])
        planned += _plan_route(route, cases, group)
    used = {uid for case in planned for uid in case.uses}
    problems, waiting = defaultdict(list), []
    for catalog in catalogs.values():
        waiting += catalog.waiting
        for problem in catalog.problems:
            was_segmented = problem.series_uid in used and problem in catalog.lacking_masks
            if not was_segmented:
                problems[problem.series_uid].append(problem)
    for uid, series in group.items():
        explanation = _explain_series(series, problems[uid], waiting, routes, is_used=uid in used)
        if explanation:
            planned.append(explanation)
    return planned


def plan(group: Mapping[str, Series], config: NodeConfig, routes: Mapping[str, Route]) -> list[PlannedCase]:
    """Plan a row for each case under each route that matches it, and one for each series with a problem."""
    try:
        return _plan(group, config, routes)
    except Exception as error:  # one odd study must not stop the node
        log.exception("Series %s: %s", min(group), NOT_ASSEMBLED)
        reason = f"{NOT_ASSEMBLED} ({type(error).__name__}: {error})"
        return [_explanation(series, "failed", [reason]) for series in group.values() if series.headers]
