"""What a run found out about its image correctors.

In summary.json, `image_correction` has the `curves` and the RMS differences of the `views`, both from the
fit that `fitted_on` names, and `remarks` on what could not be shown. Its `noise` has each CT's level and
mean frequency, before and after. Its `agreement` has an entry for each batch with pairs:

- `batch`, `reference`, `pairs`, `patients`: what was compared.
- `left_out`: `patients`, `rois`, `nothing`, or `unknown` for a model that was fitted beforehand.
- `median_fall_in_error`: the error before over that after. A fall to no error at all is `null`.
- `features_compared`, and how many of those are `better` or `worse`; `high_ccc`.
- `features`: each feature's errors and CCCs.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from radharm.evidence.finding import Finding
from radharm.evidence.images.noise import ScanNoise
from radharm.plugin.fitting.agreement import ccc
from radharm.plugin.image_correctors.image_corrector import TransferCurve

#: What the fit behind a score did not see. `unknown` stands for a model that was fitted beforehand.
LeftOut = Literal["patients", "rois", "nothing", "unknown"]

HIGH_CCC = 0.9
#: A CCC needs a spread between ROIs. With fewer pairs than this it is not given.
MIN_PAIRS_FOR_CCC = 5
#: A feature is worse if its fall in error is below this, and better if it is above the inverse.
_WORSE = 0.95
#: Differences below this share of a feature's size are rounding error.
_ROUNDING = 1e-9
#: The least median fall in error that counts as a gain, and whose inverse counts as harm.
_CLEAR_FALL = 1.25
#: With fewer pairs, a fall in error is reported without a verdict.
_MIN_PAIRS = 5
_MANY_WORSE = 0.1


@dataclass(frozen=True)
class PairAgreement:
    """How well one batch's features agree with those of the same ROIs in the reference.

    Attributes:
        batch: The name of the batch that the image correctors changed.
        reference: The name of the batch that it is compared with.
        left_out: What the fit that gave `after` did not see.
        why_not_left_out: The reason, if that is `nothing`.
        patients: The number of patients among the pairs.
        features: The names of the columns of the three arrays.
        before: The raw features, with a row for each pair.
        after: The features of the matched images.
        target: The features of the reference scans.
        matched_target: Their features after the image correctors, if these change their noise.
    """

    batch: str
    reference: str
    left_out: LeftOut
    why_not_left_out: str
    patients: int
    features: list[str]
    before: np.ndarray
    after: np.ndarray
    target: np.ndarray
    matched_target: np.ndarray | None = None

    @property
    def pairs(self) -> int:
        return len(self.target)

    def sides(self, stage: str) -> tuple[np.ndarray, np.ndarray]:
        """The batch's features and the reference's, `before` or `after`. Incomplete pairs are NaN."""
        matched_target = self.target if self.matched_target is None else self.matched_target
        complete = np.isfinite([self.before, self.after, self.target, matched_target]).all(axis=0)
        values, target = (self.before, self.target) if stage == "before" else (self.after, matched_target)
        return np.where(complete, values, np.nan), np.where(complete, target, np.nan)

    def error(self, stage: str) -> np.ndarray:
        """Compute each feature's mean absolute difference from the reference. Rounding error counts as 0."""
        values, target = self.sides(stage)
        complete = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            error = np.abs(values - target).sum(axis=0, where=complete) / complete.sum(axis=0)
        size = np.abs(target).max(axis=0, where=complete, initial=0)
        return np.where(error <= _ROUNDING * size, 0, error)

    def fall_in_error(self) -> np.ndarray:
        """Divide each feature's error before by that after. It is NaN for a feature that never had one."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.error("before") / self.error("after")

    def ccc(self, stage: str) -> np.ndarray:
        """Compute each feature's concordance with the reference. It is NaN if there are too few pairs."""
        values, target = self.sides(stage)
        return np.where(np.isfinite(values).sum(axis=0) >= MIN_PAIRS_FOR_CCC, ccc(values, target), np.nan)

    def summary(self) -> dict[str, Any]:
        """Return the figures for summary.json. Counts leave out the features that never had an error."""
        fall = self.fall_in_error()
        differ = ~np.isnan(fall)
        by_feature = {
            "error_before": self.error("before"),
            "error_after": self.error("after"),
            "fall_in_error": fall,
            "ccc_before": self.ccc("before"),
            "ccc_after": self.ccc("after"),
        }
        high_ccc = None
        if self.pairs >= MIN_PAIRS_FOR_CCC:
            high_ccc = {
                stage: int((by_feature[f"ccc_{stage}"][differ] > HIGH_CCC).sum())
                for stage in ("before", "after")
            }
        features = {}
        for column, name in enumerate(self.features):
            features[name] = {key: values[column] for key, values in by_feature.items()}
        return {
            "batch": self.batch,
            "reference": self.reference,
            "left_out": self.left_out,
            "why_not_left_out": self.why_not_left_out or None,
            "pairs": self.pairs,
            "patients": self.patients,
            "features_compared": int(differ.sum()),
            "median_fall_in_error": float(np.median(fall[differ])) if differ.any() else np.nan,
            "better": int((fall > 1 / _WORSE).sum()),
            "worse": int((fall < _WORSE).sum()),
            "high_ccc": high_ccc,
            "features": features,
        }


