"""What related series amount to: cases for each route, when they may start, and what gives none."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from radharm.errors import Problem
from radharm.imaging import Case, Header, assemble
from radharm.imaging.dicom.header import text
from radharm_daemon.config import NodeConfig
from radharm_daemon.dismiss import DISMISSED
from radharm_daemon.intake.associations import Unfinished
from radharm_daemon.work.chains import Chain, digest
from radharm_daemon.work.objects import Series, content_digest, name_of
from radharm_daemon.work.patient_ids import (
    may_be_a_correction,
    shares_uids_between_patients,
    without_masks_of_former_ids,
)
from radharm_daemon.work.retention import EXPIRED

log = logging.getLogger(__name__)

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
class Entry:
    """A row of the cases table, as the objects at hand call for it.

    It may start once its series have been quiet since `quiet_from`, and never if that is None. If it is
    `complete`, no image that is still to come could change its result. If it is `as_listed`, its images are
    just those that its masks list. `still_sending` and `broken_off` tell of the transfers that brought it.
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
    still_sending: bool = False
    broken_off: bool = False
    awaits_mask: bool = False

    @property
    def blocked(self) -> bool:
        """Whether it gives no result for a cause that says nothing against an earlier one."""
        return self.reason.startswith((NO_ROUTE, EXPIRED, NOT_ASSEMBLED))


def _title(headers: Sequence[Header], label: str = "") -> str:
    first = headers[0]
    description = text(first.tags, "SeriesDescription")
    name = [first.modality or "Unknown", description and f'"{description}"', label]
    count = f"{len(headers)} images" if len(headers) > 1 else ""
    return ", ".join(filter(None, [" ".join(filter(None, name)), count]))


def _study_key(case: Case) -> str:
    """Where the study has no UID, only a patient's frame of reference shows what belongs together."""
    patient_id, study_uid = case.identity["patient_id"], case.identity["study_uid"]
    if study_uid:
        return digest(patient_id, study_uid)
    frame = text(case.tags, "FrameOfReferenceUID")
    return digest(patient_id, "frame", frame) if patient_id and frame else case.key


def _units(cases: Iterable[Case], wide: bool) -> dict[str, list[Case]]:
    """A wide row needs all of a study's sequences. Otherwise each case stands alone."""
    units = defaultdict(list)
    for case in cases:
        units[_study_key(case) if wide else case.key].append(case)
    return units


def _expired(deleted: Sequence[Header]) -> str:
    """Names what must come again, since a sender would not think of an earlier mask."""
    wanted = [name_of(header) for header in deleted if header.is_mask]
    if len(wanted) < len(deleted):
        wanted.insert(0, "the images")
    return f"{EXPIRED}: {', '.join(wanted)}"


def _awaited(case: Case, local: bool) -> str:
    if case.arrival.absent:
        return (
            f"{case.arrival.absent} of the {case.arrival.listed} images that its mask lists have not arrived"
        )
    if not case.arrival.listed:
        return "its mask lists none of its images, so more may come"
    return "its images are changing" if local else "more images may come, and would change its features"


def _entry(key: str, cases: Sequence[Case], chain: Chain, group: Mapping[str, Series]) -> Entry:
    headers = list({header.location: header for case in cases for header in case.headers}.values())
    images, masks = ([header for header in headers if header.is_mask == wanted] for wanted in (False, True))
    inputs = digest(sorted(map(content_digest, images)), [case.state for case in cases])
    inputs += "/" + digest(sorted(map(content_digest, masks)))
    case, uses = cases[0], {header.series_uid for header in headers}
    # Only a mask that lists the images shows that it was drawn on this series, and not on one still to come.
    certain = case.arrival.all_listed_arrived and not chain.config.sequences
    local = (
        certain and chain.is_local(case.identity["modality"]) and sum(len(one.frames) for one in images) > 1
    )
    watched = [group[images[0].series_uid]] if certain else group.values()
    deleted = [header for header in headers if header.location.path in group[header.series_uid].deleted]
    obstacle = _expired(deleted) if deleted else ""
    for series_uid in uses:
        if may_be_a_correction(group[series_uid].images_by_patient, images[0].patient_id):
            obstacle = ONLY_COPIES
    whole = not obstacle
    return Entry(
        route=chain.route.name,
        key=key,
        header=images[0],
        title=f"{_title(images, case.identity.get('stack', ''))}, route {chain.route.name}",
        uses=uses,
        reason=obstacle or _awaited(case, local),
        inputs=inputs,
        cases=cases,
        objects=[content_digest(header) for header in (*images, *masks)],
        quiet_from=max(series.arrived for series in watched) if whole else None,
        complete=local and whole,
        as_listed=all(one.arrival.complete for one in cases),
        still_sending=any(series.transfer is Unfinished.OPEN for series in watched),
        broken_off=any(group[image.series_uid].transfer is Unfinished.BROKEN for image in images),
    )


