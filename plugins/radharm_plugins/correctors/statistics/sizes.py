"""The ROIs' sizes, as a covariate that needs no naming."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from radharm import Corrector, InputError, Rows
from radharm.toolkit import blurred_quantiles, is_size, listed, volume_columns
from radharm_plugins.correctors.statistics.batch_design import less_group_means
from radharm_plugins.correctors.statistics.volume_checks import (
    Proxies,
    find_proxies,
    logarithms,
    require_one_unit,
    require_volumes,
)

#: Whether to keep size, or the column that holds it. None keeps it if the table has a volume.
KeepSize = bool | str | None

# Volumes whose logarithms have a smaller SD are one size, such as a phantom's ROI on several voxel grids.
_ONE_SIZE = 0.1
# Two sequences' volumes that correlate this much are those of one ROI.
_SAME_ROI = 0.98
_ROWS_FOR_A_CURVE = 40
_ROWS_FOR_PROXIES = 300
_LEVELS = (0.1, 0.5, 0.9)
# The shares of a new batch beyond the fit's outer levels at which its overlap is still good, and is gone.
_OUTSIDE = (0.3, 0.8)
# So many rows, all on one side of the fit's median and under this share of its range, show one end only.
_ROWS_FOR_A_SIDE, _NARROW = 10, 0.75
# A gap in size of this share of the way between two batches' medians is too wide for ranks to bridge.
WIDE_GAP = 0.4


@dataclass
class SizeTerm:
    """The volume columns of a fit, and the mean and SD of their logarithms."""

    columns: list[str]
    means: np.ndarray
    sds: np.ndarray
    #: Whether the rows were enough for the effect of size to bend.
    curved: bool
    #: The batches in groups whose sizes hardly overlap, the smallest first. Empty if all overlap.
    groups: list[list[str]]
    #: For every volume, also one that does not vary: the `_LEVELS` quantiles of its logarithm.
    quantiles: dict[str, np.ndarray]
    #: The adopted batches whose sizes hardly overlap those of the fit.
    adopted_apart: list[str]
    #: For each of `columns`, the features by which its unit is checked.
    proxies: dict[str, Proxies] = field(default_factory=dict)
    #: The positions of the features that were never negative in the fit.
    never_negative: list[int] = field(default_factory=list)

    def of(self, rows: Rows) -> np.ndarray:
        """Rows by `columns`: the standardized logarithms, with NaN where a row has no volume."""
        return (logarithms(rows, self.columns) - self.means) / self.sds

    def design(self, sizes: np.ndarray) -> np.ndarray:
        """A line and, if `curved`, a bend that goes on straight at both ends, for standardized sizes."""
        return np.hstack([sizes, np.hypot(sizes, 1)]) if self.curved else sizes

    def among(self, sizes: np.ndarray) -> tuple[np.ndarray, "SizeTerm"]:
        """Some rows' sizes, standardized among themselves, and the term for a fit on them alone."""
        varies = sizes.std(axis=0) * self.sds >= _ONE_SIZE
        sizes = sizes[:, varies] - sizes[:, varies].mean(axis=0)
        curved = len(sizes) >= _ROWS_FOR_A_CURVE * varies.sum()
        return sizes / sizes.std(axis=0), replace(
            no_size(), sds=self.sds[varies] * sizes.std(axis=0), curved=curved
        )

    def beyond(self, rows: Rows) -> float:
        """How far a new batch's sizes lie beyond the fit's: 0 if they overlap well, 1 if only at one end."""
        shares = [0.0]
        for name, (low, middle, high) in self.quantiles.items():
            logs = logarithms(rows, [name])
            logs, own = logs[~np.isnan(logs)], _quantiles(logs)
            if abs(own[1] - middle) > 2 * _ONE_SIZE:
                shares.append(max((logs < low).mean(), (logs > high).mean()))
                one_sided = len(logs) >= _ROWS_FOR_A_SIDE and not logs.min() <= middle <= logs.max()
                if one_sided and own[2] - own[0] < _NARROW * (high - low):
                    return 1.0
        return float(np.interp(max(shares), _OUTSIDE, (0, 1)))

    def check(
        self,
        features: Sequence[str],
        values: np.ndarray,
        rows: Rows,
        labels: Mapping[int, str],
        new: bool = False,
    ) -> None:
        """Raise if one of these batches lacks its volumes, or has another unit than the others or the fit."""
        volumes, has_value = volume_columns(features, self.quantiles), ~np.isnan(values)
        for name, proxies in self.proxies.items():
            # A row that lacks a whole sequence needs no volume of it.
            measured = has_value[:, [volumes.get(feature, name) == name for feature in features]].any(axis=1)
            batches = {"the fit": (self.quantiles[name][1], 0.0)} if new else {}
            for code, label in labels.items():
                own = rows.where(measured & (rows.batch == code))
                require_volumes(own, name, label)
                batches[label] = _quantiles(logarithms(own, [name]))[1], proxies.excess(own, name)
            require_one_unit(name, proxies, batches)

    def findings(self, consequence: str) -> list[str]:
        """The lines for a summary. `consequence` says what the method does where sizes hardly overlap."""
        lines = [f"keeps what follows from ROI size ({listed(self.columns, 3)})"] if self.columns else []
        if self.groups:
            groups = " < ".join(listed(group, 3) for group in self.groups)
            lines.append(f"ROI sizes hardly overlap ({groups}), so {consequence}")
        for label in self.adopted_apart:
            lines.append(f"ROI sizes hardly overlap ({label} and the fitted batches), so {consequence}")
        return lines


