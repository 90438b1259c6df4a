"""Every route from one CT dose to another, on the real pairs of `dose_pairs`, and what `noise_match` costs.

`routes`: 40 discs in each slice, 93 features. Feature correctors are fitted on every other slice and scored
on the rest, in turn. `noise_match` takes its level from the same slice at the other dose. The AUC is that of
the better of a logistic model and a random forest at telling the doses apart, on slices left out.

`levels`: how much of a planted texture is kept at each common level, and how far a scan can be quieted.

`cost`: the chain of three image correctors on lung1's tumour, and `match` on a scan of 600 slices.
Compare the first with pictologics' time from `benchmarks.extraction --work dicom`.

With no argument, all three run.
"""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy import ndimage
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radharm
from benchmarks.extraction import cpu_time
from benchmarks.support import command, data_folder, print_table
from radharm.model.images import ImageChain
from radharm.toolkit import measure_noise
from radharm_plugins.augmenters.poisson import Poisson
from radharm_plugins.correctors.adaptive import Adaptive
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.exposure import Exposure
from radharm_plugins.image_correctors import noise_match
from tests.correctors.kernel_pairs import read_scan, slab
from tests.correctors.noise_pairs import (
    Pair,
    agreement,
    features,
    matched,
    planted_features,
    read_pairs,
    texture_kept,
)

KERNELS = ("B30f", "D45f")
DISCS = 40
MAS = "acq_exposure_mas"
#: The headers do not state the quarter dose, so the doses get these exposures.
FULL_MAS, QUARTER_MAS = 200, 50


def simulated(pair: Pair, fraction: float) -> radharm.Scan:
    return next(Poisson(fractions=fraction).augment(pair.full, pair.rois[0], {})).scan


def labelled(table: pd.DataFrame, mas: float) -> pd.DataFrame:
    return table.assign(subject=table.index, dose=f"{mas:g} mAs", **{MAS: mas})


def dose_auc(first: pd.DataFrame, second: pd.DataFrame) -> float:
    both, dose = pd.concat([first, second]).to_numpy(), np.repeat([0, 1], len(first))
    slices = np.tile(first.index // DISCS, 2)
    learners = [
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)),
        RandomForestClassifier(60, min_samples_leaf=3, random_state=0),
    ]
    score = partial(cross_val_score, X=both, y=dose, groups=slices, cv=GroupKFold(3), scoring="roc_auc")
    return max(float(score(learner).mean()) for learner in learners)