@dataclass(frozen=True)
class RoiView:
    """One slice around an ROI. All arrays have the same pixels.

    Attributes:
        batch: The name of the scan's batch.
        roi: The patient's ID and the ROI's name.
        inside: True in the ROI.
        aspect: The height of a pixel over its width.
        before: The scan.
        after: The scan after the image correctors, as fitted on all scans.
        reference: The same place in the reference scan; None without a pair.
    """

    batch: str
    roi: str
    inside: np.ndarray
    aspect: float
    before: np.ndarray
    after: np.ndarray
    reference: np.ndarray | None

    def rms(self, difference: np.ndarray) -> float:
        """Compute the root mean square of a difference inside the ROI."""
        return float(np.sqrt(np.mean(difference[self.inside] ** 2)))

    def summary(self) -> dict[str, Any]:
        summary = {"batch": self.batch, "roi": self.roi, "rms_change": self.rms(self.after - self.before)}
        if self.reference is not None:
            summary["rms_error_before"] = self.rms(self.before - self.reference)
            summary["rms_error_after"] = self.rms(self.after - self.reference)
        return summary


@dataclass(frozen=True)
class ImageEvidence:
    """All that a run's report shows of its image correctors.

    Attributes:
        names: The image correctors, in order.
        frozen: True if they were fitted beforehand, and not on all of the run's scans.
        curves: Each corrector's name with one of its curves.
        views: An ROI of each batch that was changed.
        agreement: The scores of each batch that has pairs.
        remarks: What could not be shown or scored, and why.
        noise: The noise of each CT scan.
    """

    names: list[str]
    frozen: bool
    curves: list[tuple[str, TransferCurve]] = field(default_factory=list)
    views: list[RoiView] = field(default_factory=list)
    agreement: list[PairAgreement] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    noise: list[ScanNoise] = field(default_factory=list)

    @property
    def chain(self) -> str:
        return "+".join(self.names)

    @property
    def scores(self) -> list[dict[str, Any]]:
        """The summary of each batch whose pairs differ in any feature."""
        summaries = [agreement.summary() for agreement in self.agreement]
        return [summary for summary in summaries if summary["features_compared"]]

    @property
    def conclusion(self) -> Finding | None:
        """Judge by the batch that gains least whether the pairs come closer. None without pairs."""
        scores = self.scores
        if not scores:
            return None
        weakest = min(scores, key=lambda score: score["median_fall_in_error"])
        fall, left_out = weakest["median_fall_in_error"], sorted({score["left_out"] for score in scores})
        numbers = {"batch": weakest["batch"], "fall": fall, "batches": len(scores), "left_out": left_out}
        if weakest["pairs"] >= _MIN_PAIRS and fall < 1 / _CLEAR_FALL:
            return Finding("error_rises", "warning", numbers)
        if "nothing" in left_out:
            return Finding("pairs_in_fit", "neutral", numbers)
        if any(score["pairs"] < _MIN_PAIRS for score in scores):
            return Finding("too_few_pairs", "neutral", numbers)
        if fall < _CLEAR_FALL:
            return Finding("error_stays", "warning", numbers)
        if any(score["worse"] > _MANY_WORSE * score["features_compared"] for score in scores):
            return Finding("some_worse", "neutral", numbers)
        return Finding("error_falls", "neutral" if "unknown" in left_out else "good", numbers)

    def summary(self) -> dict[str, Any]:
        """Return the figures as the field `image_correction` of summary.json."""
        return {
            "correctors": self.names,
            "fitted_on": "earlier scans" if self.frozen else "all scans",
            "curves": [{"corrector": name, **vars(curve)} for name, curve in self.curves],
            "views": [view.summary() for view in self.views],
            "agreement": [agreement.summary() for agreement in self.agreement],
            "noise": list(map(vars, self.noise)),
            "remarks": self.remarks,
        }
