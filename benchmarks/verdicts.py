"""Whether the chain that `compare` recommends moves one site's healthy patients towards the sick.

Each simulated cohort has two or three sites of 50 to 150 patients, and 12 features, of which a disease
raises four by 0.5 to 2 SD. A quarter of the cohorts have the same prevalence at each site, a quarter have
one site without sick patients, and in the rest each site has a prevalence of its own. The sites of one
cohort in five do not differ in their scanners. To save time, `compare` runs with 4 splits and the LASSO
alone, on `adaptive` and one other corrector in turn; `--defaults` runs it as a user would. The recommended
config is then fitted on the cohort, and two figures are taken between the healthy patients of two sites,
over the disease's features. The gap is how far they lie apart, sampling noise included. The shift is the
part of it that is absent in a twin of the cohort in which the disease changes no feature.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import radharm
from benchmarks.support import print_table
from tests.evaluation.cohorts import healthy_levels, sites

DESIGNS = ("balanced", "a site without sick patients", "uneven", "uneven")
OTHER_METHODS = ("combat", "covbat", "lrm", "svd", "combat")
LIMIT = 0.25


def cohort(seed: int) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """A cohort, its twin in which the disease changes no feature, and the name of its design."""
    rng = np.random.default_rng([seed, 1])
    design = DESIGNS[seed % len(DESIGNS)]
    sizes = rng.integers(50, 151, size=rng.integers(2, 4))
    prevalence = rng.uniform(0.1, 0.6, len(sizes))
    if design == "balanced":
        prevalence[:] = prevalence[0]
    elif design != "uneven":
        prevalence[-1] = 0
    sick = np.round(sizes * prevalence).astype(int)
    scanner = 0 if rng.random() < 0.2 else rng.uniform(0.5, 1.5)
    table = sites(sick, sizes - sick, scanner=scanner, biology=rng.uniform(0.5, 2), seed=seed)
    twin = sites(sick, sizes - sick, scanner=scanner, biology=0, seed=seed)
    return table, twin, f"{design}, {'with' if scanner else 'no'} site effect"


def shift_and_gap(
    table: pd.DataFrame, twin: pd.DataFrame, chain: list[dict[str, Any]]
) -> tuple[float, float]:
    """Between two sites' healthy patients: the widest gap that the disease caused, and in all."""
    levels, twin_levels = (
        healthy_levels(radharm.fit(each, {"correctors": chain}).apply(each)) for each in (table, twin)
    )
    return np.ptp(levels - twin_levels), np.ptp(levels)


def advise(seed: int, defaults: bool = False) -> dict[str, Any]:
    """What `compare` recommends for one cohort, and the shift that follows from it and from plain ComBat."""
    table, twin, design = cohort(seed)
    evaluate: dict[str, Any] = {"batch": "site", "target": "diagnosis"}
    if not defaults:
        methods = ["adaptive", OTHER_METHODS[seed % len(OTHER_METHODS)]]
        evaluate |= {"methods": methods, "models": ["lasso"], "repeats": 4}
    summary = radharm.compare(table, {"evaluate": evaluate}, jobs=1).summary
    chain = summary["methods"][summary["recommended_method"]]["correctors"]
    shift, gap = shift_and_gap(table, twin, chain) if chain else (0.0, 0.0)
    return {
        "seed": seed,
        "design": design,
        "method": summary["recommended_method"],
        "reason": summary["reason"],
        "shift": shift,
        "gap": gap,
        "combat": shift_and_gap(table, twin, [{"use": "combat", "batch": "site"}])[0],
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
        cells = [
            f"{own[name].max():.2f} ({(own[name] > LIMIT).sum()})" for name in ("shift", "gap", "combat")
        ]
        rows.append([design, len(own), advised, *cells])
    print(f"The largest figure in SD, and in brackets the cohorts over {LIMIT}.\n")
    print_table(["Design", "Cohorts", "Given a corrector", "Shift", "Gap", "Shift by plain ComBat"], rows)


if __name__ == "__main__":
    main()
