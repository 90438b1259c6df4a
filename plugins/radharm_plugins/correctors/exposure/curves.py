"""Curves of a feature against exposure, fitted within subjects that were scanned at several exposures.

On a form's scale, a subject whose value at the reference exposure is `t` measures
`t + f(E) + g(E) * (t - centre)` at exposure `E`. Both `f` and `g` are quadratics that vanish at the
reference, in `1 / sqrt(E)` on the linear scale and in `log(E)` on the logarithmic one.
A form that does not depend on the value has no `g`. A form that depends on the measured value `y`
has `y` in place of the last `t`: it needs no inverse, which would magnify the noise of a low exposure.

`model: auto` blends six forms: the two scales, each without `g`, with `t`, and with `y`. A form's weight is
the product of the evaluation scores (ES) that it gives to subjects left out of its fit. A form with `y` makes
subjects more alike, so its ES is first multiplied by the share of their spread that it keeps. For a value
outside the calibration's range, the last term is computed at the nearest end of that range.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from radharm.toolkit import predict
from radharm_plugins.correctors.statistics.scales import from_scale, padded_range, to_scale

_ROUNDS = 3
_TINY = 1e-300
# The inverse of a flatter line would multiply the noise more than fourfold.
_FLATTEST = 0.25


@dataclass
class Curve:
    """A fitted form. Each array's last axis runs over the features."""

    #: The coefficients of `f` and of `g`, powers by features.
    shift: np.ndarray
    slope: np.ndarray
    centre: np.ndarray
    #: The range of the subjects' values, relative to `centre`.
    low: np.ndarray
    high: np.ndarray


def basis(relative_exposure: np.ndarray, logarithmic: bool, degree: int) -> np.ndarray:
    """Rows by powers, all zero at the reference."""
    variable = np.log(relative_exposure) if logarithmic else relative_exposure**-0.5 - 1
    return np.column_stack([variable, variable * variable][:degree])


@dataclass(frozen=True)
class SubjectSums:
    """All that least squares needs. `x` is the basis and `y` the feature.

    The last two axes are subjects and features; any before them are the basis' powers.
    """

    count: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, terms: np.ndarray, subject: np.ndarray, by_value: bool = False) -> Self:
        """`subject` holds each row's code, from 0. `by_value` adds each term times the standardized value."""
        regressors = terms.T[..., None]
        if by_value:
            centre, spread = _moments(values)
            products = regressors * np.nan_to_num((values - centre) / spread)
            regressors = np.concatenate(np.broadcast_arrays(regressors, products))
        membership = scipy.sparse.csr_array((np.ones(len(subject)), (subject, np.arange(len(subject)))))
        present = (~np.isnan(values)).astype(float)
        count = membership @ present
        y_mean = membership @ np.nan_to_num(values) / np.maximum(count, 1)
        x_mean = np.array([membership @ (present * term) / np.maximum(count, 1) for term in regressors])
        y = np.nan_to_num(values - y_mean[subject])
        x = present * (regressors - x_mean[:, subject])
        xx = np.array([[membership @ (first * second) for second in x] for first in x])
        return cls(
            count, x_mean, y_mean, xx, np.array([membership @ (term * y) for term in x]), membership @ y**2
        )

    def where(self, subjects: np.ndarray) -> Self:
        return type(self)(*(part.compress(subjects, axis=-2) for part in vars(self).values()))


def least_squares(sums: SubjectSums) -> np.ndarray:
    """`f`'s coefficients, powers by features, with a free level for each subject."""
    return _solve(sums.xx.sum(axis=-2), sums.xy.sum(axis=-2))


