"""The pages, downloads, health check and metrics. They change no case and no result."""

import re
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from radharm_daemon.core import MACHINE_CHANGE, STATUS, RadharmError, gravity, write_table
from radharm_daemon.monitor import attention, trends
from radharm_daemon.monitor.attention import KINDS, SHOWN, with_config
from radharm_daemon.monitor.drift import LIMIT, USUAL, describe_change
from radharm_daemon.monitor.overview import overview
from radharm_daemon.outputs.export import export, measured_rows
from radharm_daemon.state.cases import find_case
from radharm_daemon.state.changes import changes_found
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.deliveries import deliveries_of
from radharm_daemon.state.lists import (
    CASE_STATES,
    Item,
    cases_in,
    count_current_results,
    exactness,
    ids_listed_instead,
    latest_results,
)
from radharm_daemon.state.names import masks_of_result, with_named_objects
from radharm_daemon.state.results import (
    ResultRow,
    Row,
    find_picture,
    find_result,
    load_outcome,
    results_of_case,
)
from radharm_daemon.state.routes import stored_config
from radharm_daemon.web import metrics
from radharm_daemon.web.buttons import Buttons, with_buttons
from radharm_daemon.web.live_config import LiveConfig

RESULTS_A_PAGE = 20
# The home page shows this many of each kind that needs attention, and links to the rest.
ATTENTION_A_KIND = 10
LARGEST_NUMBER = 2**53


def _number(text: object, default: int) -> int:
    """Read a number from the address, and cap it at what SQLite can hold."""
    digits = str(text)
    if not digits.isdecimal():
        return default
    return min(int(digits[:17]), LARGEST_NUMBER)


def _differs(made: Row, present: Mapping[Any, Any], features: Sequence[str]) -> bool:
    """Whether a row's status or values have changed since it was made, beyond rounding."""
    change_was_found_later = MACHINE_CHANGE in present and MACHINE_CHANGE not in made
    if gravity(made[STATUS]) != gravity(present[STATUS]) and not change_was_found_later:
        return True
    before = pd.Series([made.get(name) for name in features], dtype=float)
    after = pd.Series([present.get(name) for name in features], dtype=float)
    return not np.allclose(before, after, rtol=1e-9, atol=0, equal_nan=True)


def _words(name: object) -> list[str]:
    """Cut a name where a line may break: after a separator, and between the words of `RunEntropy`."""
    return re.split(r"(?<=[_^./\\])|(?<=[a-z]{2})(?=[A-Z][a-z])", str(name or ""))


def _without_backticks(reason: str) -> str:
    """Drop the marks around a command. A reason quotes DICOM headers, so none of it is set as code."""
    return re.sub(r"`(radharm [^`]*)`", r"\1", reason)


