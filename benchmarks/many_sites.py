"""Every batch corrector on every real table, adoption of a new site, and subjects who change scanner.

`forest`: a corrector is fitted on half of the subjects, and a random forest is cross-validated for the site
inside the other half. The figure is the AUC of each site against the rest, averaged over sites and splits.
`zscore` changes no forest's result and `stability_filter` only drops features, so both are left out.

`adoption`: each site is left out in turn and adopted from a few of its rows. The figure is the shift that its
other rows keep: the RMS over features of their mean normal score in the harmonized training table, less its
sampling variance, averaged over sites and 30 draws. A site is made worse if `adaptive` leaves 0.02 more than
no correction does.

`passing`: `forest`, and the shift between the sites' held-out rows, for a model that is fitted at the largest
site and adopted by each other one, beside the pooled fit. It uses three splits and 30 trees.

`subjects`: the median ES on the travelling heads with one person left out at a time, and the error of the
change in simulated patients whose second visit is on another scanner, a quarter of 120. Worse is ES < 0.95.

`calibration`: each lung cohort is left out in turn and adopted from 20 rows. A logistic model of two-year
survival, fitted on the other five, is scored on its other rows, over five draws. It takes all features,
standardized, with C = 0.01; or the volume and 100 drawn features.

`sizes`: how far cohorts are moved whose two batches differ in ROI size alone, and the share that is left of a
scanner effect of 1 SD on top; and `forest` for what size does not explain. A move is the mean over features,
and a share left is the median feature's.

`doses`: discs in real slices at two doses, with one patient left out. The kernel is D45f, the doses are full
and quarter, and a feature is worse if its error rises by over 5%.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.support import data_folder, print_table
from radharm.plugin.registry import lookup
from tests.correctors import many_sites, sizes
from tests.correctors.dose_pairs import dose_table, error_ratios
from tests.correctors.many_sites import error_of_change, shifts_after_adoption, site_auc, travelling_es
from tests.correctors.tables import features, lung_table

METHODS = {
    "combat": {"batch": "site"},
    "covbat": {"batch": "site"},
    "lrm": {"predictors": "site", "categorical": "site"},
    "svd": {"batch": "site"},
    "adaptive": {"batch": "site"},
}
SPLITS = (100, 101, 102)
DRAWS = 30


def real_tables() -> dict[str, pd.DataFrame]:
    data = data_folder()
    lung, liver = many_sites.six_lung_cohorts(data), many_sites.liver(data)
    return {
        "Six lung cohorts": lung,
        "Four of them, 240 patients": many_sites.weakened(lung, 240, shuffled=0),
        "The same, half of the labels shuffled": many_sites.weakened(lung, 240, shuffled=0.5),
        "The same, all shuffled": many_sites.weakened(lung, 240, shuffled=1),
        "ABIDE, 20 sites": many_sites.abide(data),
        "First lung cohort, 2 kernels": many_sites.first_lung_cohort(data),
        "Exposure phantom, 9 exposures": many_sites.exposure_phantom(data),
        "Travelling heads, 6 scanners": many_sites.travelling_heads(data),
        "Liver, 8 extraction settings": liver,
        "The same, one setting a patient": liver.groupby("subject").sample(1, random_state=0),
    }


def forest() -> None:
    correctors = [None, *(lookup("corrector", name)(**options) for name, options in METHODS.items())]
    rows = []
    for name, table in real_tables().items():
        aucs = [np.mean([site_auc(corrector, table, seed) for seed in SPLITS]) for corrector in correctors]
        rows.append([name, *(f"{auc:.2f}" for auc in aucs)])
    print_table(["Table", "None", *METHODS], rows)


def adoption_rows(name: str, table: pd.DataFrame) -> Iterator[list[object]]:
    shifts = {}
    for method in ("combat", "adaptive"):
        corrector = lookup("corrector", method)(batch="site")
        sites = {
            site: shifts_after_adoption(corrector, table, site, DRAWS) for site in table["site"].unique()
        }
        shifts[method] = pd.concat(sites, names=["site"])
    for size, adaptive in shifts["adaptive"].groupby("size"):
        combat = shifts["combat"].xs(size, level="size")
        figures = adaptive["before"], combat["after"], adaptive["after"], adaptive["said"]
        worse = (adaptive["after"] > adaptive["before"] + 0.02).sum()
        yield [name, size, *(f"{figure.mean():.3f}" for figure in figures), f"{worse} of {len(adaptive)}"]


def adoption() -> None:
    data = data_folder()
    rows = [
        *adoption_rows("Six lung cohorts", many_sites.six_lung_cohorts(data)),
        *adoption_rows("ABIDE", many_sites.abide(data)),
    ]
    print_table(["Table", "Rows", "None", "combat", "adaptive", "It expects", "Sites made worse"], rows)


def passing() -> None:
    data, rows = data_folder(), []
    tables = {"Six lung cohorts": many_sites.six_lung_cohorts(data, 50), "ABIDE": many_sites.abide(data)}
    ways = [(None, many_sites.pooled)]
    for method in ("combat", "adaptive"):
        ways += [
            (lookup("corrector", method)(batch="site"), fit)
            for fit in (many_sites.pooled, many_sites.passed_on)
        ]
    scores = {"shift": many_sites.shift_between_sites, "AUC": partial(site_auc, trees=30)}
    for (name, table), (what, score) in product(tables.items(), scores.items()):
        means = [np.mean([score(step, table, seed, fit=fit) for seed in SPLITS]) for step, fit in ways]
        rows.append([f"{name}: {what}", *(f"{mean:.2f}" for mean in means)])
    print_table(["Table", "None", "combat, pooled", "passed on", "adaptive, pooled", "passed on"], rows)


def subjects() -> None:
    heads, rows = many_sites.travelling_heads(data_folder()), []
    for method in ("combat", "adaptive"):
        for subject in (None, "subject"):
            corrector = lookup("corrector", method)(batch="site", subject=subject)
            es = travelling_es(corrector, heads)
            corrector.set_params(covariates="visit", reference="A")
            errors = [
                np.mean([error_of_change(corrector, seed, case_mix=mix) for seed in range(10)])
                for mix in (0.8, 0)
            ]
            name = f"{method} with `subject`" if subject else method
            rows.append(
                [name, f"{es.median():.3f}", (es < 0.95).sum(), *(f"{error:.2f}" for error in errors)]
            )
    print_table(["Method", "Heads: ES", "Features worse", "Change: error", "With equal case mix"], rows)


def calibration() -> None:
    data = data_folder()
    tables = sizes.lung_cohorts(data, shape=True), sizes.lung_cohorts(data, 100, start=250)
    correctors = {"None": None} | {
        name: lookup("corrector", name)(**options) for name, options in METHODS.items()
    }
    correctors["combat, `keep_size: true`"] = lookup("corrector", "combat")(batch="site", keep_size=True)
    correctors["adaptive, `keep_size: false`"] = lookup("corrector", "adaptive")(
        batch="site", keep_size=False
    )
    rows = []
    for name, corrector in correctors.items():
        whole, few = (sizes.scores_at_new_sites(corrector, table, draws=5) for table in tables)
        rows.append([name, *(f"{score:.3f}" for score in (*whole, few[2]))])
    print_table(["Corrector", "AUC", "Brier score", "Error of the mean risk", "With 100 features"], rows)


def size_row(name: str, tables: list[pd.DataFrame]) -> list[object]:
    default, off = (lookup("corrector", "adaptive")(batch="site", keep_size=keep) for keep in (True, False))
    to_small = lookup("corrector", "adaptive")(batch="site", reference="small")
    figures = [
        [
            sizes.moved(off, table),
            sizes.moved(default, table),
            sizes.distance(sizes.after_adoption(default, table)[1], table).mean(),
            *(
                sizes.share_left(to_small, sizes.planted(table, kind), table)
                for kind in ("added", "multiplied")
            ),
        ]
        for table in tables
    ]
    return [name, *(f"{figure:.2f}" for figure in np.mean(figures, axis=0))]


def size() -> None:
    data = data_folder()
    rows = [size_row(name, [sizes.split_by_size(table)]) for name, table in sizes.real_cohorts(data).items()]
    designs: dict[str, dict[str, float]] = {
        "equal sizes": {"ratio": 1},
        "3-fold": {"ratio": 3},
        "3-fold, size follows the outcome": {"ratio": 3, "outcome": 1},
        "8-fold": {"ratio": 8},
        "25-fold, no overlap": {"ratio": 25, "spread": 0.4},
    }
    for name, design in designs.items():
        rows.append(
            size_row(f"Simulated, {name}", [sizes.simulated(seed, **design) for seed in range(20, 30)])
        )
    print_table(
        ["Cohort", "Moved without `keep_size`", "Moved", "Adopted", "Added: left", "Multiplied: left"], rows
    )

    lung, rows = lung_table(data), []
    first = sizes.with_volume(features(lung), lung["KernelResolution"], lung["T1_ED_Volumetric_Volume"])
    correctors = [
        None,
        *(lookup("corrector", "adaptive")(batch="site", keep_size=keep) for keep in (False, True)),
    ]
    for name, table in {
        "Six lung cohorts": sizes.lung_cohorts(data, 250, 250),
        "First lung cohort": first,
    }.items():
        chains = [
            make_pipeline(corrector, FunctionTransformer(sizes.beyond_size)) for corrector in correctors
        ]
        rows.append(
            [name, *(f"{np.mean([site_auc(chain, table, seed) for seed in SPLITS]):.2f}" for chain in chains)]
        )
    print()
    print_table(["Site AUC beyond size", "None", "Without `keep_size`", "adaptive"], rows)


def doses() -> None:
    table, rows = dose_table(data_folder(), "D45f", seed=3), []
    for method in ("combat", "adaptive"):
        corrector = lookup("corrector", method)(batch="site", subject="subject", reference="full")
        ratios = error_ratios(corrector, table, table["scan"])
        rows.append([method, f"{ratios.median():.2f}", (ratios < 0.95).sum()])
    print_table(["Method", "Error before over after", "Features worse"], rows)


if __name__ == "__main__":
    parts = {"forest": forest, "adoption": adoption, "passing": passing, "subjects": subjects}
    parts |= {"calibration": calibration, "sizes": size, "doses": doses}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(parts))
    chosen = parser.parse_args().part
    for part in [chosen] if chosen else parts:
        parts[part]()
        print()
