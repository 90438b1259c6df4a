"""From the scores of all splits to one recommendation.

Three objections need more words than the manual gives them:

- `costs_signal`: the interval of the change in the outcome's score lies below zero. If the raw features
  beat chance, a fall of more than half the interval's margin also counts; that limit is kept between 0.02
  and 0.05. If batch and outcome are related (p < 0.05), the batch-neutral score is used.
- `miscalibrates`: at the sites left out, the error of the forecasts or that of their mean rises, by over 1%
  of the outcome's SD and with an interval above zero. It does not count if the first clearly falls.
- `keeps_scanner`: there is no clear gain. A clear gain lowers the AUC for the batch by over 0.02, and either
  has an interval below zero or halves the variance due to the batch. If the raw AUC is at chance or over
  0.98, it is enough to halve that variance without raising the AUC.

Among the methods without an objection, the choice has four steps:

1. Keep those whose outcome shift is within 0.05 SD of the smallest.
2. Keep those whose AUC for the batch is within 0.05 of the lowest.
3. Drop any that predicts the outcome clearly worse than another.
4. Prefer the config's own chain, then the method that corrects most rows, then the one that keeps most order.

A method that raises an error, or corrects under 75% of the rows, is reported and not scored. There is no
advice if no scored method changes the batch's effect. With sites left out, there is none either if no method
shows a clear gain, but a harmless one's interval includes a fall of 0.1 in the AUC for the batch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.outcome import Confounding, ContinuousOutcome, SurvivalOutcome
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.finding import Code, Finding, Objection, with_code
from radharm.evidence.patients.covariates import Adjustment, adjustment_for
from radharm.evidence.scanner.detection import auc_within_subjects, has_rescans
from radharm.evidence.scanner.effect import AUC_TOLERANCE, CLEAR_AUC, MIN_VARIANCE_SHARE, Effect
from radharm.evidence.scoring import calibration
from radharm.evidence.scoring.method import Method
from radharm.evidence.statistics.association import associate
from radharm.evidence.statistics.splits import Estimate
from radharm.evidence.statistics.survival import SurvivalCurve, kaplan_meier

MIN_CORRECTED = 0.9
MIN_ORDER_KEPT = 0.8
# Differences between two methods' scores: one too small to count, and one that always matters.
_NEGLIGIBLE = 0.005
_LARGE = 0.05
# A fall of the batch's AUC that would be worth a correction.
_LARGE_GAIN = 0.1

Reason = Literal[
    "helps",
    "confounded",
    "shifts_outcome",
    "no_scanner_effect",
    "costs_signal",
    "miscalibrates",
    "removes_size",
    "no_method_helps",
    "not_compared",
]


@dataclass(frozen=True)
class Comparison:
    """The scores of all methods, and the rules that choose among them.

    Attributes:
        cohort: The raw table.
        models: The names of the outcome models.
        methods: The methods that were scored. The first is no correction.
        failed: The reason for each method that failed, by label.
        untried: The reason for each corrector that could not be set up, by name.
    """

    cohort: Cohort
    models: Sequence[str]
    methods: list[Method]
    failed: dict[str, str]
    untried: Mapping[str, str]

    @property
    def raw(self) -> Method:
        return self.methods[0]

    @cached_property
    def confounding(self) -> Confounding | None:
        return self.cohort.confounding(self.cohort.batch)

    @cached_property
    def adjustment(self) -> Adjustment:
        """The config's covariates in which the batches differ. Their effect is not the scanner's."""
        return adjustment_for(self.cohort)

    @property
    def outcome_metric(self) -> str:
        """The name of the metric that judges whether biology is kept.

        If batch and outcome are related, the plain score rewards recognising the batch. The batch-neutral
        score is used then. A score within one site is batch-neutral as it is.
        """
        if self.raw.sites:
            return "outcome"
        if self.confounding and self.confounding["p"] < 0.05:
            return "outcome_neutral"
        return "outcome"

    def shows_signal(self, method: Method) -> bool:
        """Whether the outcome is predicted better than chance, by the raw features or after this method."""
        return any(each.estimate(self.outcome_metric)["low"] > 0.5 for each in (self.raw, method))

    @cached_property
    def scanner_is_present(self) -> bool:
        """Whether the batch can be detected in the raw features."""
        auc, auc_within = self.raw.estimate("scanner_auc"), self.auc_within_subjects(self.raw)
        cohort, adjustment = self.cohort, self.adjustment
        values = adjustment.apply(cohort.values, cohort.all_rows)
        association = associate(values, adjustment.unexplained(cohort.batch.design), cohort.subjects)
        return Effect(association, auc, auc_within).present

    def auc_within_subjects(self, method: Method) -> Estimate | None:
        """Detect the batch by comparing each subject's own scans, after the method's fit on all rows."""
        cohort = self.cohort
        if not has_rescans(cohort, cohort.batch):
            return None
        corrected = correct(cohort, method.candidate.config, cohort.all_rows)
        return auc_within_subjects(
            cohort, cohort.batch, self.adjustment.apply(corrected.values, cohort.all_rows)
        )

    def removes_scanner(self, method: Method) -> bool:
        """Tell whether the method makes the batch clearly harder to detect.

        An AUC at chance cannot fall, and one near 1 can hide a large gain. There it is enough to halve the
        variance that the batch explains.
        """
        auc_change = method.difference_from(self.raw, "scanner_auc")
        share_change = method.difference_from(self.raw, "variance_share")
        raw_auc, raw_share = self.raw.estimate("scanner_auc"), self.raw.estimate("variance_share")["mean"]
        halves_variance = (
            raw_share >= MIN_VARIANCE_SHARE
            and share_change["high"] < 0
            and share_change["mean"] <= -raw_share / 2
        )
        if auc_change["mean"] < -AUC_TOLERANCE:
            return auc_change["high"] < 0 or halves_variance
        auc_is_at_a_limit = raw_auc["mean"] >= 1 - AUC_TOLERANCE or raw_auc["low"] <= 0.5
        return halves_variance and auc_is_at_a_limit and auc_change["mean"] <= _NEGLIGIBLE

    def _changes_scanner(self, method: Method) -> bool:
        return abs(method.difference_from(self.raw, "variance_share")["mean"]) > 1e-9

    def _predicts_worse(self, method: Method, other: Method) -> bool:
        change = method.difference_from(other, self.outcome_metric)
        return change["high"] < 0 and change["mean"] < -_NEGLIGIBLE

    def costs_signal(self, method: Method) -> bool:
        """Tell whether the outcome score falls significantly, or by a large amount from above chance."""
        change = method.difference_from(self.raw, self.outcome_metric)
        tolerance = np.clip((change["high"] - change["mean"]) / 2, AUC_TOLERANCE, _LARGE)
        return self._predicts_worse(method, self.raw) or (
            change["mean"] < -tolerance and self.shows_signal(self.raw)
        )

    @cached_property
    def calibration_metrics(self) -> dict[str, str]:
        """The name for a reader of each of calibration's metrics. Empty if it was not scored."""
        if np.isnan(self.raw.per_split(calibration.METRICS[0])).all():
            return {}
        names = ("Brier score", "error of the mean risk")
        if isinstance(self.cohort.outcome, ContinuousOutcome):
            names = ("mean absolute error", "error of the mean")
        return dict(zip(calibration.METRICS, names, strict=True))

    def findings(self, method: Method) -> list[Finding]:
        """List what the method takes from the patients: in its fit on all rows, and at the sites left out."""
        findings, outcome = list(method.whole_fit.harms), self.cohort.outcome
        if outcome is None or not self.calibration_metrics:
            return findings
        changes = {
            name: method.difference_from(self.raw, metric, np.inf)
            for metric, name in self.calibration_metrics.items()
        }
        negligible = calibration.negligible_rise(outcome)
        rises = {name: one for name, one in changes.items() if one["low"] > 0 and one["mean"] > negligible}
        if rises and not next(iter(changes.values()))["high"] < 0:
            findings.append(Finding("miscalibrates", "do_not_use", {"rises": rises}))
        return findings

    def objections(self, method: Method) -> list[Objection]:
        """List the reasons not to use a method, the most serious first."""
        if method is self.raw:
            return []
        auc_change = method.difference_from(self.raw, "scanner_auc")
        raised = auc_change["mean"] > AUC_TOLERANCE and method.estimate("scanner_auc")["low"] > 0.5
        scrambles = not self.shows_signal(method) and method.estimate("order_kept")["mean"] < MIN_ORDER_KEPT
        findings = self.findings(method)
        checks: dict[Objection, bool] = {
            "confounded": bool(with_code(findings, "confounded")) and not self.cohort.is_confounded,
            "reads_outcome": bool(method.per_split("reads_outcome").any()),
            "shifts_outcome": bool(method.shift and method.shift.too_large and self._changes_scanner(method)),
            "miscalibrates": bool(with_code(findings, "miscalibrates")),
            "removes_size": bool(with_code(findings, "removes_size")),
            "raises_scanner": raised,
            "costs_signal": self.costs_signal(method),
            "scrambles": scrambles,
            "skips_rows": method.estimate("coverage")["mean"] < MIN_CORRECTED,
            "keeps_scanner": not raised and not self.removes_scanner(method),
        }
        return [objection for objection, holds in checks.items() if holds]

    @property
    def chosen_position(self) -> int:
        """Where the recommended method stands in `methods`."""
        return [method.label for method in self.methods].index(self.choice[0].label)

    @cached_property
    def choice(self) -> tuple[Method, Reason]:
        """The recommended method, which may be no correction, and the reason for it."""
        if self.cohort.is_confounded:
            return self.raw, "confounded"
        if not self.scanner_is_present:
            return self.raw, "no_scanner_effect"
        if len(self.methods) == 1 or (self.failed and not any(map(self._changes_scanner, self.methods))):
            return self.raw, "not_compared"
        for method in self.methods[1:]:
            if not self.objections(method) and method.label not in self.runners_up:
                return method, "helps"
        objections = [self.objections(method) for method in self.methods[1:]]
        if any(against[0] == "shifts_outcome" for against in objections):
            return self.raw, "shifts_outcome"
        if ["costs_signal"] in objections:
            return self.raw, "costs_signal"
        for reason in ("miscalibrates", "removes_size"):
            if any(against[0] == reason and "keeps_scanner" not in against for against in objections):
                return self.raw, reason
        return self.raw, "no_method_helps"

    @cached_property
    def conclusion(self) -> Finding:
        """The choice as a finding. Where the rows could have hidden an effect or a gain, it says that."""
        (chosen, reason), raw_auc = self.choice, self.raw.estimate("scanner_auc")
        numbers = {
            "batch": self.cohort.batch.name,
            "outcome": list(self.cohort.outcome_columns),
            "before": raw_auc,
            "moved_sd": chosen.per_split("moved_sd").mean(),
            "shows_signal": self.shows_signal(chosen),
            "within_batches": self.outcome_metric == "outcome_neutral" or bool(self.raw.sites),
            "sites_left_out": bool(self.raw.sites),
        }
        if reason == "no_scanner_effect":
            return Finding("effect_unproven" if raw_auc["high"] > CLEAR_AUC else reason, "neutral", numbers)
        if reason == "no_method_helps" and any(map(self._could_hide_a_gain, self.methods[1:])):
            return Finding("too_few_left_out", "warning", numbers)
        return Finding(reason, "good" if reason == "helps" else "warning", numbers)

    def _could_hide_a_gain(self, method: Method) -> bool:
        """Whether the method did no harm, and the left-out batches leave room for a large gain by it."""
        is_harmless = self.objections(method) == ["keeps_scanner"]
        change = method.difference_from(self.raw, "scanner_auc")
        return bool(method.sites) and is_harmless and not change["low"] > -_LARGE_GAIN

    @cached_property
    def runners_up(self) -> dict[str, Finding]:
        """For each method that has no objection and is not the best, why it lost.

        Three filters run in turn, each on the methods that passed the one before. `_preference` orders
        the rest.
        """
        remaining = [method for method in self.methods[1:] if not self.objections(method)]
        lost: dict[str, Finding] = {}
        filters: dict[Code, Callable[[Method, Method], bool]] = {
            "shifts_more": _shifts_more,
            "leaves_more": _leaves_more,
            "predicts_worse": self._predicts_worse,
        }
        for code, is_worse in filters.items():
            for method in remaining:
                better = [other.label for other in remaining if is_worse(method, other)]
                if better:
                    lost[method.label] = Finding(code, "neutral", {"better": better[0]})
            remaining = [method for method in remaining if method.label not in lost]
        remaining.sort(key=_preference)
        for method in remaining[1:]:
            best = remaining[0]
            lost[method.label] = Finding(_why_not_preferred(method, best), "neutral", {"better": best.label})
        return lost

    def transfer(self, method: Method) -> dict[str, Any] | None:
        """Report how an outcome model that was trained on the largest batch does in the others.

        Götz and Maier-Hein's estimation error is its AUC in that batch minus its AUC in the worst batch.
        """
        batch, aucs = self.cohort.batch, method.mean_of("transfer")
        largest = batch.sizes.argmax()
        if aucs is None or np.isnan(aucs[largest]) or np.isnan(np.delete(aucs, largest)).all():
            return None
        worst = np.nanmin(aucs)
        return {
            "trained_on": batch.levels[largest],
            "estimated": aucs[largest],
            "worst": worst,
            "estimation_error": aucs[largest] - worst,
            "by_batch": dict(zip(batch.levels, aucs, strict=True)),
        }

    def survival_by_risk(self, method: Method) -> dict[str, SurvivalCurve]:
        """Estimate survival in two groups: rows whose held-out risk was mostly `lower`, or `higher`."""
        outcome, share_high = self.cohort.outcome, method.mean_of("high_risk")
        if not isinstance(outcome, SurvivalOutcome) or share_high is None:
            return {}
        curves = {}
        for group, rows in (("lower", share_high <= 0.5), ("higher", share_high > 0.5)):
            if rows.any():
                curves[group] = SurvivalCurve(*kaplan_meier(outcome.events[rows]), rows=int(rows.sum()))
        return curves

    def summary(self, words: Callable[[Finding], str]) -> dict[str, Any]:
        """Return the comparison as fields of summary.json. `words` says why a method lost."""
        chosen, reason = self.choice
        return {
            "recommended": chosen.candidate.name,
            "recommended_method": chosen.label,
            "reason": reason,
            **self.cohort.summary(),
            "confounding": self.confounding,
            "adjusted_for": self.adjustment.names,
            "metric": self.cohort.outcome and self.cohort.outcome.metric,
            "models": list(self.models),
            "split": self.cohort.config.evaluate.split,
            "repeats": self.cohort.config.evaluate.repeats,
            "rows_scored_per_split": self.raw.per_split("rows").mean(),
            "methods": {method.label: self._method_summary(method, words) for method in self.methods},
            "failed": self.failed,
            "not_tried": self.untried,
        }

    def _method_summary(self, method: Method, words: Callable[[Finding], str]) -> dict[str, Any]:
        lost = self.runners_up.get(method.label)
        summary = {
            "correctors": [step.model_dump(mode="json") for step in method.candidate.config.correctors],
            "objections": self.objections(method),
            "findings": [asdict(finding) for finding in self.findings(method)],
            "moved_sd": method.estimate("moved_sd", (0, np.inf)),
            "lost_because": lost and words(lost),
            "not_corrected": method.refused,
            "scanner_auc": method.estimate("scanner_auc"),
            "scanner_auc_change": method.difference_from(self.raw, "scanner_auc"),
            "variance_share": method.estimate("variance_share"),
            "order_kept": method.estimate("order_kept"),
        }
        if method.sites:
            summary |= {"site_shift": method.estimate("site_shift", (0, np.inf)), "sites": method.sites}
            summary |= {metric: method.estimate(metric, (0, np.inf)) for metric in calibration.METRICS}
        if self.cohort.outcome is None:
            return summary | {"outcome": None}
        return summary | {
            "outcome": method.estimate("outcome"),
            "outcome_neutral": method.estimate("outcome_neutral"),
            "outcome_change": method.difference_from(self.raw, self.outcome_metric),
            "outcome_change_of": self.outcome_metric,
            "outcome_shift": method.shift and asdict(method.shift),
            "outcome_by_model": {model: method.estimate(f"outcome:{model}") for model in self.models},
            "transfer": self.transfer(method),
            "time_dependent_auc": method.mean_of("time_dependent_auc"),
            "log_rank_p": method.log_rank_p,
        }


def _shifts_more(method: Method, other: Method) -> bool:
    return bool(method.shift and other.shift and method.shift.size > other.shift.size + _LARGE)


def _leaves_more(method: Method, other: Method) -> bool:
    # An AUC below chance is no better than chance.
    auc = max(0.5, method.estimate("scanner_auc")["mean"])
    other_auc = max(0.5, other.estimate("scanner_auc")["mean"])
    return auc > other_auc + _LARGE


def _why_not_preferred(method: Method, best: Method) -> Code:
    """The first item of `_preference` in which the method falls behind."""
    codes: list[Code] = ["not_the_configs", "corrects_fewer", "keeps_less_order", "leaves_slightly_more"]
    for code, value, best_value in zip(codes, _preference(method), _preference(best), strict=True):
        if value > best_value:
            return code
    return "ties"


def _preference(method: Method) -> tuple[bool | float, ...]:
    """Return a sort key: the user's chain first, then most rows corrected, most order kept, lowest AUC."""
    return (
        not method.candidate.from_config,
        -round(method.estimate("coverage")["mean"], 3),
        -round(method.estimate("order_kept")["mean"], 2),
        method.estimate("scanner_auc")["mean"],
    )
