"""Memory and open files over 1,000 small studies in a row, then answer times with 100,000 results.

Each simulated study comes in an association of its own and is harmonized. Memory is the resident size of
the node, its receiver and its worker together. The stored results are then multiplied to 100,000 in the
database, and each command and page is timed at its best of five, commands with Python's start-up.

    python -m benchmarks.node_soak [STUDIES]
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import psutil

import radharm
from benchmarks.support import best_of, print_table
from radharm.simulation import write_study
from radharm_daemon.launch import LaunchedNode, launch
from radharm_daemon.state.database import Database, open_database
from tests.node.support import SMALL, model_route, patients, send, write_config
from tests.support import run_cli_process

STUDIES, RESULTS = 1000, 100_000


def soak(node: LaunchedNode, studies: int) -> Iterator[list[object]]:
    port = node.address.port
    for number in range(1, studies + 1):
        assert send(port, patients(number)) == [0] * 9
        if number in (studies // 10, studies // 2, studies):
            assert node.wait_until_idle()["cases"]["done"] == number
            family = [(main := psutil.Process(node.process.pid)), *main.children()]
            memory = sum(process.memory_info().rss for process in family) >> 20
            yield [
                number,
                memory,
                *(
                    sum(count(one) for one in family)
                    for count in (psutil.Process.num_fds, psutil.Process.num_threads)
                ),
            ]


def multiply_results(database: Database, times: int) -> None:
    """Copy the cases with their results under new numbers."""
    step = database.execute("SELECT max(id) FROM cases").fetchone()[0]
    changed = {"key": "key || n"} | {name: f"{name} + n * {step}" for name in ("id", "case_id", "result_id")}
    with database:
        for table in ("cases", "results", "contents", "pictures"):
            columns = [
                changed.get(row["name"], row["name"])
                for row in database.execute(f"PRAGMA table_info({table})")
            ]
            database.execute(
                f"INSERT INTO {table} WITH RECURSIVE copies(n) AS (SELECT 1 UNION SELECT n + 1 FROM copies "
                f"LIMIT {times - 1}) SELECT {', '.join(columns)} FROM copies CROSS JOIN {table}"
            )


def answer_times(node: LaunchedNode) -> Iterator[list[object]]:
    yield [
        "`radharm status`",
        best_of(lambda: run_cli_process("status", "-c", node.config).check_returncode()),
    ]
    with httpx.Client(
        base_url=node.address.url, auth=("", node.token), trust_env=False, timeout=60
    ) as client:
        for path in ("/", "/?patient=SIM-002", "/results/50", "/cases/done", "/metrics"):
            yield [f"`{path}`", best_of(partial(lambda page: client.get(page).raise_for_status(), path))]
    export = partial(run_cli_process, "export", "-c", node.config, "-o", node.config.with_name("all.parquet"))
    yield [
        "`radharm export` to Parquet, once",
        best_of(lambda: export().check_returncode(), 1, warm_up=False),
    ]


def main(folder: Path, studies: int) -> None:
    write_study(folder / "study", shape=SMALL)
    combat = {"correctors": [{"use": "combat", "batch": ["acq_kernel"]}]}
    radharm.fit(radharm.extract(folder / "study", jobs=1), combat).save(folder / "model.rhm")
    with (
        (folder / "log").open("w") as log,
        launch(write_config(folder, routes=[model_route(folder)]), log) as node,
    ):
        print_table(("Studies", "Memory, MB", "Open files", "Threads"), soak(node, studies))
        with open_database(folder / "state") as database:
            multiply_results(database, RESULTS // studies)
        print()
        print_table((f"With {RESULTS:,} results", "Seconds"), answer_times(node))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else STUDIES)
