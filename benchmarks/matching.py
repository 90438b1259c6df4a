"""What `kernel_match` and `thickness_match` do for features, and what they cost.

`errors`: on real scans that were reconstructed twice, each feature's mean absolute difference from the
reference before, over that after. The median of 93 features, and in brackets how many got worse. Every fit,
ComBat's too, uses another part of the scan than the scored ROIs, which are 60 balls or 150 discs of 5 to 8 mm
radius. With no pair, the two kernels are seen in different parts.

`sarcoma`: the scanner effect left in a cohort with two kernels and no pair. Each patient is corrected by a
fit on the other eleven.

`cost`: the time from DICOM to features, and the memory of a fit. With no argument, all three run.
"""

import itertools
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

import radharm
from benchmarks.support import best_of, command, data_folder, print_table
from radharm.io.cases.inputs import index
from radharm.io.cases.opening import OpenCase, open_case
from radharm_plugins.correctors.adaptive import Adaptive
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.image_correctors.kernel_match import KernelMatch
from tests.correctors import kernel_pairs as pairs

CONFIG = Path(__file__).parents[1] / "configs" / "kernel-match.yaml"
CHEST = [("B50", "B30"), ("B70", "B30"), ("B70", "B50"), ("B50", "B10"), ("B30", "B10"), ("B30", "B50")]


def _cell(gains: pd.Series) -> str:
    return f"{gains.median():.1f} ({sum(gains < 1)})"


def errors() -> None:
    data = data_folder()
    scores = {"Phantom, YA to UB": pairs.phantom_score(data)}
    scores["Phantom, 1 mm to 5 mm"] = pairs.thickness_score(data)
    for source, target in CHEST:
        scores[f"Chest, {source} to {target}"] = pairs.chest_score(data, source, target)
    rows = []
    for task, score in scores.items():
        columns = (score.combat, score.paired, score.unpaired)
        rows.append([task, *map(_cell, columns)])
    print_table(["Task", "ComBat", "With a pair", "With no pair"], rows)
    cells = map(_cell, pairs.unpaired_phantom_gains(data))
    print("Phantom with no pair, for each choice of slabs:", ", ".join(cells))
    phantom = [pairs.read_scan(data / "kernel_pairs" / "phantom" / name) for name in ("ya_1mm", "ub_1mm")]
    slabs = [[pairs.slab(scan, *part) for scan in phantom] for part in ((0, 22), (48, 70))]
    tasks = {"Phantom": pairs.edge_gains(*slabs), "Simulated": pairs.simulated_iterative_gains(data)}
    rows = [[task, *map(_cell, columns)] for task, columns in tasks.items()]
    print_table(["Task", "Linear filter alone", "Adapting to edges"], rows)
    for doses in (("full", "full"), ("quarter", "quarter"), ("quarter", "full")):
        print(f"No pair, {doses}: {pairs.unpaired_curve_share(data, *doses):.2f} of the true curve")
    for paired in (True, False):
        kept = pairs.effect_kept(paired)
        print(
            f"Planted texture, pair {paired}: median {kept.median():.2f}, least {kept.min():.2f} of",
            len(kept),
        )


def sarcoma_tables(cases: list[OpenCase], kernels: np.ndarray) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each method's features of the left-out patients."""
    tumours = [case.rois for case in cases]
    raw = pd.concat([pairs.features(case.scan, rois) for case, rois in zip(cases, tumours, strict=True)])
    table = raw.assign(kernel=kernels).reset_index(drop=True)
    yield "None", raw
    for corrector in (ComBat(batch="kernel"), Adaptive(batch="kernel")):
        rows = [corrector.fit(table.drop(index=out)).transform(table.loc[[out]]) for out in table.index]
        yield f"`{corrector.name}`", pd.concat(rows)[raw.columns]
    scans = radharm.Scans.from_scans([case.scan for case in cases], {"kernel": kernels})
    rows = []
    for out, case in enumerate(cases):
        step = KernelMatch(batch="kernel").fit(scans.where(table.index != out))
        rows.append(pairs.features(step.transform(case.scan, {"kernel": kernels[out]}).scan, tumours[out]))
    yield "`kernel_match`", pd.concat(rows)


def sarcoma() -> None:
    cases = [open_case(case, ["GTV_Mass*"]) for case in index(data_folder() / "sarcoma" / "ct").cases]
    kernels = np.array([case.acquisition(case.rois[0])["acq_kernel"] for case in cases])
    rows = []
    for method, table in sarcoma_tables(cases, kernels):
        soft, standard = table[kernels == "SOFT"], table[kernels == "STANDARD"]
        effect = (soft.mean() - standard.mean()).abs() / np.sqrt((soft.var() + standard.var()) / 2)
        rows.append([method, effect.median(), int(np.sum(mannwhitneyu(soft, standard).pvalue < 0.05))])
    print_table(["Correction", "Median Cohen's d between kernels", "Features that differ, of 93"], rows)
    changes = []
    for first, second in itertools.combinations(range(len(cases)), 2):
        if kernels[first] == kernels[second]:
            scan = cases[first].scan
            step = pairs.fit_kernel(scan, cases[second].scan, paired=False, reference="target")
            box = cases[first].rois[0].box
            changes.append(np.std(step.transform(scan, {"kernel": "source"}).scan.read(box) - scan.read(box)))
    print(f"One kernel: {changes.count(0)} of {len(changes)} unchanged, most {max(changes):.1f} HU")


def cost() -> None:
    cohort = data_folder() / "sarcoma" / "ct"
    with tempfile.TemporaryDirectory() as folder:
        command("run", cohort, "-c", CONFIG, "-o", folder)
        model = radharm.load_model(Path(folder) / "model.rhm")
    raw = best_of(lambda: radharm.extract(cohort, jobs=1), 3)
    # With a model, each ROI's raw features are computed as well.
    both = best_of(lambda: radharm.extract(cohort, model=model, jobs=1), 3)
    print_table(["Sarcoma cohort, from DICOM to", "Seconds"], [["raw", raw], ["raw and matched", both]])
    print_table(["Patients with a pair", "Peak MB of the fit"], [[n, fit_memory(n)] for n in (26, 260)])


def fit_memory(patients: int) -> float:
    """The most memory that a fit holds at once, on simulated pairs that are made as they are opened."""
    table = pd.DataFrame({"patient_id": np.arange(2 * patients) // 2, "kernel": ["sharp", "soft"] * patients})
    scans = radharm.Scans(table, lambda row: (pairs.simulated_patient(row // 2, 20, size=256)[row % 2], ()))
    tracemalloc.start()
    KernelMatch(batch="kernel").fit(scans)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    parts = {"errors": errors, "sarcoma": sarcoma, "cost": cost}
    for name in sys.argv[1:] or parts:
        parts[name]()
