"""Statistics of the ROI's intensities."""

import math

import numpy as np

from radharm_plugins.extractors.kernels.intensity import moments, percentile_candidates
from radharm_plugins.extractors.kernels.matrices import entropy


def _percentiles(values: np.ndarray, low: float, high: float, quantiles: tuple[float, ...]) -> list[float]:
    """Find quantiles by linear interpolation between the two nearest values, without sorting all values."""
    positions = [divmod((values.size - 1) * quantile, 1) for quantile in quantiles]
    needed = sorted({int(below) + step for below, _ in positions for step in (0, 1)})
    candidate_positions = np.array(needed)
    candidates = percentile_candidates(values, low, high, candidate_positions)
    candidates.sort()
    sorted_value = dict(zip(needed, candidates[candidate_positions].tolist(), strict=True))
    results = []
    for whole, fraction in positions:
        below, above = sorted_value[int(whole)], sorted_value[int(whole) + 1]
        results.append(_interpolate(below, above, fraction))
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
    """Compute the first-order features.

    Args:
        values: The ROI's intensities, at least two.
        low: Their minimum.
        high: Their maximum.
        probabilities: The fraction of voxels at each grey level.
        shift: The setting `voxelArrayShift`, which is added to the values for the energy features.
        voxel_volume: In cubic millimetres.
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
        "Uniformity": float(probabilities @ probabilities),
        "Variance": variance,
    }
