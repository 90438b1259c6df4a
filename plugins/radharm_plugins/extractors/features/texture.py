"""The five texture classes: GLCM, GLRLM, GLSZM, GLDM and NGTDM."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from radharm_plugins.extractors import names
from radharm_plugins.extractors.features.region import GreyLevels, Region, neighbours
from radharm_plugins.extractors.kernels import counting, matrices, mcc
from radharm_plugins.extractors.settings import Settings

Values = dict[str, float]

_CLASSES = frozenset(("glcm", "glrlm", "glszm", "gldm", "ngtdm"))
_MCC_INDEX = names.GLCM.index("MCC")
_NORMS = {"manhattan": 1, "euclidean": 2, "infinity": math.inf}
_MAX_GROUP_CELLS = 2**21


def texture(
    region: Region, grey: GreyLevels, settings: Settings, classes: Collection[str]
) -> dict[str, Values]:
    """Compute the features of the texture classes in `classes`, by class and then by name.

    GLCM is counted together with GLRLM, and GLDM with NGTDM, so the result can hold classes that were not
    asked for. Their values must not be used. `grey.image` is overwritten.
    """
    features: dict[str, Values] = {}
    if _CLASSES.isdisjoint(classes):
        return features
    level_count, ranks_by_level = grey.levels.size, grey.ranks_by_level()
    if "gldm" in classes or "ngtdm" in classes:
        steps = region.steps(neighbours(region, settings, settings.distances).offsets)
        dependence, differences = np.empty((level_count, 2 * steps.size + 1)), np.empty(level_count)
        tolerance = min(settings.gldm_a, 2**16 - 1)
        counting.neighbourhoods(
            grey.image, ranks_by_level, region.voxels, steps, tolerance, dependence, differences
        )
        sizes = np.arange(1.0, dependence.shape[1] + 1)
        features["gldm"] = _named(names.GLDM, matrices.size_features(dependence, grey.levels, sizes))
        ngtdm = matrices.ngtdm_features(grey.probabilities, differences, grey.levels, region.voxels.size)
        features["ngtdm"] = _named(names.NGTDM, ngtdm)
    # The other classes need only know which voxels have the same level.
    grey.overwrite_with_ranks(ranks_by_level)
    if "glcm" in classes or "glrlm" in classes:
        features |= _glcm_and_glrlm(region, grey, settings, classes)
    if "glszm" in classes:
        touching = neighbours(region, settings, (1,))
        steps = region.steps(touching.offsets)
        zones = counting.zones(grey.image, region.voxels, steps, *touching.zone_tables, level_count)
        features["glszm"] = _named(names.GLSZM, matrices.size_features(zones[1:], grey.levels, zones[0]))
    return features


def _named(feature_names: Sequence[str], values: Iterable[float]) -> Values:
    return dict(zip(feature_names, values, strict=True))


def _glcm_and_glrlm(
    region: Region, grey: GreyLevels, settings: Settings, classes: Collection[str]
) -> dict[str, Values]:
    """Average the features over directions or, with `weightingNorm`, compute them on a weighted sum."""
    groups = _count_directions(region, grey, settings, classes)
    if settings.weightingNorm:
        groups = _weighted_sum(groups, region, grey, settings.weightingNorm)
    glcm, glrlm = np.zeros(len(names.GLCM)), np.zeros(len(names.GLRLM))
    glcm_count = glrlm_count = 0
    for _, pairs, use_pairs, runs, use_runs, longest in groups:
        glcm_count += matrices.add_glcm(pairs, use_pairs, grey.levels, settings.symmetricalGLCM, glcm)
        glcm[_MCC_INDEX] += mcc.sum_of_mcc(pairs, use_pairs)
        glrlm_count += matrices.add_glrlm(runs, use_runs, grey.levels, longest, glrlm)
    # A class without any usable direction gets NaN.
    glcm_features = _named(names.GLCM, (glcm / (glcm_count or math.nan)).tolist())
    glrlm_features = _named(names.GLRLM, (glrlm / (glrlm_count or math.nan)).tolist())
    if grey.levels.size == 1:
        glcm_features["MCC"] = 1.0
    return {"glcm": glcm_features, "glrlm": glrlm_features}


class _Directions(NamedTuple):
    """The GLCM (`pairs`) and GLRLM (`runs`) of a group of directions, and which of them to use."""

    offsets: np.ndarray
    pairs: np.ndarray
    use_pairs: np.ndarray
    runs: np.ndarray
    use_runs: np.ndarray
    longest_run: int


def _count_directions(
    region: Region, grey: GreyLevels, settings: Settings, classes: Collection[str]
) -> Iterator[_Directions]:
    """Count the matrices of all directions, in groups that are small enough to bound the memory."""
    glcm_distances = settings.distances if "glcm" in classes else ()
    glrlm_distances = (1,) if "glrlm" in classes else ()
    level_count, max_length = grey.levels.size, max(region.mask.shape)
    width = level_count + 1 + max_length
    # The kernel is fastest with 13 directions, and numbers its tally's columns with 16 bits.
    group_size = max(1, min(13, _MAX_GROUP_CELLS // (level_count * width), (2**16 - 1) // width))
    # If both classes have the same distances, one pass counts both.
    for distances in filter(None, dict.fromkeys((glcm_distances, glrlm_distances))):
        offsets = neighbours(region, settings, distances).offsets
        for first in range(0, len(offsets), group_size):
            group = offsets[first : first + group_size]
            size = len(group)
            pairs = np.empty((size, level_count, level_count))
            runs = np.zeros((size, level_count, max_length))
            steps, totals = region.steps(group), np.empty(size)
            longest = counting.pairs_and_runs(grey.image, region.voxels, steps, pairs, runs, totals)
            use_pairs = totals > 0 if distances == glcm_distances else np.zeros(size, bool)
            use_runs = np.zeros(size, bool)
            if distances == glrlm_distances:
                for index, total in enumerate(totals.tolist()):
                    use_runs[index] = total > 0 or _shares_a_line(region, group[index])
            yield _Directions(group, pairs, use_pairs, runs, use_runs, longest)


def _weighted_sum(
    groups: Iterable[_Directions], region: Region, grey: GreyLevels, norm: str
) -> Iterator[_Directions]:
    """Add up the matrices of all directions.

    A direction whose step is d mm long has the weight exp(-d ** 2) in the GLCM, and d in the GLRLM.
    """
    level_count, max_length = grey.levels.size, max(region.mask.shape)
    pairs, runs = np.zeros((1, level_count, level_count)), np.zeros((1, level_count, max_length))
    for group in groups:
        pair_weights, run_weights = group.use_pairs.astype(float), group.use_runs.astype(float)
        if norm in _NORMS:
            lengths = np.linalg.norm(group.offsets * region.spacing, _NORMS[norm], axis=1)
            pair_weights *= np.exp(-(lengths**2))
            run_weights *= lengths
        pairs += np.tensordot(pair_weights, group.pairs, 1)
        runs += np.tensordot(run_weights, group.runs, 1)
    yield _Directions(
        np.zeros((1, 3)), pairs, np.array([pairs.any()]), runs, np.array([runs.any()]), max_length
    )


def _shares_a_line(region: Region, offset: np.ndarray) -> bool:
    """Tell whether any two voxels lie on a line in this direction. If not, pyradiomics counts no runs."""
    points = np.column_stack(np.unravel_index(region.voxels, region.padded.shape))
    lines = points - points[:, offset.argmax(), None] * offset
    return len(np.unique(lines, axis=0)) < len(points)
