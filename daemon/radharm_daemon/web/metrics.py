"""The node's figures, in Prometheus' form."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from operator import itemgetter

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from radharm_daemon.config import Node
from radharm_daemon.monitor.overview import overview
from radharm_daemon.monitor.shifts import kinds_of_change
from radharm_daemon.monitor.trends import Trend
from radharm_daemon.state.changes import OPEN, Change, changes_found
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.lists import time_of_last_result

Trends = Callable[[Database], Sequence[Trend]]


def _by_state(name: str, meaning: str, counts: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=["state"])
    for state, count in counts.items():
        gauge.add_metric([state], count)
    return gauge


def _changes(changes: Sequence[Change]) -> Iterator[Metric]:
    present = [change for change in changes if change["present"]]
    changed = {(change["scanner"], change["machine"]) for change in present if change["verdict"] == OPEN}
    yield GaugeMetricFamily(
        "radharm_machines_changed", "Machines with a change that is not absorbed or adopted.", len(changed)
    )
    names = ("route", "scanner", "machine", "protocol", "verdict")
    gauge = GaugeMetricFamily(
        "radharm_machine_change_timestamp_seconds",
        "The day of each protocol's last change.",
        labels=[*names, "what"],
    )
    for change in present:
        day = datetime.fromisoformat(change["day"]).replace(tzinfo=UTC)
        for kind in kinds_of_change(change["what_changed"]):
            gauge.add_metric([*itemgetter(*names)(change), kind], day.timestamp())
    yield gauge


class _NodeCollector(Collector):
    def __init__(self, options: Node, received: Sequence[Sequence[int]], trends: Trends) -> None:
        self._options, self._received, self._trends = options, received, trends

    def collect(self) -> Iterator[Metric]:
        with open_database(self._options.state) as database:
            now = overview(database, self._options)
            latest, changes = time_of_last_result(database), changes_found(database)
            drifting = {(trend.scanner, trend.machine) for trend in self._trends(database) if trend.drifting}
        stored, refused = map(sum, zip(*self._received, strict=True))
        free = shutil.disk_usage(self._options.state).free
        yield CounterMetricFamily(
            "radharm_instances_received", "Objects stored by C-STORE or upload.", stored
        )
        yield CounterMetricFamily(
            "radharm_instances_refused", "Objects refused by C-STORE or upload.", refused
        )
        yield GaugeMetricFamily(
            "radharm_instances_unread", "Objects stored and yet to be read.", now["unread"]
        )
        yield _by_state("radharm_cases", "Cases in each state.", now["cases"])
        yield GaugeMetricFamily(
            "radharm_results_uncorrected", "Results that their model refused.", now["uncorrected"]
        )
        yield GaugeMetricFamily(
            "radharm_machines_drifting", "Machines whose latest results drift.", len(drifting)
        )
        yield from _changes(changes)
        yield _by_state("radharm_deliveries", "Deliveries in each state.", now["deliveries"])
        yield GaugeMetricFamily("radharm_disk_free_bytes", "Free space for the state folder.", free)
        if latest:
            yield GaugeMetricFamily(
                "radharm_last_result_timestamp_seconds", "When the last result was made.", latest
            )


def registry(options: Node, received: Sequence[Sequence[int]], trends: Trends) -> CollectorRegistry:
    """`received` holds the running counts of objects stored and refused, for each way in."""
    metrics = CollectorRegistry()
    metrics.register(_NodeCollector(options, received, trends))
    ProcessCollector(registry=metrics)
    return metrics