def no_size() -> SizeTerm:
    """The term of a fit that does not allow for size."""
    return SizeTerm([], np.empty(0), np.empty(0), False, [], {}, [])


def keep_size(
    corrector: Corrector, values: np.ndarray, rows: Rows, batches: Sequence[str], option: KeepSize
) -> SizeTerm:
    """In `learn`, leave the corrector's size features alone, and find the volumes that the others follow."""
    if option is False:
        return no_size()
    sizes = [is_size(name) or name == option for name in corrector.features_]
    corrector.leave_alone(np.array(sizes), "the ROI's size")
    columns = varying_volumes(corrector, rows, option)
    logs = logarithms(rows, columns)
    groups = size_groups(logs, rows.batch)
    named = [np.array(batches)[groups == group].tolist() for group in np.unique(groups)]
    curved = len(rows) >= _ROWS_FOR_A_CURVE * len(columns)
    quantiles = {
        name: blurred_quantiles(logarithms(rows, [name])[:, 0], _LEVELS)
        for name in _volumes(corrector, rows, option)
    }
    means, sds = np.nanmean(logs, axis=0), np.nanstd(logs, axis=0)
    term = SizeTerm(columns, means, sds, curved, named if groups.any() else [], quantiles, [])
    term.never_negative = np.flatnonzero(np.fmin.reduce(values) >= 0).tolist()
    sample = np.arange(0, len(rows), len(rows) // _ROWS_FOR_PROXIES + 1)
    for name, log in zip(columns, logs.T, strict=True):
        others = [feature != name for feature in corrector.features_]
        names = list(compress(corrector.features_, others))
        term.proxies[name] = find_proxies(values[sample][:, others], names, log[sample], rows.batch[sample])
    term.check(corrector.features_, values, rows, dict(enumerate(batches)))
    return term


def varying_volumes(corrector: Corrector, rows: Rows, option: KeepSize) -> list[str]:
    """The volume columns of the corrector's features, without those of one size and those that repeat."""
    columns: list[str] = []
    for name in _volumes(corrector, rows, option):
        if _adds_a_size(logarithms(rows, [name, *columns])):
            columns.append(name)
    return columns


def refuse_without_volume(rows: Rows, columns: Sequence[str]) -> None:
    """Refuse the rows that lack one of these volumes."""
    for name in columns:
        rows.refuse(rows.required_numbers(name) <= 0, f"{name} is not positive")


def size_groups(logs: np.ndarray, batch: np.ndarray, least_gap: float = 0) -> np.ndarray:
    """Number each batch's group. Between groups, `least_gap` of the way from median to median has no ROIs."""
    groups = np.zeros(batch.max() + 1, dtype=int)
    for size in logs.T:
        groups += _groups(
            np.array([_quantiles(size[batch == code]) for code in range(len(groups))]), least_gap
        )
    return np.unique(groups, return_inverse=True)[1]


def changes_within_subjects(term: SizeTerm, sizes: np.ndarray, subject: np.ndarray) -> bool:
    """Whether the same subjects have ROIs of different sizes, as when a tumour grows between visits."""
    changes = less_group_means(sizes, subject) * term.sds
    return bool((changes.std(axis=0) >= _ONE_SIZE).any())


def _volumes(corrector: Corrector, rows: Rows, option: KeepSize) -> list[str]:
    volumes = sorted(set(volume_columns(corrector.features_, rows.columns, option).values()))
    if isinstance(option, str) and not volumes:
        raise InputError(f"keep_size: {rows.no_column_message(option)}")
    if option and not any(np.isfinite(logarithms(rows, [name])).any() for name in volumes):
        raise InputError(
            f"{corrector.name} is to keep size, but finds no volumes. Name their column: `keep_size: COLUMN`."
        )
    return volumes


def _quantiles(logs: np.ndarray) -> np.ndarray:
    known = logs[~np.isnan(logs)]
    return np.quantile(known, _LEVELS) if len(known) else np.full(len(_LEVELS), np.nan)


def _groups(quantiles: np.ndarray, least_gap: float) -> np.ndarray:
    """For each batch's `_quantiles`, how many gaps lie below it."""
    low, middle, high = quantiles.T
    groups = np.zeros(len(middle), dtype=int)
    # A batch without volumes could be of any size, and so joins all others.
    for cut in () if np.isnan(middle).any() else np.unique(middle)[1:]:
        above = middle >= cut
        gap, distance = low[above].min() - high[~above].max(), cut - middle[~above].max()
        groups += above & (gap > least_gap * distance) & (distance > 2 * _ONE_SIZE)
    return groups


def _adds_a_size(logs: np.ndarray) -> bool:
    """Whether the first column varies, and does not repeat one of the others."""
    first = logs[~np.isnan(logs[:, 0])]
    if len(first) < 2 or first[:, 0].std() < _ONE_SIZE:
        return False
    return not ((first[:, 1:] - first[:, :1]).var(axis=0) < 2 * (1 - _SAME_ROI) * first[:, 0].var()).any()
