"""The buttons that take the place of commands on a writable page, and what pressing each does."""

import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from radharm_daemon.commands.dismiss import dismiss
from radharm_daemon.commands.extend import extend
from radharm_daemon.commands.retry import retry
from radharm_daemon.core import InputError, RadharmError, counted
from radharm_daemon.monitor.unseen import adoption_starts, next_file
from radharm_daemon.web.live_config import LiveConfig

log = logging.getLogger(__name__)

_COMMAND = re.compile(
    r"(?P<run>run )?`radharm (?P<action>retry|dismiss)(?: (?P<case>\d+))?"
    r"(?: --mask (?P<mask>[\d.]+)| --series (?P<series>[\d.]+))?"
    r"(?: --(?P<undo>undo)| --(?P<outdated>outdated))?`"
)
# A button's label comes from the first of these that its command has.
_LABELS = {
    "undo": "Undo",
    "mask": "Set mask aside",
    "series": "Stop fetching",
    "outdated": "Redo outdated results",
    "retry": "Retry",
    "dismiss": "Dismiss case",
}


class Button(NamedTuple):
    """A label, and the address that pressing it posts to."""

    label: str
    address: str


def _button(action: str, **values: object) -> Button:
    given = {name: value for name, value in values.items() if value}
    label = next(label for name, label in _LABELS.items() if name in given or name == action)
    return Button(label, f"/press/{action}?{urlencode(given)}")


def with_buttons(advice: str, routes: Iterable[str], case: int | None) -> Iterator[str | Button]:
    """Cut advice into text and the buttons for its commands. `case` says whose mask is meant."""
    for route in routes:
        # The button's answer gives the steps that follow these commands.
        for before, found, _ in map(advice.partition, adoption_starts(route)):
            if found:
                yield from (f"{before}press ", Button("Adopt", f"/press/adopt?{urlencode({'route': route})}"))
                return
    end = 0
    for command in _COMMAND.finditer(advice):
        values = command.groupdict()
        yield advice[end : command.start()] + ("press " if values.pop("run") else "")
        yield _button(**{**values, "case": case} if values["mask"] else values)
        end = command.end()
    yield advice[end:]


def _page_before(request: Request) -> str:
    """The address of the page whose button was pressed. It never leads to another site."""
    referer = urlsplit(request.headers.get("referer", ""))
    if not re.fullmatch(r"/(?!press/)(\w[\w/]*)?", referer.path):
        return "/"
    return f"{referer.path}?{referer.query}".removesuffix("?")


def _cases(query: QueryParams) -> list[int]:
    if not all(re.fullmatch("[0-9]{1,18}", text) for text in query.getlist("case")):
        raise InputError("A case is given by its number.")
    return list(map(int, query.getlist("case")))


class Buttons:
    """Does what a button says. Each action's `message` is shown and logged, so it names no patient."""

    def __init__(self, live: LiveConfig, render: Callable[..., Response]) -> None:
        self._live, self._render = live, render
        self._adopting = threading.Lock()

    def routes(self) -> list[Route]:
        return [Route("/press/{action}", self.press, methods=["POST"])]

    def press(self, request: Request) -> Response:
        actions = {"retry": self._retry, "dismiss": self._dismiss, "adopt": self._adopt}
        action = actions.get(request.path_params["action"])
        if action is None:
            raise HTTPException(404)
        back = _page_before(request)
        try:
            outcome = action(request.query_params)
        except (RadharmError, OSError) as error:
            response = self._render("pressed.html", message="Nothing was changed", error=error, back=back)
            response.status_code = 409
            return response
        log.info("On the page, from %s: %s", request.client and request.client.host, outcome["message"])
        return self._render("pressed.html", back=back, **outcome)

    def _retry(self, query: QueryParams) -> dict[str, Any]:
        cases, outdated = _cases(query), "outdated" in query
        config = self._live.on_disk()[0] if outdated else self._live.config
        queued = retry(config, cases, outdated=outdated)
        what = (
            ", ".join(f"case {case}" for case in cases) or f"what {'is outdated' if outdated else 'failed'}"
        )
        counts = f"{counted(queued.cases, 'case')} and {counted(queued.deliveries, 'delivery', 'deliveries')}"
        return {"message": f"Retrying {what}: {counts} queued"}

    def _dismiss(self, query: QueryParams) -> dict[str, Any]:
        cases, masks, series = _cases(query), query.getlist("mask"), query.getlist("series")
        undo = "undo" in query
        dismiss(self._live.config, cases, masks, series=series, undo=undo)
        # A case only says whose mask is meant, and may be gone once that is set aside.
        named = [("mask", uid) for uid in masks] or [("case", str(case)) for case in cases]
        named += [("series", uid) for uid in series]
        what = ", ".join(" ".join(one) for one in named)
        if undo:
            return {"message": f"Restored {what}"}
        return {
            "message": f"Set {what} aside" if masks else f"Dismissed {what}",
            "undo": Button("Undo", f"/press/dismiss?{urlencode([*named, ('undo', 'undo')])}"),
        }

    def _adopt(self, query: QueryParams) -> dict[str, Any]:
        config, routes = self._live.on_disk()
        name = query.get("route", "")
        with self._adopting:
            model, route = extend(config, routes, name), routes[name]
            # A service may write only to its state folder.
            old = cast(Path, route.options.model).absolute()
            file = next_file(
                old, old.parent if os.access(old.parent, os.W_OK) else config.node.state.absolute()
            )
            model.save(file)
        return {
            "message": f"Wrote model {model.id} for route {route.name!r} to {file.name}",
            "route": route.name,
            "line": f"model: {json.dumps(str(file), ensure_ascii=False)}",
            "config_file": self._live.config_file and self._live.config_file.absolute(),
            "description": model.describe(),
        }
