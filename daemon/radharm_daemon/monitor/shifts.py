"""The statistics that find a lasting step in one machine's scans, beyond what the patients' size explains.

Each test is a t test of the later scans against the earlier ones, with the sizes as covariates.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy

from radharm_daemon.core import BODY_DIAMETER, NOISE_FREQUENCY, NOISE_HU, label_texts

#: A test reads this many scans, and looks for a step among the last `RECENT`.
WINDOW, RECENT = 120, 30
FEWEST_BEFORE = FEWEST_AFTER = 4
#: The smallest steps that count, as logarithms. Halving the dose raises the noise by 0.35.
_LEAST_NOISE_STEP = {NOISE_HU: 0.15, NOISE_FREQUENCY: 0.08}
#: How much scans of one size usually differ, as SDs of the logarithms. This counts as `_PRIOR_SCANS` scans.
_USUAL_SPREAD = {NOISE_HU: 0.12, NOISE_FREQUENCY: 0.04}
_PRIOR_SCANS = 4
_NOISE_WORDS = {NOISE_HU: "noise", NOISE_FREQUENCY: "noise frequency"}
_KINDS = {
    "software": "^software ",
    "noise": r"noise [+-]\d+%",
    "noise_frequency": r"noise frequency [+-]\d+%",
    "features": "features moved by over 1 SD$",
}
#: The features have moved if this share of them has, each by one SD.
_SHARE_OF_FEATURES = 0.2
#: A model absorbs a change if it leaves less than this share of the features' shift, and under one SD.
_MOST_SHIFT_LEFT = 0.5
#: The p-value for describing a step that is known.
_CHANCE = 0.01
#: A change is not called harmless while a step in the noise of this p-value is left.
_CHANCE_TO_DOUBT = 0.1
#: Every scan is another test. The nth may spend this chance over n squared, shared among the possible starts.
_CHANCE_TO_FIND = 0.1


@dataclass(frozen=True)
class Readings:
    """What is watched of some scans, with a row for each. A missing number is NaN.

    Attributes:
        software: The versions.
        noise: The logarithms of the noise and its frequency.
        features: All but those of shape.
        sizes: The body's diameter, and the logarithms of the pixel spacing and the ROI's voxel count.
    """

    software: np.ndarray
    noise: np.ndarray
    features: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, scans: pd.DataFrame, features: Sequence[str]) -> Self:
        """Read a table that has a row for each scan."""

        def numbers(*names: str) -> np.ndarray:
            cells = scans.reindex(columns=list(names)).to_numpy(dtype=float, na_value=np.nan)
            return np.where(np.isfinite(cells), cells, np.nan)

        def logarithms(*names: str) -> np.ndarray:
            cells = numbers(*names)
            return np.log(np.where(cells > 0, cells, np.nan))

        return cls(
            label_texts(scans.get("acq_software", [None] * len(scans))),
            logarithms(*_LEAST_NOISE_STEP),
            numbers(*(name for name in features if "shape" not in name.split("_"))),
            np.hstack([numbers(BODY_DIAMETER), logarithms("acq_pixel_spacing_mm", "roi_voxels")]),
        )

    def __len__(self) -> int:
        return len(self.software)

    @property
    def measured(self) -> np.ndarray:
        """A mask of the scans that have a noise or a feature."""
        return np.asarray(np.isfinite(self.features).any(axis=1) | np.isfinite(self.noise).any(axis=1))

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})


@dataclass(frozen=True)
class Step:
    """A difference between the scans from position `start` on and those before, and its p-value.

    It is `lasting` if most of those scans show it, and not just a few with metal or another anatomy.
    """

    start: int
    chance: float
    words: str
    lasting: bool = True


def _design(sizes: np.ndarray) -> np.ndarray:
    """An orthonormal basis of a constant and the sizes. A scan that lacks a size gets the mean one."""
    known = np.isfinite(sizes)
    means = np.where(known, sizes, 0).sum(axis=0) / known.sum(axis=0).clip(1)
    columns = np.column_stack([np.ones(len(sizes)), np.where(known, sizes - means, 0)])
    basis, weights, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(basis[:, weights > 1e-6])


def _fit_steps(values: np.ndarray, design: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each start and each column of values, give the step, the SD that is left, and Student's |t|."""
    later = (np.arange(len(values))[:, None] >= starts).astype(float)
    later, values = (part - design @ (design.T @ part) for part in (later, values))
    weights = np.square(later).sum(axis=0)[:, None].clip(1e-9)
    steps = later.T @ values / weights
    squares = (np.square(values).sum(axis=0) - weights * steps**2).clip(1e-12)
    deviations = np.sqrt(squares / _freedom(design))
    return steps, deviations, np.abs(steps) * np.sqrt(weights) / deviations


def _freedom(design: np.ndarray) -> int:
    return max(len(design) - design.shape[1] - 1, 1)


def _chance(t: float, freedom: int) -> float:
    return float(2 * scipy.special.stdtr(freedom, -t))


