"""Stand-ins for a minimum, maximum or quantile, which a model must not hold since each is one row's value."""

import numpy as np

#: So many rows stand behind each stored value.
FEWEST_ROWS = 5


def blurred_quantiles(values: np.ndarray, levels: float | np.ndarray | tuple[float, ...]) -> np.ndarray:
    """Give the mean of the five sorted values around each quantile, or of a third of under 15 values.

    Args:
        values: Numbers, or rows by features. NaN is left out.
        levels: From 0 to 1.

    Returns:
        An array in the shape that `numpy.quantile` gives, with NaN where there is no value.

    Example:
        >>> import numpy as np
        >>> from radharm.toolkit import blurred_quantiles
        >>> blurred_quantiles(np.arange(15.0) ** 2, (0, 0.5)).tolist()
        [6.0, 51.0]
    """
    shape = np.shape(levels) + values.shape[1:]
    if not values.size:
        return np.full(shape, np.nan)
    ordered = np.sort(values.reshape(len(values), -1), axis=0)
    counts = np.maximum((~np.isnan(ordered)).sum(axis=0), 1)
    width = np.minimum(np.clip(counts / 3, 2, FEWEST_ROWS), counts)
    start = np.clip(np.reshape(levels, (-1, 1)) * counts - width / 2, 0, counts - width)
    # A row counts as far as the window covers it.
    ranks = start.astype(int) + np.arange(FEWEST_ROWS + 1)[:, None, None]
    weights = np.maximum(np.minimum(ranks + 1, start + width) - np.maximum(ranks, start), 0)
    near = ordered[np.minimum(ranks, counts - 1), np.arange(ordered.shape[1])]
    rises = np.where(weights > 0, near - near[0], 0)
    return (near[0] + (weights * rises).sum(axis=0) / width).reshape(shape)


def rounded_range(numbers: np.ndarray) -> list[float]:
    """Give the lowest and highest number, each rounded outwards unless five rows share it as a setting.

    Args:
        numbers: At least one, and no NaN.

    Example:
        >>> import numpy as np
        >>> from radharm.toolkit import rounded_range
        >>> rounded_range(np.array([87.0, 153, 412])), rounded_range(np.repeat([87.0, 412], 5))
        ([80.0, 500.0], [87.0, 412.0])
    """
    ends = []
    for end, outwards in ((numbers.min(), np.floor), (numbers.max(), np.ceil)):
        size = min(np.ptp(numbers) / 2, abs(end))
        if size > 0 and (numbers == end).sum() < FEWEST_ROWS:
            digits = -int(np.floor(np.log10(size)))
            end = np.round(outwards(np.round(end * 10.0**digits, 9)) / 10.0**digits, digits)
        ends.append(float(end))
    return ends