def fit_curve(sums: SubjectSums, value_dependent: bool) -> Curve:
    """Fit by reweighted least squares, in which subjects that follow the curve badly count for less."""
    seen = sums.count > 1
    shift = least_squares(sums)
    slope, centre = np.zeros_like(shift), np.zeros(shift.shape[1])
    for _ in range(_ROUNDS):
        gain = np.maximum(1 + np.einsum("isf,if->sf", sums.x_mean, slope), _FLATTEST)
        distance = (sums.y_mean - centre - np.einsum("isf,if->sf", sums.x_mean, shift)) / gain
        weight = seen * _weights(sums, shift[:, None] + distance * slope[:, None])
        weight /= np.maximum(weight.sum(axis=0), _TINY)
        offset = (weight * distance).sum(axis=0)
        centre, distance = centre + offset, distance - offset

        normal, right = _pooled(sums.xx, weight), _pooled(sums.xy, weight)
        if value_dependent:
            spread = np.sqrt((weight * distance**2).sum(axis=0))
            spread = np.where(spread > 1e-9 * np.abs(centre), spread, np.inf)
            once, twice = weight * distance / spread, weight * (distance / spread) ** 2
            cross = _pooled(sums.xx, once)
            normal = np.vstack([np.hstack([normal, cross]), np.hstack([cross, _pooled(sums.xx, twice)])])
            shift, slope = np.split(_solve(normal, np.vstack([right, _pooled(sums.xy, once)])), 2)
            slope = slope / spread
        else:
            shift = _solve(normal, right)
    low, high = np.nan_to_num(padded_range(np.where(seen, distance, np.nan)))
    return Curve(shift, slope, centre, low, high)


def fit_measured(sums: SubjectSums, values: np.ndarray, used: np.ndarray) -> Curve:
    """Fit a form that depends on the measured value, on the rows `used` of the `values` that gave `sums`."""
    coefficients = least_squares(sums)
    for _ in range(_ROUNDS - 1):
        weight = _weights(sums, np.broadcast_to(coefficients[:, None], sums.xy.shape))
        coefficients = _solve(_pooled(sums.xx, weight), _pooled(sums.xy, weight))
    (shift, slope), (centre, spread) = np.split(coefficients, 2), _moments(values)
    low, high = np.nan_to_num(padded_range(values[used]) - centre)
    return Curve(shift, slope / spread, centre, low, high)


def apply_curve(
    values: np.ndarray, terms: np.ndarray, knee: np.ndarray, curve: Curve, measured: bool
) -> np.ndarray:
    """The values at the reference exposure. A value beyond the subjects' gets the nearest's correction."""
    scaled = to_scale(values, knee)
    shift, slope = predict(terms, curve.shift), predict(terms, curve.slope)
    if measured:
        slope, distance = np.minimum(slope, 1 - _FLATTEST), scaled - curve.centre
    else:
        slope = np.maximum(slope, _FLATTEST - 1)
        distance = (scaled - curve.centre - shift) / (1 + slope)
    return from_scale(scaled - shift - slope * np.clip(distance, curve.low, curve.high), knee)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean, and its SD or, where it is constant, infinity."""
    count = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    centre = np.nansum(values, axis=0) / count
    spread = np.sqrt(np.nansum((values - centre) ** 2, axis=0) / count)
    return centre, np.where(spread > 1e-9 * np.abs(centre), spread, np.inf)


def _weights(sums: SubjectSums, coefficients: np.ndarray) -> np.ndarray:
    """Each subject's weight: 1 for a perfect fit, 1/2 for the median misfit, and less for a worse one."""
    gradient = np.einsum("ijsf,jsf->isf", sums.xx, coefficients) - 2 * sums.xy
    misfit = sums.yy + np.einsum("isf,isf->sf", gradient, coefficients)
    misfit = np.maximum(misfit, 1e-12 * sums.yy) / np.maximum(sums.count - 1, 1)
    typical = np.sort(misfit, axis=0)[len(misfit) // 2] + 1e-3 * misfit.mean(axis=0) + _TINY
    return typical / (typical + misfit)


def _pooled(by_subject: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.einsum("...sf,sf->...f", by_subject, weight)


def _solve(normal: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve each feature's normal equations. A trace of ridge settles what the data leave open."""
    normal = normal + np.eye(len(normal))[..., None] * (1e-13 * np.trace(normal) + _TINY)
    return np.linalg.solve(normal.T, right.T[..., None])[..., 0].T
