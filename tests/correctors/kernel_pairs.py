"""Scores of `kernel_match` and `thickness_match` on real scans that were reconstructed twice.

Every step and ComBat are fitted on one part of a scan and scored on ROIs in another.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy import ndimage

from radharm import Roi, Scan, Scans
from radharm.toolkit import Grid
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.extractors.native import Native
from radharm_plugins.image_correctors.kernel_match import KernelMatch
from radharm_plugins.image_correctors.kernel_match.transfer import Transfer, radial_frequencies
from radharm_plugins.image_correctors.thickness_match import ThicknessMatch

CLASSES = ["firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm"]
LEFT, RIGHT = np.s_[:, :, :256], np.s_[:, :, 256:]


@dataclass
class Score:
    """For each feature, the mean absolute error before over that after."""

    combat: pd.Series
    paired: pd.Series
    unpaired: pd.Series


@cache
def read_scan(path):
    image = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    )
    voxels = sitk.GetArrayFromImage(image)
    return Scan(Grid(voxels.shape, image.GetSpacing()[::-1], image.GetOrigin()), voxels.__getitem__, "CT")


def crop(scan, box):
    voxels = scan.read(box)
    corner = np.array([part.start or 0 for part in box])
    grid = replace(scan.grid, shape=voxels.shape, origin=tuple(scan.grid.to_patient(corner)))
    return Scan(grid, voxels.__getitem__, scan.modality)


def slab(scan, start, stop):
    return crop(scan, np.s_[start:stop, :, :])


def balls(scan, count, seed, lowest):
    """Balls, or discs in a single slice, of 5 to 8 mm radius: half deep in tissue, half anywhere in it."""
    random, spacing = np.random.default_rng(seed), np.array(scan.grid.spacing)
    reach = (8 / spacing).astype(int) * (np.array(scan.grid.shape) > 1)
    inner = tuple(slice(margin, size - margin) for margin, size in zip(reach, scan.grid.shape, strict=True))
    tissue = ndimage.uniform_filter(scan.read()[inner[0]], (1, 5, 5)) > lowest
    tissue[:, -90:] = False  # the couch
    deep = ndimage.minimum_filter(tissue, (1, 21, 21))
    places = [np.argwhere(mask[:, inner[1], inner[2]]) for mask in (deep, tissue)]
    distances = np.linalg.norm((np.indices(2 * reach + 1).T - reach) * spacing, axis=-1).T
    rois = []
    for number in range(count):
        corner = random.choice(places[number % 2])
        rois.append(Roi.from_mask("ball", distances <= random.uniform(5, 8), tuple(corner.tolist())))
    return rois


def features(scan, rois):
    extractor = Native(params={"setting": {"binWidth": 25}, "featureClass": dict.fromkeys(CLASSES)})
    return pd.DataFrame([extractor.extract(scan, roi) for roi in rois])


def fit_kernel(source, target, paired, **options):
    columns = {"kernel": ["source", "target"], "patient_id": ["a", "a" if paired else "b"]}
    return KernelMatch(batch="kernel", **options).fit(Scans.from_scans([source, target], columns))


def score(training, held_out, matched, count, seed, lowest):
    """`training` and `held_out` are each a raw and a reference scan; `matched` has the two matched scans."""
    rois = balls(training[1], count, seed, lowest)
    tables = [features(scan, rois).assign(kernel=name) for scan, name in zip(training, "ab", strict=True)]
    combat = ComBat(batch="kernel", reference="b").fit(pd.concat(tables, ignore_index=True))
    rois = balls(held_out[1], count, seed + 1, lowest)
    raw, reference = (features(scan, rois) for scan in held_out)
    corrected = [combat.transform(raw.assign(kernel="a"))[raw.columns]]
    corrected += [features(scan, rois) for scan in matched]
    before = (raw - reference).abs().mean()
    return Score(*(before / (table - reference).abs().mean() for table in corrected))


def chest_score(data, source, target, count=150, seed=100):
    """Fitted on the left half and scored on the right. With no pair, from its front and its back."""
    scans = [read_scan(data / "kernel_pairs" / "chest" / f"{name}.mha") for name in (source, target)]
    training, held_out = ([crop(scan, half) for scan in scans] for half in (LEFT, RIGHT))
    steps = [
        fit_kernel(*training, paired=True, reference="target"),
        fit_kernel(
            crop(training[0], np.s_[:, :260, :]),
            crop(training[1], np.s_[:, 260:, :]),
            paired=False,
            reference="target",
        ),
    ]
    matched = [crop(step.transform(scans[0], {"kernel": "source"}).scan, RIGHT) for step in steps]
    return score(training, held_out, matched, count, seed, lowest=-900)


def phantom_score(data, count=60, seed=100):
    """Fitted on slices 0 to 21 and scored on 48 to 69. With no pair, UB is taken from 24 to 45."""
    scans = [read_scan(data / "kernel_pairs" / "phantom" / name) for name in ("ya_1mm", "ub_1mm")]
    training, held_out = ([slab(scan, *part) for scan in scans] for part in ((0, 22), (48, 70)))
    steps = [
        fit_kernel(*training, paired=True),
        fit_kernel(training[0], slab(scans[1], 24, 46), paired=False),
    ]
    matched = [step.transform(held_out[0], {"kernel": "source"}).scan for step in steps]
    return score(training, held_out, matched, count, seed, lowest=-500)


def unpaired_phantom_gains(data, count=60, seed=100):
    """With no pair, each feature's fall in error for each choice of slabs for YA, UB and the ROIs."""
    scans = [read_scan(data / "kernel_pairs" / "phantom" / name) for name in ("ya_1mm", "ub_1mm")]
    gains = []
    for source, target, scored in permutations([(0, 22), (24, 46), (48, 70)]):
        step = fit_kernel(slab(scans[0], *source), slab(scans[1], *target), paired=False)
        raw, reference = (slab(scan, *scored) for scan in scans)
        rois = balls(reference, count, seed + 1, lowest=-500)
        matched, wanted = step.transform(raw, {"kernel": "source"}).scan, features(reference, rois)
        before, after = ((features(scan, rois) - wanted).abs().mean() for scan in (raw, matched))
        gains.append(before / after)
    return gains


