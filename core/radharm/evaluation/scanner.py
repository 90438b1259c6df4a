"""How much of the scanner a table holds, before a chain and on rows that the chain was not fitted on."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from radharm.evaluation import learners
from radharm.evaluation.association import Association, associate
from radharm.evaluation.detection import auc_within_subjects, pooled_auc
from radharm.evaluation.heldout import Corrected, describe_failure
from radharm.evaluation.parameters import MIN_ROWS, Parameter
from radharm.evaluation.splits import Estimate, folds
from radharm.evaluation.study import Study
from radharm.progress import track

# An AUC must move by this much, and a share of variance reach this much, to be worth a user's notice.
AUC_TOLERANCE = 0.02
LEAST_SHARE = 0.005
# Finding nothing counts only where an AUC this far above chance would have been found.
_WIDEST_MARGIN = 0.2
# A correction that is fitted on the other folds puts the AUC a little under 0.5 by itself.
_FAR_BELOW_CHANCE = 0.45

Change = Literal["removed", "reduced", "inconclusive", "means_only", "unchanged", "raised"]


@dataclass(frozen=True)
class Effect:
    """One parameter's mark on the features. `auc` is None where no classifier was run.

    `auc` is that for new subjects, and `auc_within` that from comparing a subject's own scans.
    """

    association: Association
    auc: Estimate | None
    auc_within: Estimate | None = None

    @property
    def clearest_auc(self) -> Estimate | None:
        """The AUC that gives the stronger evidence of the parameter."""
        found = [each for each in (self.auc, self.auc_within) if each is not None]
        return max(found, key=lambda each: each["low"], default=None)

    @property
    def detectable(self) -> bool:
        return self.clearest_auc is not None and self.clearest_auc["low"] > 0.5

    @property
    def below_chance(self) -> bool:
        """Whether the classifier is reliably wrong, which says that the folds differ and not the batches."""
        return self.auc is not None and self.auc["high"] < _FAR_BELOW_CHANCE

    @property
    def too_few_subjects(self) -> bool:
        """Whether a moderate effect could have gone unseen."""
        return self.auc is None or (self.auc["high"] - self.auc["low"]) / 2 > _WIDEST_MARGIN

    @property
    def present(self) -> bool:
        return self.detectable or self.association.affected > 0.05 * self.association.tested.sum()

    def summary(self) -> dict[str, Any]:
        return {"auc": self.auc, "auc_within_subjects": self.auc_within, **self.association.summary()}


@dataclass(frozen=True)
class Measurement:
    """Both stages over the same rows: those that the chain corrected when they were held out.

    `values` and `effects` have the key `before` and, where the chain could be scored, `after`.
    """

    values: dict[str, np.ndarray]
    effects: dict[str, dict[str, Effect]]
    folds: int
    refused: Counter[str]
    reads_outcome: bool
    failure: str = ""

    @property
    def rows(self) -> np.ndarray:
        return ~np.isnan(self.values["before"]).all(axis=1)

    def summary(self, name: str) -> dict[str, Any]:
        effects = self.effects[name]
        after = effects["after"].summary() if "after" in effects else None
        return {"before": effects["before"].summary(), "after": after, "change": self.change(name)}

    def change(self, name: str) -> Change | None:
        """What the chain did to a parameter's effect."""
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
        halved = share >= LEAST_SHARE and after.association.mean_share <= share / 2
        if not (before.present and (gain < -margin or halved)):
            return "unchanged"
        return "means_only" if after.detectable and gain > -AUC_TOLERANCE else "reduced"


def measure(
    study: Study, classified: Sequence[Parameter], chain: Callable[[np.ndarray], Corrected] | None
) -> Measurement:
    """Regress on every parameter, and cross-validate a forest for each of `classified`.

    `chain` corrects the table given the mask of the rows that it may learn from.
    """
    seed = study.config.evaluate.seed
    # With five folds, a batch of six would lose two rows at once and be too small to fit.
    tests = folds(study.subjects, study.strata, 6 if MIN_ROWS + 1 in study.batch.sizes else 5, seed)
    stages = ("before", "after") if chain else ("before",)
    values = {stage: np.full_like(study.values, np.nan) for stage in stages}
    scores = {
        (p.name, stage): np.full((len(study.table), len(p.levels)), np.nan)
        for p in classified
        for stage in stages
    }
    refused: Counter[str] = Counter()
    for test in track(tests, "Measuring the scanner"):
        try:
            corrected = chain(~test) if chain else Corrected(study.values, {})
        except Exception as error:
            return _before_only(
                study, classified, f"it cannot be fitted on part of the rows. {describe_failure(error)}"
            )
        refused.update(corrected.refused(test & (study.batch.labels >= 0)).values())
        done = corrected.done
        for stage, matrix in zip(stages, (study.values, corrected.values), strict=False):
            values[stage][test & done] = matrix[test & done]
            for parameter in classified:
                usable = done & (parameter.labels >= 0)
                if (held := usable & test).any() and (train := usable & ~test).any():
                    task = learners.Task.of(matrix[train], matrix[held], study.subjects[train], seed)
                    found = learners.forest(task, parameter.labels[train], len(parameter.levels))
                    scores[parameter.name, stage][held] = found
    kept = study.batch.labels[~np.isnan(values["before"]).all(axis=1)]
    if chain and (np.bincount(kept[kept >= 0]) >= MIN_ROWS).sum() < 2:
        reason = next(iter(dict(refused.most_common(1))), "too few rows")
        return _before_only(
            study, classified, f"it corrects fewer than two batches of held-out rows ({reason})."
        )
    effects = {
        parameter.name: {
            stage: _effect(study, parameter, values[stage], scores.get((parameter.name, stage)))
            for stage in stages
        }
        for parameter in {each.name: each for each in (study.batch, *study.parameters)}.values()
    }
    return Measurement(values, effects, len(tests), refused, corrected.reads_outcome)


def _effect(study: Study, parameter: Parameter, values: np.ndarray, scores: np.ndarray | None) -> Effect:
    association = associate(values, parameter.design, study.subjects)
    if scores is None:
        return Effect(association, None)
    between = pooled_auc(parameter.labels, scores, study.subjects)
    return Effect(association, between, auc_within_subjects(study, parameter, values))


def _before_only(study: Study, classified: Sequence[Parameter], failure: str) -> Measurement:
    return replace(measure(study, classified, None), failure=failure)
