"""Taking uploads by STOW-RS, which the page's drop zone uses too, and showing what became of each."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.resources import files

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from radharm_daemon.intake.uploads.parts import BrokenUploadError, UnsupportedMediaError, parts_of
from radharm_daemon.intake.uploads.storing import Receipt, Storer
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.monitor import attention
from radharm_daemon.monitor.attention import KINDS, SHOWN
from radharm_daemon.state.database import Database, open_database, read_transaction
from radharm_daemon.state.lists import Item, cases_using
from radharm_daemon.state.names import with_named_objects
from radharm_daemon.state.results import results_of_case
from radharm_daemon.state.series import dirty_series
from radharm_daemon.state.spool import MEGABYTE, Spool, arrival_time
from radharm_daemon.web.live_config import LiveConfig
from radharm_daemon.web.stow_response import stow_response

RECEIPTS_KEPT = 100
SCRIPT = files("radharm_daemon.web") / "templates" / "drop.js"


class _Body:
    """A request's body for a worker thread, fetched by the megabyte since each hand-over costs a wait."""

    def __init__(self, request: Request, timeout: float) -> None:
        self._stream, self._timeout = request.stream(), timeout
        self._fetched: list[bytes] = []
        self._has_ended = self._is_broken = False

    async def fetch(self) -> None:
        self._fetched, size = [], 0
        while size < MEGABYTE and not self._has_ended:
            chunk = b""
            try:
                with anyio.fail_after(self._timeout):
                    chunk = await anext(self._stream, b"")
            except (TimeoutError, ClientDisconnect):
                self._is_broken = True
            self._fetched.append(chunk)
            self._has_ended, size = not chunk, size + len(chunk)

    def chunks(self) -> Iterator[bytes]:
        yield from filter(None, self._fetched)
        while not self._has_ended:
            anyio.from_thread.run(self.fetch)
            yield from filter(None, self._fetched)
        if self._is_broken:
            raise BrokenUploadError("its sender fell silent or went away")


class Uploads:
    """The handlers of uploads. `counts` holds the running numbers of objects stored and refused."""

    def __init__(
        self,
        live: LiveConfig,
        render: Callable[..., Response],
        spool: Spool,
        wakeup: Wakeup,
        counts: list[int],
    ) -> None:
        self._live, self._render, self._spool, self._counts = live, render, spool, counts
        self._state, limits = live.config.node.state, live.config.node.dicom
        self._timeout = limits.timeout_seconds
        self._storer = partial(Storer, spool, wakeup, limits.max_object_mb * MEGABYTE)
        # Uploads have threads of their own, so that slow ones cannot hold up the pages.
        self._threads = anyio.CapacityLimiter(limits.max_associations)
        # For each of the page's latest uploads: how many files were stored and refused, and a short receipt.
        self._receipts: OrderedDict[str, tuple[int, int, Receipt]] = OrderedDict()

    def routes(self) -> list[Route]:
        return [
            Route("/dicom-web/studies", self.store, methods=["POST"]),
            Route("/dicom-web/studies/{study}", self.store, methods=["POST"]),
            Route("/uploads/{key}", self.outcome),
            Route("/drop.js", self.script),
        ]

    async def store(self, request: Request) -> Response:
        body = _Body(request, self._timeout)
        try:
            parts = parts_of(request.headers, body.chunks())
        except UnsupportedMediaError as error:
            raise HTTPException(415, str(error)) from error
        await body.fetch()
        storer = self._storer(
            request.client.host if request.client else "", request.path_params.get("study", "")
        )
        receipt = await anyio.to_thread.run_sync(storer.store, parts, limiter=self._threads)
        self._counts[0] += len(receipt.stored)
        self._counts[1] += len(receipt.refusals)
        # Only browsers name an origin. An archive's many requests must not push their receipts out.
        headers = {"Location": self._keep(receipt)} if "origin" in request.headers else {}
        return stow_response(receipt, request.headers.get("accept", ""), headers)

    def _keep(self, receipt: Receipt) -> str:
        """Remember an upload, and return the address of its page."""
        key = secrets.token_hex(8)
        short = replace(receipt, stored=[], refusals=receipt.refusals[:SHOWN])
        self._receipts[key] = (len(receipt.stored), len(receipt.refusals), short)
        if len(self._receipts) > RECEIPTS_KEPT:
            self._receipts.popitem(last=False)
        return f"/uploads/{key}"

    def outcome(self, request: Request) -> Response:
        kept = self._receipts.get(request.path_params["key"])
        if kept is None:
            return RedirectResponse("/", 303)
        stored, refused, receipt = kept
        self._live.refresh()
        # An object leaves the spool only once the database knows it, so the spool is looked at first.
        is_unread = any(arrival_time(oldest) <= receipt.ended for oldest in self._spool.arrivals(1))
        with open_database(self._state) as database, read_transaction(database):
            cases = cases_using(database, receipt.series)
            is_unplanned = not receipt.series.isdisjoint(dirty_series(database))
            results = [one for case in cases for one in results_of_case(database, case["case"])]
            return self._render(
                "upload.html",
                stored=stored,
                refused=refused,
                refusals=receipt.refusals,
                reading=stored and (is_unread or is_unplanned),
                working=sum(case["state"] in ("queued", "running") for case in cases),
                results=[result for result in results if not result["ended"]],
                cases=self._with_reasons(database, cases),
            )

    def _with_reasons(self, database: Database, cases: list[Item]) -> list[Item]:
        """Give the cases that need attention, each with its next step, and the others that are not done."""
        numbers = {case["case"] for case in cases}
        latest = (attention.listed(database, self._state, kind, SHOWN + len(cases)) for kind in KINDS)
        found = [item for items in latest for item in items if item["case"] in numbers]
        listed = {item["case"] for item in found}
        return found + [
            {**case, "reason": with_named_objects(database, self._state, case["reason"])}
            for case in cases
            if case["state"] != "done" and case["case"] not in listed
        ]

    def script(self, request: Request) -> Response:
        return Response(SCRIPT.read_bytes(), media_type="text/javascript")