def left_out(corrector: radharm.Corrector, training: pd.DataFrame) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """A function that corrects quarter-dose rows, each by a fit without its slice."""
    fits = [clone(corrector).fit(training[training.index // DISCS % 2 != half]) for half in (0, 1)]

    def correct(table: pd.DataFrame) -> pd.DataFrame:
        rows = labelled(table, QUARTER_MAS)
        parts = [fit.transform(rows[rows.index // DISCS % 2 == half]) for half, fit in enumerate(fits)]
        return pd.concat(parts).sort_index()[table.columns]

    return correct


def on_phantom(model: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """`exposure`, calibrated on the exposure paper's phantom, which another scanner imaged."""
    (path,) = (data_folder() / "tables/ct_exposure_phantom").glob("*.csv")
    phantom = radharm.read_table(path)

    def correct(table: pd.DataFrame) -> pd.DataFrame:
        shared = list(table.columns.intersection(phantom.columns))
        training = phantom[shared].assign(subject=phantom["ROI_name"], **{MAS: phantom["Exposure"]})
        fit = Exposure(subject="subject", reference=FULL_MAS, model=model).fit(training)
        return table.assign(**fit.transform(labelled(table[shared], QUARTER_MAS))[shared])

    return correct


def route_rows(kernel: str) -> Iterator[list[object]]:
    pairs = read_pairs(data_folder(), kernel, DISCS)
    measure = partial(features, pairs)
    full, quarter = measure(lambda pair: pair.full), measure(lambda pair: pair.quarter)
    planted = measure(lambda pair: pair.planted(pair.quarter))
    shifts = measure(lambda pair: pair.planted(pair.full)) - full
    real = pd.concat([labelled(full, FULL_MAS), labelled(quarter, QUARTER_MAS)])
    lowered = [
        labelled(measure(partial(simulated, fraction=f)), f * FULL_MAS) for f in (0.7, 0.5, 0.35, 0.25)
    ]
    simulation = pd.concat([labelled(full, FULL_MAS), *lowered])
    exposure, batch = partial(Exposure, subject="subject", reference=FULL_MAS), {"reference": "200 mAs"}
    routes = {
        "None": lambda table: table,
        "`exposure`, additive, another scanner's phantom": on_phantom("additive"),
        "`exposure`, auto, the same": on_phantom("auto"),
        "`exposure`, additive, phantom-free": left_out(exposure(model="additive"), simulation),
        "`exposure`, auto, phantom-free": left_out(exposure(), simulation),
        "`combat`": left_out(ComBat(batch="dose", **batch), real),
        "`adaptive`": left_out(Adaptive(batch="dose", **batch), real),
        "`adaptive`, with `subject`": left_out(Adaptive(batch="dose", subject="subject", **batch), real),
    }
    results = {name: (correct(quarter), correct(planted)) for name, correct in routes.items()}
    results["`noise_match`"] = (
        measure(lambda pair: matched(pair.quarter, pair.full)),
        planted_features(pairs, lambda pair: matched(pair.planted(pair.quarter), pair.full)),
    )
    for name, (plain, textured) in results.items():
        kept = texture_kept(textured - plain, shifts)
        yield [kernel, name, *agreement(quarter, plain, full), kept, dose_auc(plain, full)]
    raised = {
        "Full to quarter: `noise_match`": measure(lambda pair: matched(pair.full, pair.quarter)),
        "Full to quarter: `poisson`": lowered[-1][full.columns],
    }
    for name, table in raised.items():
        yield [kernel, name, *agreement(full, table, quarter), "", dose_auc(table, quarter)]


def routes() -> None:
    header = ["Kernel", "Route", "Error falls", "CCC over 0.9", "Worse", "Texture kept", "AUC"]
    print_table(header, (row for kernel in KERNELS for row in route_rows(kernel)))


def at_level(pair: Pair, dose: str, position: float, planted: bool) -> radharm.Scan:
    """One dose at a level between the full dose's noise, at 0, and the quarter dose's, at 1."""
    quiet, noisy = (measure_noise(scan).hu for scan in (pair.full, pair.quarter))
    scan = pair.planted(getattr(pair, dose)) if planted else getattr(pair, dose)
    step = noise_match.NoiseMatch(noise=quiet * (noisy / quiet) ** position)
    return step.fit(radharm.Scans.from_scans([scan])).transform(scan).scan


def level_rows(kernel: str) -> Iterator[list[object]]:
    pairs = read_pairs(data_folder(), kernel, DISCS, step=2)
    measure = partial(features, pairs)
    at_full = measure(lambda pair: pair.planted(pair.full)) - measure(lambda pair: pair.full)
    for position in (0, 0.5, 1):
        tables = {
            (dose, planted): function(pairs, partial(at_level, dose=dose, position=position, planted=planted))
            for dose in ("full", "quarter")
            for planted, function in ((False, features), (True, planted_features))
        }
        kept = [
            texture_kept(tables[dose, True] - tables[dose, False], at_full) for dose in ("full", "quarter")
        ]
        yield [kernel, position, *kept, dose_auc(tables["full", False], tables["quarter", False])]


def limit_rows(kernel: str) -> Iterator[list[object]]:
    pairs = read_pairs(data_folder(), kernel, DISCS, step=2)
    measure = partial(features, pairs)
    full = measure(lambda pair: pair.full)
    at_full = measure(lambda pair: pair.planted(pair.full)) - full
    for part in (2, 5, 8, 16):
        raw = measure(lambda pair, part=part: pair.at_dose(1 / part))
        plain = measure(lambda pair, part=part: matched(pair.at_dose(1 / part), pair.full))
        textured = planted_features(
            pairs, lambda pair, part=part: matched(pair.planted(pair.at_dose(1 / part)), pair.full)
        )
        yield [kernel, f"1/{part}", *agreement(raw, plain, full), texture_kept(textured - plain, at_full)]


def levels() -> None:
    header = ["Kernel", "Level, from full (0) to quarter (1)", "Kept: full dose", "Kept: quarter dose", "AUC"]
    print_table(header, (row for kernel in KERNELS for row in level_rows(kernel)))
    noise_match.MOST_QUIETING = np.inf
    header = ["Kernel", "Dose", "Error falls", "CCC over 0.9", "Worse", "Texture kept"]
    print_table(header, (row for kernel in KERNELS for row in limit_rows(kernel)))


def chain_model(level: float, thickness_first: bool) -> radharm.Model:
    """The three image correctors. The reference kernel is a blurred copy of some of lung1's slices."""
    steps = [
        {"use": "kernel_match", "batch": "acq_kernel", "reference": "soft"},
        {"use": "thickness_match", "reference": 5},
        {"use": "noise_match", "noise": level},
    ]
    if thickness_first:
        steps[:2] = steps[1::-1]
    config, lung = radharm.load_config({"correctors": steps, "rois": ["GTV-1"]}), data_folder() / "lung1"
    scan = slab(read_scan(lung / "image"), 60, 66)
    soft = replace(scan, source=ndimage.gaussian_filter(scan.read().astype(float), (0, 0.7, 0.7)).__getitem__)
    scans = radharm.Scans.from_scans([scan, soft], {"patient_id": ["a", "a"], "acq_kernel": ["B19f", "soft"]})
    images = ImageChain.fit(config.image_correctors, scans)
    return radharm.Model.fit(radharm.extract(lung, {"rois": ["GTV-1"]}, jobs=1)[:0], config, images)


def chain_rows() -> Iterator[list[object]]:
    extract = partial(radharm.extract, data_folder() / "lung1", {"rois": ["GTV-1"]}, jobs=1)
    yield ["Raw alone", cpu_time(extract, 7)]
    for level, thickness_first in product((10, 30), (True, False)):
        through_chain = partial(extract, model=chain_model(level, thickness_first))
        (factor,) = through_chain()["matched_acq_noise_factor"]
        first = "thickness" if thickness_first else "kernel"
        yield [f"Raw and matched, {first} first, noise times {factor:.2g}", cpu_time(through_chain, 2)]


def match_rows(work: Path) -> Iterator[list[object]]:
    slices = np.concatenate([pair.full.read() for pair in read_pairs(data_folder(), "B30f", 1)])
    mask = np.zeros((600, 512, 512), np.uint8)
    mask[300:305, 240:260, 240:260] = 1
    for name, voxels in (("ct", np.resize(slices.astype(np.int16), mask.shape)), ("mask", mask)):
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing((0.74, 0.74, 1))
        sitk.WriteImage(image, work / f"{name}.nrrd", name == "mask")
    row = {"ID": "long", "Image": "ct.nrrd", "Mask": "mask.nrrd", "modality": "CT"}
    pd.DataFrame([row]).to_csv(scans := work / "scans.csv", index=False)
    steps = {
        "Unchanged": {"use": "thickness_match", "reference": 1},
        "Quieted": {"use": "noise_match", "noise": 10},
        "Raised": {"use": "noise_match", "noise": 30},
    }
    for name, step in steps.items():
        radharm.run(scans, {"correctors": [step]}, output=work / name, jobs=1)
        yield [name, *command("match", scans, "--model", work / name / "model.rhm", "-o", work / "matched")]


def cost() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["lung1, GTV-1", "CPU s"], chain_rows())
        print_table(["`match`, 600 slices", "s", "MB"], match_rows(Path(folder)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"routes": routes, "levels": levels, "cost": cost}
    for name in sys.argv[1:] or parts:
        parts[name]()