def thickness_score(data, count=60, seed=100):
    """Fitted on the first 35 mm and scored on the others. Raw is every fifth thin slice."""
    thin, thick = (read_scan(data / "kernel_pairs" / "phantom" / name) for name in ("ub_1mm", "ub_5mm"))
    fifth = Scan(thick.grid, thin.read()[2::5].__getitem__, "CT")
    training, held_out = ([slab(scan, *part) for scan in (fifth, thick)] for part in ((0, 7), (7, 14)))
    matched = []
    for patients in (["a", "a"], ["a", "b"]):
        scans = Scans.from_scans([slab(thin, 0, 35), training[1]], {"patient_id": patients})
        matched.append(slab(ThicknessMatch(reference=5).fit(scans).transform(thin).scan, 7, 14))
    return score(training, held_out, matched, count, seed, lowest=-500)


def abdomen(series, dose):
    """The slices of one of the real dose pairs, which lie far apart."""
    images = [sitk.ReadImage(path) for path in sorted((series / dose).glob("*.dcm"))]
    voxels = np.concatenate([sitk.GetArrayFromImage(image) for image in images])
    return Scan.from_array(voxels, (20.0, *images[0].GetSpacing()[:2]), "CT")


def edge_gains(training, held_out, count=60, seed=101):
    """Each feature's fall in error with the linear filter alone, and with the one that adapts to edges."""
    step = fit_kernel(*training, paired=True, reference="target")
    rois = balls(held_out[1], count, seed, lowest=-500)
    wanted = features(held_out[1], rois)
    errors = []
    for transfer in (Transfer(), replace(step.transfers_[0], edges=None), step.transfers_[0]):
        step.transfers_[0] = transfer
        matched = step.transform(held_out[0], {"kernel": "source"}).scan
        errors.append((features(matched, rois) - wanted).abs().mean())
    return errors[0] / errors[1], errors[0] / errors[2]


