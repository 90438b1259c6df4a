"""Statistics of the ROI's intensities."""

import math

import numpy as np

from radharm_plugins.extractors.kernels.intensity import moments, percentile_candidates
from radharm_plugins.extractors.kernels.matrices import entropy


def _percentiles(values: np.ndarray, low: float, high: float, quantiles: tuple[float, ...]) -> list[float]:
    """Find ascending quantiles by linear interpolation between two values, without sorting all values."""
    exact_positions = [(values.size - 1) * quantile for quantile in quantiles]
    positions = np.array(exact_positions, np.int64)
    candidates = percentile_candidates(values, low, high, positions)
    candidates.sort()
    results = []
    for exact, position in zip(exact_positions, positions.tolist(), strict=True):
        results.append(_interpolate(candidates.item(position), candidates.item(position + 1), exact % 1))
    return results


def _interpolate(low: float, high: float, fraction: float) -> float:
    """Interpolate from the nearer end, to round exactly as NumPy does.

    The last bit matters: it decides whether a voxel counts as between the 10th and 90th percentile.
    """
    if fraction < 0.5:
        return low + (high - low) * fraction
    return high - (high - low) * (1 - fraction)


def first_order(
    values: np.ndarray, low: float, high: float, probabilities: np.ndarray, shift: float, voxel_volume: float
) -> dict[str, float]:
    """Compute the features of two or more `values`, which range from `low` to `high`.

    `probabilities` are those of the grey levels, and `shift` is the setting `voxelArrayShift`.
    """
    p10, p25, median, p75, p90 = _percentiles(values, low, high, (0.1, 0.25, 0.5, 0.75, 0.9))
    mean, variance, third_moment, fourth_moment, energy, deviation, robust_count, robust_deviation = moments(
        values, shift, p10, p90
    )
    if low == high:
        mean, variance, deviation = low, 0.0, 0.0
    skewness = kurtosis = 0.0
    if variance:
        skewness = third_moment / variance / math.sqrt(variance)
        kurtosis = fourth_moment / variance / variance
    return {
        "10Percentile": p10,
        "90Percentile": p90,
        "Energy": energy,
        "Entropy": entropy(probabilities),
        "InterquartileRange": p75 - p25,
        "Kurtosis": kurtosis,
        "Maximum": high,
        "MeanAbsoluteDeviation": deviation,
        "Mean": mean,
        "Median": median,
        "Minimum": low,
        "Range": high - low,
        "RobustMeanAbsoluteDeviation": robust_deviation / robust_count if robust_count else math.nan,
        "RootMeanSquared": math.sqrt(energy / values.size),
        "Skewness": skewness,
        "StandardDeviation": math.sqrt(variance),
        "TotalEnergy": energy * voxel_volume,
        "Uniformity": float(probabilities.dot(probabilities)),
        "Variance": variance,
    }
