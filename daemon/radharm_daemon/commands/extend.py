"""Extending a route's model by the new batches among the node's own scans."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from radharm_daemon.config import NodeConfig
from radharm_daemon.core import (
    MACHINE_CHANGE,
    Case,
    InputError,
    Model,
    NothingToAdoptError,
    Recipe,
    adopt_cases,
    nearest,
)
from radharm_daemon.monitor.changes import SCANS_COMPARED, is_absorbed_by
from radharm_daemon.outputs.export import export
from radharm_daemon.state.changes import LatestScan, label_for_model, latest_of_each_period, source_of
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.series import related_series
from radharm_daemon.state.spool import Spool
from radharm_daemon.work.arrivals.objects import Objects
from radharm_daemon.work.planning.planner import plan
from radharm_daemon.work.routes import Route, header_keywords
from radharm_daemon.work.tasks import CaseTask, extract_after


class _Stored(NamedTuple):
    """A result whose images the node still has, with the label of the change that it came after."""

    scan: LatestScan
    change: str
    task: CaseTask


def extend(config: NodeConfig, routes: Mapping[str, Route], name: str) -> Model:
    """Give a copy of a route's model that has adopted its unseen protocols and its machines' changes."""
    route = routes.get(name)
    if route is None or route.model is None:
        with_models = [route.name for route in routes.values() if route.model]
        raise InputError(f"There is no route {name!r} with a model. {nearest(name, with_models)}")
    if not route.corrects_images:
        return route.model.adopt(export(config, raw=True, route=name))
    with open_database(config.node.state) as database:
        stored = list(_stored_scans(database, config, routes, name))
        if not stored:
            raise InputError(f"The node holds no images of the route {name!r}, and its model needs some.")
        model = adopt_cases(route.model, _labelled(stored), route.recipe)
        trial = replace(route, recipe=Recipe.from_config(route.config, model))
        new = {one.change for one in stored if one.change and not route.has_adopted(one.change)}
        failed = {change for change in new if _is_left_uncorrected(database, trial, change, stored)}
    if not failed:
        return model
    try:
        others = [one._replace(change="") if one.change in failed else one for one in stored]
        return adopt_cases(route.model, _labelled(others), route.recipe)
    except NothingToAdoptError:
        raise InputError(
            f"{model.images.names} cannot make the scans after the change like the earlier ones. Undo the "
            "change at the machine, or fit a model that also has noise_match or a feature corrector."
        ) from None


def _stored_scans(
    database: Database, config: NodeConfig, routes: Mapping[str, Route], name: str
) -> Iterator[_Stored]:
    objects = Objects(config, database, Spool(config.node.state, 0), header_keywords(routes))
    for scan in latest_of_each_period(database, name, SCANS_COMPARED):
        with database:
            group = objects.load(sorted(related_series(database, scan["series_uid"])))
        for entry in plan(group, config, routes):
            if (entry.route, entry.inputs) == (name, scan["inputs"]) and entry.quiet_from is not None:
                change = label_for_model(scan["change"], scan["verdict"])
                yield _Stored(scan, change, CaseTask(name, entry.cases))


def _labelled(stored: list[_Stored]) -> list[Case]:
    return [
        replace(case, identity={**case.identity, MACHINE_CHANGE: one.change or None})
        for one in stored
        for case in one.task.cases
    ]


def _is_left_uncorrected(database: Database, trial: Route, change: str, stored: list[_Stored]) -> bool:
    """Whether only an image corrector has adopted a change, and fails to undo it."""
    if trial.has_feature_batch(change) or not trial.change_for_images(change):
        return False
    later = [one for one in stored if one.change == change]
    matched = {one.scan["id"]: extract_after(change, one.task, trial).matched for one in later}
    return not is_absorbed_by(database, source_of(later[0].scan), trial, matched)