def _remark(series: Series, state: str, reasons: Iterable[str]) -> Entry:
    """Why a series gives no case, or what is wrong with a part of it."""
    reason = "; ".join(list(dict.fromkeys(reason.removeprefix("skipped: ") for reason in reasons))[:5])
    if state == "waiting" and series.deleted:
        state, reason = "skipped", EXPIRED
    headers = series.headers or series.dismissed
    inputs = digest(sorted(map(content_digest, headers)))
    return Entry("", series.uid, headers[0], _title(headers), {series.uid}, reason, state, inputs)


def _unrouted(series: Series, chains: Mapping[str, Chain]) -> str | None:
    """What each route has against a series of images, unless one takes it."""
    image = next((header for header in series.headers if header.kind == "image"), None)
    if image is None:
        return None
    objections = {name: chain.objection(image.tags, series.senders) for name, chain in chains.items()}
    told = "; ".join(f"{name!r} {objection}" for name, objection in objections.items())
    return f"{NO_ROUTE}: {told}" if all(objections.values()) else None


def _remarks(
    series: Series, problems: Sequence[Problem], waiting: Sequence[Problem], unrouted: str | None, used: bool
) -> Iterator[Entry]:
    failed = [problem for problem in problems if problem.failed]
    broken = [problem.reason for problem in failed if problem not in waiting]
    if shares_uids_between_patients(series.images_by_patient):
        log.warning("Series %s: %s", series.uid, SHARED_UIDS)
        broken.insert(0, SHARED_UIDS)
    if broken:
        yield _remark(series, "failed", broken)
    elif unrouted:
        yield _remark(series, "skipped", [unrouted])
    elif failed:
        yield _remark(series, "waiting", [problem.reason for problem in failed])
    elif problems and not used:
        remark = _remark(series, "skipped", [problem.reason for problem in problems])
        yield replace(remark, awaits_mask=any(header.kind == "image" for header in series.headers))


def _entries(group: Mapping[str, Series], config: NodeConfig, chains: Mapping[str, Chain]) -> list[Entry]:
    headers = [header for series in group.values() for header in series.headers if header.series_uid]
    catalog = assemble(
        without_masks_of_former_ids(headers), config, by_frame=config.node.pair_by_frame_of_reference
    )
    entries = []
    for chain in chains.values():
        taken = [
            case
            for case in catalog.cases
            if not chain.objection(case.tags, group[case.identity["series_uid"]].senders)
        ]
        entries += [_entry(key, cases, chain, group) for key, cases in _units(taken, config.wide).items()]
    used = {uid for entry in entries for uid in entry.uses}
    problems = defaultdict(list)
    for problem in catalog.problems:
        problems[problem.series_uid].append(problem)
    for uid, series in group.items():
        if not series.headers:
            if series.dismissed:
                entries.append(
                    _remark(
                        series, "skipped", [f"{name_of(mask)} was {DISMISSED}" for mask in series.dismissed]
                    )
                )
            continue
        if not series.headers[0].series_uid:
            cause = series.headers[0].damage or "it has no SeriesInstanceUID"
            entries.append(
                _remark(series, "failed", [f"an object from {' at '.join(series.senders[::-1])}: {cause}"])
            )
            continue
        unrouted = None if uid in used else _unrouted(series, chains)
        entries += _remarks(series, problems[uid], catalog.waiting, unrouted, uid in used)
    return entries


def plan(group: Mapping[str, Series], config: NodeConfig, chains: Mapping[str, Chain]) -> list[Entry]:
    """An entry for each case and each route that matches it, and one for each series with a problem."""
    try:
        return _entries(group, config, chains)
    except Exception as error:  # one odd study must not stop the node
        log.exception("Series %s: %s", min(group), NOT_ASSEMBLED)
        reason = f"{NOT_ASSEMBLED} ({type(error).__name__}: {error})"
        return [_remark(series, "failed", [reason]) for series in group.values() if series.headers]
