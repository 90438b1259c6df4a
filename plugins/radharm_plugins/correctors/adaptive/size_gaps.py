"""`adaptive` for groups of batches whose ROI sizes lie far apart.

Each group's batches are matched among themselves. The groups are then shifted towards each other, but only by
what no plausible effect of size explains.
"""

from dataclasses import dataclass

import numpy as np

from radharm_plugins.correctors.adaptive.batch_maps import BatchMaps, MapFit
from radharm_plugins.correctors.adaptive.case_mix import CaseMix, share_beyond_doubt
from radharm_plugins.correctors.adaptive.held_out_check import vary_in_each_group
from radharm_plugins.correctors.adaptive.joint_maps import JointMaps
from radharm_plugins.correctors.adaptive.normal_scores import fit_normal_scores
from radharm_plugins.correctors.adaptive.separate_maps import fit_separate_maps
from radharm_plugins.correctors.statistics.batch_design import (
    batch_effects,
    filled,
    group_means,
    less_group_means,
    without_outliers,
)
from radharm_plugins.correctors.statistics.scales import log_knee, one_sign


@dataclass
class GroupMaps:
    """The maps among some batches, which know each by its position in `codes`."""

    codes: list[int]
    maps: BatchMaps


def fit_across_gaps(fit: MapFit, groups: np.ndarray) -> tuple[list[GroupMaps], BatchMaps, np.ndarray]:
    """The maps within each group, those between groups, and the rows' normal scores between the two."""
    values, batch, within = fit.values.copy(order="F"), fit.batch, []
    for group in np.flatnonzero(np.bincount(groups) > 1):
        codes, rows = np.flatnonzero(groups == group).tolist(), groups[batch] == group
        own, part = np.searchsorted(codes, batch[rows]), values[rows]
        subject = np.unique(fit.subject[rows], return_inverse=True)[1]
        reference = codes.index(fit.reference) if fit.reference in codes else None
        wanted = fit.wanted & vary_in_each_group(part, own)
        maps = MapFit(part, own, fit.mix.within(rows), subject, wanted, reference, fit.fdr).run()[0]
        within.append(GroupMaps(codes, maps))
        for position, code in enumerate(codes):
            values[batch == code] = maps.apply(values[batch == code], position)

    normal = fit_normal_scores(values, True, np.where(one_sign(values), log_knee(values), np.nan))
    scores = without_outliers(normal.of(values), batch)
    shifts = _certain_shifts(filled(scores, batch), groups[batch], fit.mix)[groups]
    shifts -= shifts[batch].mean(axis=0) if fit.reference is None else shifts[fit.reference].copy()
    joint = JointMaps(shifts, np.zeros(shifts.shape), np.zeros(shifts.shape[1]), (shifts != 0) & fit.wanted)
    no_maps = fit_separate_maps(values, batch, fit.mix.covariates, np.zeros_like(fit.wanted), None)
    return within, BatchMaps(no_maps, normal, joint), scores


def _certain_shifts(scores: np.ndarray, group: np.ndarray, mix: CaseMix) -> np.ndarray:
    """Groups by features: how far each lies from the first, beyond what size may explain."""
    fit, counts = batch_effects(scores, group, mix.for_scales()), np.bincount(group)
    steps, observed = np.diff(fit.means, axis=0), np.diff(group_means(scores, group), axis=0)
    # A line in size is only as sure across a gap as the sizes on each side of it vary.
    scatter = group_means(less_group_means(mix.sizes, group) ** 2, group) * counts[:, None]
    distances = np.diff(group_means(mix.sizes, group), axis=0)
    noise = (
        (distances**2 / (scatter[1:] + scatter[:-1] + 1e-12)).max(axis=1) + 1 / counts[1:] + 1 / counts[:-1]
    )
    variance = (fit.residuals**2).sum(axis=0) / max(fit.degrees_of_freedom, 1)
    certain = steps * share_beyond_doubt(steps, np.outer(noise, variance), observed - steps)
    return np.vstack([np.zeros(scores.shape[1]), certain.cumsum(axis=0)])
