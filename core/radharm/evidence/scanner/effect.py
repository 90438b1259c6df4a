"""How strong the scanner's effect is, before correction and on held-out rows after it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product
from typing import Any, Literal

import numpy as np

from radharm.evidence.cohort.heldout import Corrected
from radharm.evidence.cohort.parameters import MIN_ROWS, Parameter
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.covariates import Adjustment, adjustment_for
from radharm.evidence.scanner.detection import auc_within_subjects, pooled_auc
from radharm.evidence.statistics import learners
from radharm.evidence.statistics.association import Association, associate
from radharm.evidence.statistics.splits import Estimate, folds
from radharm.plugin.registry import describe_failure
from radharm.runtime.progress import track

# An AUC must move by this much, and a share of variance reach this much, to be worth a user's notice.
AUC_TOLERANCE = 0.02
MIN_VARIANCE_SHARE = 0.005
# If the AUC's interval is wider than this on each side, finding no effect proves little.
_WIDEST_MARGIN = 0.2
# Nor does it prove much if the interval reaches above this AUC, which is a clear effect.
CLEAR_AUC = 0.7
# Fitting a correction on the other folds lowers the AUC to a little under 0.5. Less is suspicious.
_FAR_BELOW_CHANCE = 0.45

Change = Literal["removed", "reduced", "inconclusive", "means_only", "unchanged", "raised"]


@dataclass(frozen=True)
class Effect:
    """One scan parameter's effect on the features.

    Attributes:
        association: The regression of each feature on the parameter.
        auc: How well a forest detects the parameter in new subjects; None if no forest was run.
        auc_within: How well it does so by comparing a subject's own scans; None without rescans.
    """

    association: Association
    auc: Estimate | None
    auc_within: Estimate | None = None

    @property
    def clearest_auc(self) -> Estimate | None:
        """The AUC that gives the stronger evidence of the parameter."""
        estimates = [estimate for estimate in (self.auc, self.auc_within) if estimate is not None]
        return max(estimates, key=lambda estimate: estimate["low"], default=None)

    @property
    def detectable(self) -> bool:
        return self.clearest_auc is not None and self.clearest_auc["low"] > 0.5

    @property
    def below_chance(self) -> bool:
        """Whether the classifier is reliably wrong. That is a flaw of the folds, not a lack of effect."""
        return self.auc is not None and self.auc["high"] < _FAR_BELOW_CHANCE

    @property
    def too_few_subjects(self) -> bool:
        """Whether a moderate effect could have gone unseen."""
        if self.auc is None:
            return True
        return self.auc["high"] > CLEAR_AUC or (self.auc["high"] - self.auc["low"]) / 2 > _WIDEST_MARGIN

    @property
    def present(self) -> bool:
        """Whether the forest detects the parameter, or it affects over 5% of the features."""
        return self.detectable or self.association.affected > 0.05 * self.association.tested.sum()

    def summary(self) -> dict[str, Any]:
        return {"auc": self.auc, "auc_within_subjects": self.auc_within, **self.association.summary()}


@dataclass(frozen=True)
class Measurement:
    """Every parameter's effect at the stage `before` and, if the chain could be scored, `after`.

    Both stages cover the same rows: those that the chain corrected while they were held out.

    Attributes:
        values: The features at each stage.
        effects: The effects by parameter name, then by stage.
        folds: The number of cross-validation folds.
        refused: The number of held-out rows that the chain refused, by reason.
        reads_outcome: Whether the chain needs a row's outcome to correct it.
        adjustment: The covariates whose effect was taken out before `effects` were measured.
        failure: Why there is no stage `after` although there is a chain.
    """

    values: dict[str, np.ndarray]
    effects: dict[str, dict[str, Effect]]
    folds: int
    refused: Counter[str]
    reads_outcome: bool
    adjustment: Adjustment
    failure: str = ""

    @property
    def rows(self) -> np.ndarray:
        return ~np.isnan(self.values["before"]).all(axis=1)

    def summary(self, name: str) -> dict[str, Any]:
        effects = self.effects[name]
        after = effects["after"].summary() if "after" in effects else None
        summary = {"before": effects["before"].summary(), "after": after, "change": self.change(name)}
        return {**summary, "adjusted_for": self.adjustment.names}

    def change(self, name: str) -> Change | None:
        """Classify what the chain did to the effect of the parameter `name`."""
        before, after = self.effects[name]["before"], self.effects[name].get("after")
        if after is None:
            return None
        auc_before, auc_after = before.clearest_auc, after.clearest_auc
        if auc_before is None or auc_after is None:
            return None
        margin = max(AUC_TOLERANCE, (auc_before["high"] - auc_before["low"]) / 2)
        gain = auc_after["mean"] - auc_before["mean"]
        clear = gain > margin or auc_after["low"] > auc_before["mean"] or not before.present
        if after.detectable and gain > AUC_TOLERANCE and clear:
            return "raised"
        if before.present and not after.present:
            return "inconclusive" if after.below_chance or after.too_few_subjects else "removed"
        share = before.association.mean_share
        halved = share >= MIN_VARIANCE_SHARE and after.association.mean_share <= share / 2
        if not (before.present and (gain < -margin or halved)):
            return "unchanged"
        return "means_only" if after.detectable and gain > -AUC_TOLERANCE else "reduced"


@dataclass(frozen=True)
class Fold:
    """What one fold gives for the held-out `rows` that were corrected.

    Attributes:
        rows: Their mask.
        values: Their features at each stage.
        adjusted: The same without the covariates' effect; empty if there are no covariates.
        scores: By parameter name and stage, the mask of the scored rows and the forest's scores.
        refusals: The reason for each held-out row that was not corrected.
        reads_outcome: Whether the chain needs a row's outcome to correct it.
    """

    rows: np.ndarray
    values: dict[str, np.ndarray]
    adjusted: dict[str, np.ndarray]
    scores: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]]
    refusals: list[str]
    reads_outcome: bool


@dataclass(frozen=True)
class CrossValidation:
    """The steps of `measure`, so that several processes can share its folds."""

    cohort: Cohort
    classified: Sequence[Parameter]
    chain: Callable[[np.ndarray], Corrected] | None

    @cached_property
    def _test_masks(self) -> Sequence[np.ndarray]:
        cohort = self.cohort
        # With five folds, a batch of six would lose two rows at once and be too small to fit.
        count = 6 if MIN_ROWS + 1 in cohort.batch.sizes else 5
        return folds(cohort.subjects, cohort.strata, count, cohort.config.evaluate.seed)

    @cached_property
    def _adjustment(self) -> Adjustment:
        return adjustment_for(self.cohort)

    @property
    def _stages(self) -> tuple[str, ...]:
        return ("before", "after") if self.chain else ("before",)

    def run(self, part: slice = slice(None)) -> Iterator[Fold | str]:
        """Run a part of the folds. If the chain fails on one, end with the reason."""
        for test in track(self._test_masks[part], "Measuring the scanner"):
            try:
                corrected = self.chain(~test) if self.chain else Corrected(self.cohort.values, {})
            except Exception as error:
                yield f"it cannot be fitted on part of the rows. {describe_failure(error)}"
                return
            yield self._score(corrected, test)

    def _score(self, corrected: Corrected, test: np.ndarray) -> Fold:
        cohort, usable = self.cohort, corrected.has_values
        refusals = list(corrected.refused(test & (cohort.batch.labels >= 0)).values())
        fold = Fold(test & usable, {}, {}, {}, refusals, corrected.reads_outcome)
        for stage, features in zip(self._stages, (cohort.values, corrected.values), strict=False):
            fold.values[stage] = features[fold.rows]
            features = self._adjustment.apply(features, ~test)
            if self._adjustment.names:
                fold.adjusted[stage] = features[fold.rows]
            for name, held_out, predicted in _classify(cohort, self.classified, features, usable, test):
                fold.scores[name, stage] = held_out, predicted
        return fold

    def pool(self, results: Iterable[Fold | str]) -> Measurement:
        """Join the `results` of all folds, and regress the features on every parameter."""
        cohort, stages, adjustment = self.cohort, self._stages, self._adjustment
        values = {stage: np.full_like(cohort.values, np.nan) for stage in stages}
        adjusted = {stage: np.copy(values[stage]) for stage in stages} if adjustment.names else values
        scores = {}
        for parameter, stage in product(self.classified, stages):
            scores[parameter.name, stage] = np.full((len(cohort.table), len(parameter.levels)), np.nan)

        refused: Counter[str] = Counter()
        for fold in results:
            if isinstance(fold, str):
                return measure_raw_only(cohort, self.classified, fold)
            refused.update(fold.refusals)
            reads_outcome = fold.reads_outcome
            for whole, held_out in ((values, fold.values), (adjusted, fold.adjusted)):
                for stage, features in held_out.items():
                    whole[stage][fold.rows] = features
            for key, (rows, predicted) in fold.scores.items():
                scores[key][rows] = predicted

        if self.chain and _count_scored_batches(cohort, values["before"]) < 2:
            commonest = max(refused, key=refused.__getitem__, default="too few rows")
            reason = f"it corrects fewer than two batches of held-out rows ({commonest})."
            return measure_raw_only(cohort, self.classified, reason)
        effects: dict[str, dict[str, Effect]] = {}
        for parameter, stage in product(cohort.batch_and_parameters, stages):
            own_scores = scores.get((parameter.name, stage))
            effect = _effect(cohort, parameter, adjusted[stage], own_scores, adjustment)
            effects.setdefault(parameter.name, {})[stage] = effect
        return Measurement(values, effects, len(self._test_masks), refused, reads_outcome, adjustment)


def measure(
    cohort: Cohort, classified: Sequence[Parameter], chain: Callable[[np.ndarray], Corrected] | None
) -> Measurement:
    """Regress the features on every parameter, and cross-validate a forest for those in `classified`.

    `chain` takes the mask of the training rows and returns all rows corrected. None measures raw only.
    """
    validation = CrossValidation(cohort, classified, chain)
    return validation.pool(validation.run())


def measure_raw_only(cohort: Cohort, classified: Sequence[Parameter], failure: str) -> Measurement:
    """Measure the raw features, and record why the chain could not be scored."""
    return replace(measure(cohort, classified, None), failure=failure)


def _classify(
    cohort: Cohort, parameters: Sequence[Parameter], values: np.ndarray, usable: np.ndarray, test: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Train a forest for each parameter. Give its name, the mask of the scored rows, and their scores."""
    seed = cohort.config.evaluate.seed
    # Parameters that are known for the same rows share the work of standardizing them.
    for _, group in groupby(parameters, key=lambda parameter: (parameter.labels[usable] >= 0).tobytes()):
        alike = list(group)
        labelled = usable & (alike[0].labels >= 0)
        train, held_out = labelled & ~test, labelled & test
        if not (train.any() and held_out.any()):
            continue
        split = learners.SplitData.standardized(values[train], values[held_out], cohort.subjects[train], seed)
        for parameter in alike:
            scores = learners.forest(split, parameter.labels[train], len(parameter.levels))
            yield parameter.name, held_out, scores


def _count_scored_batches(cohort: Cohort, values: np.ndarray) -> int:
    """Count the batches that have enough rows with values."""
    labels = cohort.batch.labels[~np.isnan(values).all(axis=1)]
    return int((np.bincount(labels[labels >= 0]) >= MIN_ROWS).sum())


def _effect(
    cohort: Cohort,
    parameter: Parameter,
    values: np.ndarray,
    scores: np.ndarray | None,
    adjustment: Adjustment,
) -> Effect:
    association = associate(values, adjustment.unexplained(parameter.design), cohort.subjects)
    if scores is None:
        return Effect(association, None)
    weights = adjustment.weights(parameter.labels, len(parameter.levels))
    between = pooled_auc(parameter.labels, scores, cohort.subjects, weights)
    return Effect(association, between, auc_within_subjects(cohort, parameter, values))
