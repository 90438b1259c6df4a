"""What the fetching worker does: find the study that holds a series, and have a series sent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from radharm_daemon.config import NodeConfig
from radharm_daemon.pacs.client import (
    Moved,
    PacsClient,
    PacsError,
    RemoteSeries,
    Study,
    why_not_exact,
)
from radharm_daemon.pacs.selection import has_route, takes_masks_of


@dataclass(frozen=True)
class Locate:
    """Find a series that a mask names. `study_uid` and `patient_id` are the mask's."""

    series_uid: str
    study_uid: str
    patient_id: str


@dataclass(frozen=True)
class Move:
    """Have a series sent."""

    series_uid: str
    study_uid: str


@dataclass(frozen=True)
class Located:
    """Whether the PACS has a series, and what to fetch for it. That is nothing if no route wants it."""

    exists: bool
    to_fetch: Sequence[RemoteSeries] = ()


Answer = Located | Moved | PacsError


def _studies_to_search(client: PacsClient, task: Locate) -> Iterator[Study]:
    """Yield the mask's study, then the patient's others: a planning system may save a mask in a new one."""
    if not why_not_exact("StudyInstanceUID", task.study_uid):
        for study in client.studies({"StudyInstanceUID": task.study_uid}):
            is_anothers = study.patient_id and task.patient_id and study.patient_id != task.patient_id
            if not is_anothers:
                yield study
    if not why_not_exact("PatientID", task.patient_id):
        for study in client.studies({"PatientID": task.patient_id}):
            if study.uid != task.study_uid:
                yield study


def _locate(client: PacsClient, task: Locate, config: NodeConfig) -> Located:
    for study in _studies_to_search(client, task):
        in_study = {series.uid: series for series in client.series(study)}
        named = in_study.get(task.series_uid)
        if named:
            others = [series for series in in_study.values() if takes_masks_of(series, named, config)]
            if others or has_route(named, config):
                return Located(True, [named, *others])
            return Located(True)
    return Located(False)


def start_fetch_worker(config: NodeConfig) -> Callable[[Locate | Move], Answer]:
    """Prepare a worker process, and return the function that it calls for each request."""
    client = PacsClient(config.node)

    def ask(task: Locate | Move) -> Answer:
        try:
            with closing(client):
                if isinstance(task, Move):
                    return client.move(task.study_uid, task.series_uid)
                return _locate(client, task, config)
        except PacsError as error:
            return error

    return ask