class Pages:
    """The status page's request handlers.

    Args:
        live: The config and models as they are on disk.
        troubles: Lists what keeps the node from working.
        received: The running counts of objects stored and refused, for each way in.
    """

    def __init__(self, live: LiveConfig, troubles: Callable[[], list[str]], *received: Sequence[int]) -> None:
        self._live, self._troubles = live, troubles
        self._options, self._state = live.config.node, live.config.node.state
        self._metrics = metrics.registry(self._options, received, self._trends)
        self._cached_trends: tuple[object, list[trends.Trend]] = (None, [])
        self._exporting = threading.Lock()
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters["time"] = lambda seconds: (
            f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
        )
        self._templates.filters["number"] = lambda value: f"{value:.6g}" if pd.notna(value) else ""
        self._templates.filters["words"] = _words
        self._templates.filters["described"] = describe_change
        self._templates.filters["plain"] = _without_backticks
        config_file = live.config_file.absolute() if live.config_file else None
        self._templates.filters["with_config"] = lambda advice: with_config(advice, config_file)
        self._templates.filters["with_buttons"] = lambda advice, case: with_buttons(advice, live.routes, case)
        self._templates.filters["undo_step"] = attention.undo_step
        self._templates.globals.update(
            writable=self._options.web.writable, kinds=KINDS, usual=USUAL, limit=LIMIT
        )

    def app(self, *more_routes: Route) -> Starlette:
        routes = {
            "/": self.home,
            "/cases/{state}": self.cases,
            "/attention/{kind}": self.needing_attention,
            "/results/{id}": self.result,
            "/results/{id}/{position}.png": self.picture,
            "/export.csv": self.download,
            "/style.css": self.style,
            "/healthz": self.health,
            "/metrics": self.metrics,
        }
        pages = [Route(path, page) for path, page in routes.items()]
        return Starlette(routes=[*pages, *Buttons(self._live, self.render).routes(), *more_routes])

    def render(self, template: str, **values: Any) -> Response:
        page = self._templates.get_template(template).render(
            ae_title=self._options.dicom.ae_title,
            troubles=self._troubles(),
            behind=self._live.trouble,
            models={name: route.model for name, route in self._live.routes.items() if route.model},
            **values,
        )
        return HTMLResponse(page)

    def _search_cases(self, database: Database, patient: str) -> list[Item]:
        """Search the cases that wait, run, have failed or were skipped for a part of a patient's ID."""
        found = []
        for kind in KINDS:
            found += attention.listed(database, self._state, kind, SHOWN + 1, patient=patient)
        listed = {item["case"] for item in found}
        others = cases_in(database, ["queued", "running", "skipped"], SHOWN + 1, patient=patient)
        others = [case for case in others if case["case"] not in listed]
        found += self._with_names(database, others)
        return sorted(found, key=lambda item: -exactness(item["patient_id"], patient))

    def _with_names(self, database: Database, cases: list[Item]) -> list[Item]:
        for case in cases:
            case["reason"] = with_named_objects(database, self._state, case["reason"])
        return cases

    def _trends(self, database: Database) -> list[trends.Trend]:
        """Return the trends. They read every result, so they are cached until a result changes."""
        version = (count_current_results(database), self._live.assessed)
        if self._cached_trends[0] != version:
            self._cached_trends = (version, trends.trends(database))
        return self._cached_trends[1]

    def home(self, request: Request) -> Response:
        self._live.refresh()
        patient = request.query_params.get("patient", "").strip()
        before = _number(request.query_params.get("before"), LARGEST_NUMBER)
        with open_database(self._state) as database:
            results = latest_results(database, before, RESULTS_A_PAGE + 1, patient)
            found = {
                "results": results[:RESULTS_A_PAGE],
                "more": len(results) > RESULTS_A_PAGE,
                "patient": patient,
                "other_ids": [],
            }
            if patient:
                cases = self._search_cases(database, patient)
                if not cases and not results:
                    found["other_ids"] = ids_listed_instead(database, patient, SHOWN)
                best_result = max((exactness(one["patient_id"], patient) for one in results), default=0)
                best_case = max((exactness(one["patient_id"], patient) for one in cases), default=0)
                found["results_first"] = best_result > best_case
                return self.render("search.html", cases=cases[:SHOWN], too_many=len(cases) > SHOWN, **found)
            now = overview(database, self._options)
            return self.render(
                "home.html", now=now, a_kind=ATTENTION_A_KIND, trends=self._trends(database), **found
            )

    def _list(self, heading: str, items: list[Item], skip: int) -> Response:
        older = skip + SHOWN if len(items) > SHOWN else None
        return self.render("cases.html", heading=heading, cases=items[:SHOWN], older=older)

    def cases(self, request: Request) -> Response:
        state, skip = request.path_params["state"], _number(request.query_params.get("skip"), 0)
        if state not in CASE_STATES:
            raise HTTPException(404)
        with open_database(self._state) as database:
            if state in KINDS:
                cases = attention.listed(database, self._state, state, SHOWN + 1, skip)
            else:
                cases = self._with_names(database, cases_in(database, [state], SHOWN + 1, skip))
        return self._list(f"Cases: {state}", cases, skip)

    def needing_attention(self, request: Request) -> Response:
        kind, skip = request.path_params["kind"], _number(request.query_params.get("skip"), 0)
        if kind not in KINDS:
            raise HTTPException(404)
        self._live.refresh()
        with open_database(self._state) as database:
            items = attention.listed(database, self._state, kind, SHOWN + 1, skip)
        return self._list(KINDS[kind].heading, items, skip)

    def result(self, request: Request) -> Response:
        self._live.refresh()
        with open_database(self._state) as database:
            result = find_result(database, _number(request.path_params["id"], 0))
            if result is None:
                raise HTTPException(404)
            outcome = load_outcome(database, result["id"])
            routes = self._live.routes
            route = routes.get(result["route"])
            rows = measured_rows([result], routes).to_dict("records")
            # The rows of table augmenters follow the measured ones, and are not shown.
            pairs = zip(outcome.finished, rows, strict=False)
            return self.render(
                "result.html",
                result={**result, "yaml": stored_config(database, result["config_id"])},
                outcome=outcome,
                rows=rows,
                masks=masks_of_result(database, outcome.objects),
                case=find_case(database, result["case_id"]),
                harmonized=set(route.model.features if route and route.model else ()),
                changed=any(_differs(made, present, outcome.features) for made, present in pairs),
                failures=[with_named_objects(database, self._state, one) for one in outcome.failures],
                machine_changes=[
                    one
                    for one in changes_found(database)
                    if (one["route"], one["change"]) == (result["route"], result["change"])
                ],
                versions=results_of_case(database, result["case_id"]),
                deliveries=deliveries_of(database, result["id"]),
            )

    def picture(self, request: Request) -> Response:
        with open_database(self._state) as database:
            result_id, position = (_number(request.path_params[part], -1) for part in ("id", "position"))
            found = find_picture(database, result_id, position)
        if found is None:
            raise HTTPException(404)
        return Response(found, media_type="image/png")

    def _chosen_result(self, text: str) -> ResultRow:
        if not text.isdecimal():
            raise HTTPException(400, "`result` must be a result's number.")
        with open_database(self._state) as database:
            found = find_result(database, _number(text, 0))
        if found is None:
            raise HTTPException(404, "There is no such result.")
        return found

    def download(self, request: Request) -> Response:
        raw, only, name = "raw" in request.query_params, None, "radharm"
        if "result" in request.query_params:
            result = self._chosen_result(request.query_params["result"])
            only = result["id"]
            name += f"-{only}-superseded" if result["ended"] else f"-{only}"
        self._live.refresh()
        folder = tempfile.TemporaryDirectory(dir=self._state / "partial")
        path = Path(folder.name, f"{name}-raw.csv" if raw else f"{name}.csv")
        try:
            with self._exporting:
                config, routes = self._live.on_disk()
                write_table(export(config, raw=raw, result=only, routes=routes), path)
        except (RadharmError, OSError) as error:
            folder.cleanup()
            return PlainTextResponse(f"{error}\n", 500)
        return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))

    def style(self, request: Request) -> Response:
        return Response(self._templates.get_template("style.css").render(), media_type="text/css")

    def health(self, request: Request) -> Response:
        troubles = self._troubles()
        return PlainTextResponse("\n".join(troubles or ["ok"]) + "\n", 503 if troubles else 200)

    def metrics(self, request: Request) -> Response:
        self._live.refresh()
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_LATEST)
