"""The node's figures, in Prometheus' form."""

import shutil
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from radharm_daemon.config import Node
from radharm_daemon.overview import overview
from radharm_daemon.state.database import open_database


def _by_state(name: str, meaning: str, counts: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=["state"])
    for state, count in counts.items():
        gauge.add_metric([state], count)
    return gauge


class _NodeCollector(Collector):
    def __init__(self, options: Node, received: Sequence[int]) -> None:
        self._options, self._received = options, received

    def collect(self) -> Iterator[Metric]:
        with open_database(self._options.state) as database:
            now = overview(database, self._options)
            latest = database.execute("SELECT created FROM results ORDER BY id DESC LIMIT 1").fetchone()
        stored, refused = self._received
        free = shutil.disk_usage(self._options.state).free
        yield CounterMetricFamily("radharm_instances_received", "Objects stored by C-STORE.", stored)
        yield CounterMetricFamily("radharm_instances_refused", "Objects refused by C-STORE.", refused)
        yield GaugeMetricFamily(
            "radharm_instances_unread", "Objects stored and yet to be read.", now["unread"]
        )
        yield _by_state("radharm_cases", "Cases in each state.", now["cases"])
        yield GaugeMetricFamily(
            "radharm_results_uncorrected", "Results that their model refused.", now["uncorrected"]
        )
        yield _by_state("radharm_deliveries", "Deliveries in each state.", now["deliveries"])
        yield GaugeMetricFamily("radharm_disk_free_bytes", "Free space for the state folder.", free)
        if latest:
            yield GaugeMetricFamily(
                "radharm_last_result_timestamp_seconds", "When the last result was made.", latest[0]
            )


def registry(options: Node, received: Sequence[int]) -> CollectorRegistry:
    """`received` holds the receiver's running counts of objects stored and refused."""
    metrics = CollectorRegistry()
    metrics.register(_NodeCollector(options, received))
    ProcessCollector(registry=metrics)
    return metrics