def simulated_iterative_gains(data):
    """`edge_gains` at quarter dose, fitted on one patient and scored on another, who has smaller pixels."""
    scans = [abdomen(data / "dose_pairs" / name, "quarter") for name in ("L143_D45f", "L096_D45f")]
    return edge_gains(*([scan, edge_preserved(scan, 60)] for scan in scans))


def unpaired_curve_share(data, source_dose, target_dose):
    """D45f to B30f with no pair: the curve from 0.15 to 0.45 cycles/mm, over that of pure noise."""
    folders = [data / "dose_pairs" / name for name in ("L143_D45f", "L143_B30f")]
    frequencies, amplitudes = np.arange(1, 10) * 0.05, []
    for folder in folders:
        full, quarter = abdomen(folder, "full"), abdomen(folder, "quarter")
        noise = (quarter.read() - full.read())[:, 128:384, 128:384].astype(float)
        noise /= np.sqrt(ndimage.gaussian_filter(noise**2, (0, 25, 25)))
        power = np.mean(np.abs(np.fft.fft2(noise * np.outer(*[np.hanning(256) ** 0.5] * 2))) ** 2, axis=0)
        radial = radial_frequencies(power.shape, full.grid.spacing[1:])
        amplitudes.append(np.sqrt([power[np.abs(radial - each) < 0.025].mean() for each in frequencies]))
    ratio = amplitudes[1] / amplitudes[0]
    step = fit_kernel(abdomen(folders[0], source_dose), abdomen(folders[1], target_dose), paired=False)
    return np.mean((step.transfers_[0].in_plane.at(frequencies) * ratio[0] / ratio)[2:])


def simulated_patient(seed, texture, pixel_mm=0.7, size=96):
    """Soft tissue with a texture of this SD in HU, reconstructed sharp and smooth from the same noise."""
    random = np.random.default_rng(seed)
    pattern = ndimage.gaussian_filter(
        random.normal(size=(2, size, size)), (0, 1.5 / pixel_mm, 1.5 / pixel_mm)
    )
    lesion = np.hypot(*np.ogrid[-size // 2 : size // 2, -size // 2 : size // 2]) < size / 5
    acquired = 40 + lesion * texture * pattern / pattern.std() + random.normal(0, 60, pattern.shape)
    scans = []
    for sigma_mm in (0.3, 0.7):
        gains = ndimage.fourier_gaussian(np.ones((size, size)), sigma_mm / pixel_mm)
        voxels = np.fft.ifft2(np.fft.fft2(acquired) * gains).real.round()
        scans.append(Scan.from_array(voxels, (3.0, pixel_mm, pixel_mm), "CT"))
    return *scans, Roi.from_mask("lesion", np.stack([lesion, lesion]))


def effect_kept(paired, patients=20):
    """For the features that a planted texture moves: Cohen's d when matched, over d in the reference."""
    target = simulated_patient(1000 if paired else 1001, 20)[1]
    step = fit_kernel(simulated_patient(1000, 20)[0], target, paired)
    matched, reference = [], []
    for seed in range(2 * patients):
        sharp, smooth, roi = simulated_patient(seed, 15 if seed < patients else 25)
        matched.append(features(step.transform(sharp, {"kernel": "source"}).scan, [roi]))
        reference.append(features(smooth, [roi]))

    def effect(rows):
        first, second = pd.concat(rows[:patients]), pd.concat(rows[patients:])
        return (second.mean() - first.mean()) / np.sqrt((first.var() + second.var()) / 2)

    wanted = effect(reference)
    return (effect(matched) / wanted)[wanted.abs() > 1]


def edge_preserved(scan, noise_hu):
    """A simulated iterative reconstruction: Perona-Malik diffusion, which smooths steps below this size."""
    voxels = scan.read().astype(np.float32)
    for _ in range(4):
        for axis in (1, 2):
            steps = np.diff(voxels, axis=axis, prepend=voxels.take([0], axis), append=voxels.take([-1], axis))
            voxels = voxels + 0.15 * np.diff(steps / (1 + (steps / noise_hu) ** 2), axis=axis)
    return replace(scan, source=voxels.round().__getitem__)
