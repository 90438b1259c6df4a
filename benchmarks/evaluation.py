"""How long `audit` and `compare` take, and whether `compare` advises rightly.

Times are the wall time of the command in a new process, imports and report included, with default settings
on the lung cohort (outcome: survival) and all cores; `audit` is the best of three, with `adaptive` as its
chain. The simulated cohorts have 160 patients and 30 features, at two sites that shift each feature by about
1 SD. With `--long`, each simulation is repeated with five seeds, the lung cohort's outcomes are shuffled five
times, and `audit` is timed on larger tables.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import radharm
from benchmarks.support import best_of, data_folder, print_table
from radharm.io.tables import load_table
from radharm.report.wording import interval
from tests.evaluation.cohorts import lung, simulate


def run_command(name: str, table: Path, config: dict[str, Any], folder: Path, repeats: int) -> float:
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(config, default=str))
    command = [sys.executable, "-m", "radharm", name, str(table), "-c", "config.yaml", "-o", name]
    return best_of(
        partial(subprocess.run, command, cwd=folder, check=True, stdout=subprocess.DEVNULL), repeats, False
    )


def timings(folder: Path, long: bool) -> Iterator[list[object]]:
    for batch in (["KernelResolution"], ["KernelResolution", "CE", "Manufacturer"]):
        table, config = lung(data_folder(), batch=batch)
        config["correctors"] = [{"use": "adaptive", "batch": "KernelResolution"}]
        yield [f"audit, lung cohort, {', '.join(batch)}", run_command("audit", table, config, folder, 3), 10]
    table, config = lung(data_folder())
    yield ["compare, lung cohort, KernelResolution", run_command("compare", table, config, folder, 1), 120]
    abide = data_folder() / "tables/multi_site/abide.csv"
    for split in ("subject", "batch"):
        config = {
            "features": "*_thickness",
            "evaluate": {"batch": "site", "target": "dx_group", "split": split},
        }
        yield [
            f"compare, ABIDE, split: {split}",
            run_command("compare", abide, config, folder / split, 1),
            120,
        ]
    for rows, features in [(200, 1200), (2000, 1200)] if long else []:
        simulate(rows, features).to_parquet(table := folder / "table.parquet")
        config = {"correctors": [{"use": "adaptive", "batch": "acq_kernel"}]}
        yield [
            f"audit, {rows} rows x {features} features",
            run_command("audit", table, config, folder, 1),
            "",
        ]


def shuffled() -> Iterator[list[object]]:
    path, config = lung(data_folder(), repeats=10)
    table = load_table(path, radharm.load_config(config))
    scores = []
    for seed in range(5):
        table[["days", "event"]] = table[["days", "event"]].sample(frac=1, random_state=seed).to_numpy()
        methods = radharm.compare(table, {**config, "join": []}).summary["methods"]
        scores += [{"method": name, **method["outcome"]} for name, method in methods.items()]
    for name, runs in pd.DataFrame(scores).groupby("method", sort=False):
        yield [name, runs["mean"].mean(), f"{((runs.low <= 0.5) & (runs.high >= 0.5)).sum()} of {len(runs)}"]


def simulated(seeds: int) -> Iterator[list[object]]:
    designs: dict[str, dict[str, Any]] = {
        "site and diagnosis balanced": {},
        "site and diagnosis agree in 95%": {"agreement": 0.95},
        "no site effect": {"scanner": 0},
    }
    for name, design in designs.items():
        config = {"evaluate": {"target": "grade", "repeats": 10}}
        runs = (radharm.compare(simulate(seed=seed, **design), config) for seed in range(seeds))
        advice = Counter(run.summary["recommended"] for run in runs)
        yield [name, ", ".join(f"{method} ({count})" for method, count in advice.most_common())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true")
    long = parser.parse_args().long
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Command", "Seconds", "Goal"], timings(Path(folder), long))
        summary = json.loads(Path(folder, "compare/summary.json").read_text())
    print(f"\nOn the lung cohort, compare recommends: {summary['recommended']}\n")
    print_table(
        ["Method", "AUC for the kernel", "C-index", "Objections"],
        (
            [name, interval(each["scanner_auc"]), interval(each["outcome"]), ", ".join(each["objections"])]
            for name, each in summary["methods"].items()
        ),
    )
    print()
    print_table(["Simulated cohort", "Recommended (runs)"], simulated(5 if long else 1))
    if long:
        print()
        print_table(["Method", "C-index with shuffled outcomes", "Intervals that hold 0.5"], shuffled())


if __name__ == "__main__":
    main()
