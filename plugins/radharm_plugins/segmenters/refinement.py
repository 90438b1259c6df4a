"""The second step of a registration: robust Gauss-Newton steps on a fixed sample of the template's points.

A point's misfit is weighed against the noise and against the steepness of the edge that it lies on. So a
faint insert counts as much as the phantom's surface, and a couch or a bubble that has moved counts little.
"""

from dataclasses import dataclass

import numpy as np

from radharm_plugins.segmenters.volumes import Motion, Volume

_MOST_STEPS = 40
_FEWEST_POINTS = 30
_SD_PER_MEDIAN_DEVIATION = 1.48


@dataclass(frozen=True, eq=False)
class Fit:
    """How well a motion fits, at the sample's points that the scan covers.

    Attributes:
        residuals: The scan's values, on the template's scale, less the template's.
        edge_errors: The residuals that a small misplacement would explain.
        noise: The residuals' SD where the template is flat.
        gain: The scan's values are about `gain * template + offset`.
    """

    motion: Motion
    covered: np.ndarray
    residuals: np.ndarray
    edge_errors: np.ndarray
    noise: float
    correlation: float
    gain: float
    offset: float

    def misfits(self, noise: float) -> np.ndarray:
        """Each residual, in units of what noise and a small misplacement explain."""
        return np.abs(self.residuals) / np.hypot(noise, self.edge_errors)


class Level:
    """The template and the scan at one blur."""

    def __init__(self, template: Volume, scan: Volume, points: np.ndarray, sigma_mm: float) -> None:
        self.template = template.shrunk(sigma_mm)
        self.scan = scan.shrunk(sigma_mm)
        self.template = self.template.blurred(sigma_mm, like=self.scan.grid)
        self.scan = self.scan.blurred(sigma_mm, like=self.template.grid)
        self.sigma_mm = sigma_mm
        values, inside = self.template.at(points, sigma_mm)
        self.points, self.values = points[inside], values[inside]
        self.centre = self.points.mean(axis=0)
        self.contrast = max(float(np.ptp(np.percentile(self.values, [1, 99]))), 1e-12)

        slopes = self.template.slopes(self.points)
        steepness = np.linalg.norm(slopes, axis=1)
        self.edge_errors = 0.25 * sigma_mm * steepness
        self.is_flat = steepness <= np.percentile(steepness, 40)
        arms = self.points - self.centre
        self.radius = float(np.sqrt((arms**2).sum(axis=1).mean()))
        # Turns are measured in millimetres at the sample's radius, so that all six unknowns have one unit.
        self.jacobian = np.hstack([np.cross(arms, slopes) / self.radius, slopes])

    def refine(self, motion: Motion) -> Fit | None:
        """Improve a motion until it stops changing. None if the scan then shows nothing like the template."""
        fit = self.assess(motion)
        for _ in range(_MOST_STEPS):
            if fit is None:
                break
            weights = 1 / (fit.noise**2 + fit.edge_errors**2 + fit.residuals**2)
            jacobian = self.jacobian[fit.covered]
            # `einsum` adds in one fixed order, whatever the number of threads.
            normal = np.einsum("pi,pj->ij", jacobian * weights[:, None], jacobian)
            damping = (1e-4 * np.trace(normal) + 1e-12) * np.eye(6)
            step = -np.linalg.solve(normal + damping, np.einsum("pi,p->i", jacobian, weights * fit.residuals))
            fit = self.assess(fit.motion.after(step[:3] / self.radius, self.centre, step[3:]))
            if np.abs(step).max() < 0.003 * self.sigma_mm:
                break
        return fit

    def assess(self, motion: Motion) -> Fit | None:
        """Compare the two images under a motion."""
        found, covered = self.scan.at(motion(self.points), self.sigma_mm)
        found, expected, edge_errors = found[covered], self.values[covered], self.edge_errors[covered]
        if len(found) < _FEWEST_POINTS or not (np.ptp(found) and np.ptp(expected)):
            return None
        gain = found.std() / expected.std()
        correlation = ((found - found.mean()) * expected).mean() / (found.std() * expected.std())
        offset = np.median(found - gain * expected)
        # Fit the scale again, with little weight on edges and on what differs.
        for _ in range(2):
            residuals = (found - offset) / gain - expected
            weights = 1 / ((0.01 * self.contrast) ** 2 + edge_errors**2 + residuals**2)
            centred = expected - np.average(expected, weights=weights)
            gain = (weights * centred * found).sum() / (weights * centred**2).sum()
            offset = np.average(found - gain * expected, weights=weights)
            if gain <= 0:
                return None
        residuals = (found - offset) / gain - expected
        flat = residuals[self.is_flat[covered]]
        noise = _SD_PER_MEDIAN_DEVIATION * np.median(np.abs(flat if len(flat) else residuals))
        noise = max(float(noise), 0.001 * self.contrast)
        return Fit(motion, covered, residuals, edge_errors, noise, correlation, gain, offset)
