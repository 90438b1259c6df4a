"""What an image corrector has learned, as a curve for the report."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class TransferCurve:
    """What an image corrector does to the scans of one batch. Curves with the same labels share a plot.

    Args:
        batch: The batch's name, for the legend.
        x: The positions along the horizontal axis.
        y: The curve's value at each position.
        x_label: The meaning and the unit of `x`.
        y_label: The meaning and the unit of `y`.
        note: What the curve was learned from, in a few words.

    Example:
        >>> import numpy as np
        >>> frequency = np.linspace(0, 1, 50)
        >>> TransferCurve("B50f", frequency, np.exp(-4 * frequency**2), note="from 1 pair").y_label
        'Gain'
    """

    batch: str
    x: np.ndarray
    y: np.ndarray
    x_label: str = "Spatial frequency (cycles/mm)"
    y_label: str = "Gain"
    note: str = ""

    def __post_init__(self) -> None:
        if np.ndim(self.x) != 1 or np.shape(self.x) != np.shape(self.y):
            raise ValueError("A curve's x and y must be one-dimensional and of one length.")