def _usable(known: np.ndarray, starts: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Give the positions of the scans with a reading, and the places among them where a step may start."""
    positions = np.flatnonzero(known)
    places = np.unique(np.searchsorted(positions, starts))
    return positions, places[(places >= FEWEST_BEFORE) & (places < len(positions))]


def _noise_step(readings: Readings, column: int, starts: Sequence[int]) -> Step | None:
    name = list(_LEAST_NOISE_STEP)[column]
    positions, places = _usable(np.isfinite(readings.noise[:, column]), starts)
    if not len(places):
        return None
    values, design = readings.noise[positions, column], _design(readings.sizes[positions, :2])
    steps, deviations, t = _fit_steps(values[:, None], design, places)
    best = int(t.argmax())
    place, step, least = places[best], steps[best, 0], _LEAST_NOISE_STEP[name]
    if abs(step) < least:
        return None
    level = values - step * (np.arange(len(values)) >= place)
    beyond = np.sign(step) * (values - design @ (design.T @ level))[place:]
    lasting = bool(np.quantile(beyond, 0.25, method="lower") >= least / 2)
    words = f"{_NOISE_WORDS[name]} {np.expm1(step):+.0%}"
    # A few scans tell their spread poorly, so it is pooled with the usual one: a moderated t test.
    own, weights = deviations[best, 0], (_freedom(design), _PRIOR_SCANS)
    pooled = np.sqrt(np.average(np.square([own, _USUAL_SPREAD[name]]), weights=weights))
    return Step(int(positions[place]), _chance(t[best, 0] * own / pooled, sum(weights)), words, lasting)


def _noise_steps(readings: Readings, starts: Sequence[int]) -> list[Step]:
    found = (_noise_step(readings, column, starts) for column in range(len(_LEAST_NOISE_STEP)))
    return list(filter(None, found))


def _varying(features: np.ndarray) -> np.ndarray:
    """Keep the features that all scans have, and that differ between them."""
    return np.asarray(features[:, np.ptp(features, axis=0) > 0])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Put each column's ranks on a normal scale, since many features are skewed."""
    ranks = pd.DataFrame(values).rank().to_numpy()
    return np.asarray(scipy.special.ndtri((ranks - 0.5) / len(values)))


def _feature_step(readings: Readings, starts: Sequence[int]) -> Step | None:
    positions, places = _usable(np.isfinite(readings.features).any(axis=1), starts)
    if not len(places) or not (features := _varying(readings.features[positions])).size:
        return None
    design = _design(_ranks(readings.sizes[positions]))
    steps, deviations, t = _fit_steps(_ranks(features), design, places)
    t_of_share = np.quantile(t, 1 - _SHARE_OF_FEATURES, axis=1)
    best = int(t_of_share.argmax())
    moved = np.abs(steps[best]) > deviations[best]
    if moved.mean() < _SHARE_OF_FEATURES:
        return None
    words = f"{moved.sum()} of {len(moved)} features moved by over 1 SD"
    return Step(int(positions[places[best]]), _chance(t_of_share[best], _freedom(design)), words)


def _steps(readings: Readings, starts: Sequence[int]) -> list[Step]:
    """The likeliest step of the noise, of its frequency and of the features, where it is large enough."""
    return list(filter(None, [*_noise_steps(readings, starts), _feature_step(readings, starts)]))


def _latest_start(readings: Readings) -> int | None:
    """Give the position at which a change began, if the last scan makes it certain."""
    count, (*earlier, version) = len(readings), readings.software
    if version and any(earlier) and version not in earlier:
        return count - 1
    possible_starts = np.clip(count - FEWEST_BEFORE - FEWEST_AFTER + 1, 1, RECENT)
    for step in sorted(_steps(readings, range(count)[-RECENT:]), key=lambda step: step.chance):
        is_certain = step.lasting and step.chance < _CHANCE_TO_FIND / count**2 / possible_starts
        if is_certain and readings.measured[step.start :].sum() >= FEWEST_AFTER:
            return step.start
    return None


def starts_of_changes(readings: Readings, watched: int = 0) -> Iterator[int]:
    """Take the scans after the first `watched` one by one, and yield where each change began."""
    since = 0
    for end in range(watched + 1, len(readings) + 1):
        first = max(since, end - WINDOW)
        start = _latest_start(readings[first:end])
        if start is not None:
            since = first + start
            yield since


def _differences(readings: Readings, start: int) -> list[str]:
    """Say how the noise and features of the scans from `start` on differ from those before."""
    if len(readings) - start < 2:
        return []
    return [step.words for step in _steps(readings, [start]) if step.chance < _CHANCE]


def may_differ(readings: Readings, start: int) -> bool:
    """Whether the scans from `start` on may differ from those before. For the noise, a doubt will do."""
    if _differences(readings, start):
        return True
    steps = _noise_steps(readings, [start])
    return len(readings) - start >= FEWEST_AFTER and any(step.chance < _CHANCE_TO_DOUBT for step in steps)


def what_changed(readings: Readings, start: int) -> str:
    """Describe a change, such as `software VA40 to VB10, noise -31%`."""
    before = list(filter(None, readings.software[:start]))
    version = readings.software[start]
    upgrade = [f"software {before[-1]} to {version}"] if before and version not in ("", before[-1]) else []
    return ", ".join(upgrade + _differences(readings, start))


def kinds_of_change(what: str) -> list[str]:
    """Name what a description from `what_changed` speaks of, without its figures."""
    return [kind for kind, pattern in _KINDS.items() if re.search(pattern, what)] or ["other"]


def is_absorbed(raw: Readings, harmonized: Readings, start: int) -> bool:
    """Whether a model makes the scans from `start` on like those before."""
    left, whole = feature_shift(harmonized, start), feature_shift(raw, start)
    if np.isnan(left):  # The model refuses these scans.
        harmonized = replace(harmonized, noise=raw.noise, features=raw.features)
    return not may_differ(harmonized, start) or left < min(_MOST_SHIFT_LEFT * whole, 1)


def feature_shift(readings: Readings, start: int) -> float:
    """How far the features from `start` on lie from those before, as a root mean square in SDs."""
    positions, places = _usable(np.isfinite(readings.features).any(axis=1), [start])
    if not len(places) or not (features := _varying(readings.features[positions])).size:
        return np.nan
    scaled = features / features.std(axis=0)
    steps, deviations, _ = _fit_steps(scaled, _design(readings.sizes[positions]), places)
    return float(np.sqrt(np.mean(np.square((steps / deviations).clip(-10, 10)))))
