"""Whether the chain that `compare` recommends moves one site's healthy patients towards the sick.

Each simulated cohort has two or three sites of 30 to 90 patients, and 12 features, of which a disease raises
four by 0.5 to 2 SD. A quarter of the cohorts have the same prevalence at each site, a quarter have one site
without sick patients, and in the rest each site has a prevalence of its own. The sites of one cohort in five
do not differ in their scanners. To save time, `compare` runs with 4 splits and the LASSO alone, on `adaptive`
and one other corrector in turn; `--defaults` runs it as a user would. The recommended config is then fitted
on the cohort, and the shift is the widest gap between two sites' healthy patients in the harmonized table.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import radharm
from benchmarks.support import print_table
from tests.evaluation.cohorts import healthy_gap, sites

DESIGNS = ("balanced", "a site without sick patients", "uneven", "uneven")
OTHER_METHODS = ("combat", "covbat", "lrm", "svd", "combat")
LIMIT = 0.25


def cohort(seed: int) -> tuple[pd.DataFrame, str]:
    """A cohort and the name of its design."""
    rng = np.random.default_rng([seed, 1])
    design = DESIGNS[seed % len(DESIGNS)]
    sizes = rng.integers(30, 91, size=rng.integers(2, 4))
    prevalence = rng.uniform(0.1, 0.7, len(sizes))
    if design == "balanced":
        prevalence[:] = prevalence[0]
    elif design != "uneven":
        prevalence[-1] = 0
    sick = np.round(sizes * prevalence).astype(int)
    scanner = 0 if rng.random() < 0.2 else rng.uniform(0.5, 1.5)
    table = sites(sick, sizes - sick, scanner=scanner, biology=rng.uniform(0.5, 2), seed=seed)
    return table, f"{design}, {'with' if scanner else 'no'} site effect"


def advise(seed: int, defaults: bool = False) -> dict[str, Any]:
    """What `compare` recommends for one cohort, and the shift that follows from it and from plain ComBat."""
    table, design = cohort(seed)
    evaluate: dict[str, Any] = {"batch": "site", "target": "diagnosis"}
    if not defaults:
        methods = ["adaptive", OTHER_METHODS[seed % len(OTHER_METHODS)]]
        evaluate |= {"methods": methods, "models": ["lasso"], "repeats": 4}
    summary = radharm.compare(table, {"evaluate": evaluate}, jobs=1).summary
    chain = summary["methods"][summary["recommended_method"]]["correctors"]

    def shift_after(correctors: list[dict[str, Any]]) -> float:
        return healthy_gap(radharm.fit(table, {"correctors": correctors}).apply(table))

    return {
        "seed": seed,
        "design": design,
        "method": summary["recommended_method"],
        "reason": summary["reason"],
        "shift": shift_after(chain) if chain else 0.0,
        "combat": shift_after([{"use": "combat", "batch": "site"}]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--defaults", action="store_true")
    parser.add_argument("--csv", type=Path, help="a file for each cohort's result; earlier rows are kept")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(options.first, options.first + options.cohorts)
    results = pd.DataFrame([advise(seed, options.defaults) for seed in seeds])
    if options.csv:
        if options.csv.exists():
            results = pd.concat([pd.read_csv(options.csv), results]).drop_duplicates("seed", keep="last")
        results.to_csv(options.csv, index=False)
    rows = []
    for design, own in results.groupby("design"):
        advised = (own["method"] != "none").sum()
        over, combat_over = (own[["shift", "combat"]] > LIMIT).sum()
        rows.append([design, len(own), advised, f"{own['shift'].max():.2f}", over, combat_over])
    header = ["Design", "Cohorts", "Given a corrector", "Largest shift, SD", f"Over {LIMIT}"]
    print_table([*header, f"Over {LIMIT} if ComBat is always used"], rows)


if __name__ == "__main__":
    main()
