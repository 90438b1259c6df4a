"""Every route from one CT dose to another, on the real pairs of `dose_pairs`, and what `noise_match` costs.

`routes`: 40 discs in each slice, 93 features. Feature correctors are fitted on every other slice and scored
on the rest, in turn. `noise_match` takes its level from the same slice at the other dose. The AUC is that of
the better of a logistic model and a random forest at telling the doses apart, on slices left out.

`levels`: how much of a planted texture is kept at each common level, and how far a scan can be quieted.

`cost`: the CPU time of lung1's tumour from DICOM, raw and through `kernel_match`, `thickness_match` and
`noise_match`, beside that of pictologics for raw features alone, as in `benchmarks.extraction`.

`match`: `radharm match` on 600 thin slices whose noise correlates, with and without `noise_match`.

With no argument, all four run.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radharm
from benchmarks.extraction import PEER_PYTHON, cpu_time, dicom_job, pictologics
from benchmarks.support import command, data_folder, print_table
from radharm.config import Config
from radharm.model.images import ImageChain
from radharm.toolkit import Grid, measure_noise
from radharm_plugins.augmenters.poisson import Poisson
from radharm_plugins.correctors.adaptive import Adaptive
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.exposure import Exposure
from radharm_plugins.image_correctors import noise_match
from tests.correctors.kernel_pairs import edge_preserved, read_scan, slab
from tests.correctors.noise_pairs import (
    Pair,
    agreement,
    features,
    matched,
    planted_features,
    read_pairs,
    texture_kept,
)
from tests.imaging import build

KERNELS = ("B30f", "D45f")
DISCS = 40
TUMOUR = {"rois": ["GTV-1"]}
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


def image_model(config: Config, images: ImageChain) -> radharm.Model:
    return radharm.Model.fit(radharm.extract(data_folder() / "lung1", TUMOUR, jobs=1)[:0], config, images)


def chain_rows(ask: Callable[..., float]) -> Iterator[list[object]]:
    """The reference kernel is a copy of some of lung1's slices, blurred or smoothed between edges."""
    extract = partial(radharm.extract, data_folder() / "lung1", TUMOUR, jobs=1)
    peer = ask(work="dicom", repeats=7, **dicom_job("lung1 GTV-1"))

    def timed(function: Callable[[], object]) -> list[object]:
        seconds = cpu_time(function, 5)
        return [seconds, f"{seconds / peer:.2f}"]

    yield ["pictologics, raw alone", "", "", peer, "1"]
    yield ["Raw alone", "", "", *timed(extract)]
    scan = slab(read_scan(data_folder() / "lung1" / "image"), 60, 66)
    blurred = ndimage.gaussian_filter(scan.read().astype(float), (0, 0.7, 0.7)).round()
    references = {
        "Linear": replace(scan, source=blurred.__getitem__),
        "Adapts to edges": edge_preserved(scan, 25),
    }
    for name, soft in references.items():
        scans = radharm.Scans.from_scans(
            [scan, soft], {"patient_id": ["a", "a"], "acq_kernel": ["B19f", "soft"]}
        )
        kernel = {"use": "kernel_match", "batch": "acq_kernel", "reference": "soft"}
        fitted = ImageChain.fit(radharm.load_config({"correctors": kernel}).image_correctors, scans).steps
        assert ("adapts to edges" in fitted[0].summary()) == (name != "Linear")
        for thickness, level in product((3, 5, 10), (9, 30)):
            later = [
                {"use": "thickness_match", "reference": thickness},
                {"use": "noise_match", "noise": level},
            ]
            config = radharm.load_config({"correctors": [kernel, *later], **TUMOUR})
            images = ImageChain([*fitted, *ImageChain.fit(config.image_correctors[1:], scans).steps])
            through_chain = partial(extract, model=image_model(config, images))
            (factor,) = through_chain()["matched_acq_noise_factor"]
            yield [name, thickness, f"{factor:.2g}", *timed(through_chain)]


def cost(python: str) -> None:
    with pictologics(python) as ask:
        print_table(["Kernel", "Slices (mm)", "Noise times", "CPU s", "Of pictologics"], chain_rows(ask))


def match_rows(work: Path) -> Iterator[list[object]]:
    body = read_pairs(data_folder(), "B30f", 1)[0].full.read()
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 70, (40, 512, 512)), 0.7, mode="wrap")
    grid = Grid((600, 512, 512), (1.0, 0.74, 0.74))
    voxels = np.resize(np.rint(body + noise).clip(-1024).astype(np.int16), grid.shape)
    build.save(work / "DICOM", build.series(voxels, grid, RescaleSlope=1, RescaleIntercept=0))
    inputs = {"DICOM": work / "DICOM"}
    for kind in ("int16", "float32"):
        inputs[f"NIfTI, {kind}"] = build.save_image(work / f"{kind}.nii", voxels.astype(kind), grid)
    steps = {
        "Unchanged": {"use": "thickness_match", "reference": 1},
        "Quieted": {"use": "noise_match", "noise": 12},
        "Raised": {"use": "noise_match", "noise": 40},
    }
    for name, step in steps.items():
        config = radharm.load_config({"correctors": [step]})
        scans = radharm.Scans.from_scans([radharm.Scan(grid, voxels.__getitem__, "CT")])
        image_model(config, ImageChain.fit(config.image_correctors, scans)).save(work / f"{name}.rhm")
    for kind, path in inputs.items():
        output, times = work / f"matched {kind}", {}
        for name in steps:
            times[name], megabytes = command("match", path, "--model", work / f"{name}.rhm", "-o", output)
            assert list(pd.read_csv(output / "manifest.csv")["status"]) == ["ok"]
            yield [kind, name, times[name], f"{times[name] / times['Unchanged']:.1f}", megabytes]


def match() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Input", "Noise", "s", "Times", "MB"], match_rows(Path(folder)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument(
        "--python", default=PEER_PYTHON, help="the Python that makes pictologics' environment"
    )
    arguments = parser.parse_args()
    parts = {"routes": routes, "levels": levels, "cost": partial(cost, arguments.python), "match": match}
    for name in arguments.parts or parts:
        parts[name]()
