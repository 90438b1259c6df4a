"""Scales between the linear and the logarithmic, on which a skewed or heavy-tailed feature looks normal.

`asinh(x / knee)` is linear well below the knee and logarithmic well above it. Unlike the logarithm it takes
any value that a new patient may bring. An infinite knee stands for the linear scale.
"""

import numpy as np

from radharm.toolkit import blurred_quantiles

# How much worse the logarithm may fit a feature of one sign, in log-likelihood for each row.
_LEEWAY = 0.25
# Ninety orders of magnitude above the knee: beyond any feature, and short of overflow.
_FARTHEST = 200


def to_scale(values: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """Each feature on its own scale."""
    curved = np.isfinite(knee)
    scaled = values.copy(order="F")
    scaled[:, curved] = np.arcsinh(values[:, curved] / knee[curved])
    return scaled


def from_scale(scaled: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """The inverse of `to_scale`."""
    curved = np.isfinite(knee)
    values = scaled.copy(order="F")
    values[:, curved] = np.sinh(np.clip(scaled[:, curved], -_FARTHEST, _FARTHEST)) * knee[curved]
    return values


def log_knee(values: np.ndarray) -> np.ndarray:
    """In effect the logarithm, for a feature of one sign. Others stay linear over their smallest tenth."""
    smallest, tenth = np.exp(blurred_quantiles(np.log(_sizes(values)), (0, 0.1)))
    return np.where(one_sign(values), smallest / 100, tenth)


def best_knee(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """For each complete feature, the knee under which normal batches are likeliest.

    A scanner mostly multiplies a feature that keeps its sign, so there the logarithm is taken unless
    it fits clearly worse.
    """
    middle = blurred_quantiles(_sizes(values), 0.5)
    knees = np.array([np.full(values.shape[1], np.inf), middle, log_knee(values)])
    likelihood = np.zeros(knees.shape)
    likelihood[1:] = [-np.log(np.hypot(values, knee)).sum(axis=0) for knee in knees[1:]]
    for candidate, knee in enumerate(knees):
        scaled = to_scale(values, knee)
        for code in np.unique(batch):
            likelihood[candidate] -= (batch == code).sum() * np.log(scaled[batch == code].std(axis=0))
    likelihood[0] += 1
    likelihood[2] += one_sign(values) * (2 + _LEEWAY * len(values))
    return np.choose(likelihood.argmax(axis=0), knees)


def padded_range(values: np.ndarray) -> np.ndarray:
    """Each feature's lowest and highest value, moved outwards to whole quarter SDs from the mean."""
    count = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    mean = np.nansum(values, axis=0) / count
    step = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / count) / 4
    distances = np.array([mean - np.fmin.reduce(values), np.fmax.reduce(values) - mean])
    steps = np.floor(distances / np.where(step > 0, step, 1) + 1e-6) + 1
    return mean + [[-1], [1]] * steps * step


def _sizes(values: np.ndarray) -> np.ndarray:
    """Absolute values, with the feature's largest standing in for those that are zero or missing."""
    sizes = np.nan_to_num(np.abs(values))
    largest = sizes.max(axis=0)
    return np.where(sizes > 0, sizes, np.where(largest > 0, largest, 1))


def one_sign(values: np.ndarray) -> np.ndarray:
    """Which features are positive throughout, or negative throughout."""
    return (np.fmin.reduce(values, axis=0) > 0) | (np.fmax.reduce(values, axis=0) < 0)
