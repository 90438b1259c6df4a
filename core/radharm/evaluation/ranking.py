"""From the scores of all splits to one recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from radharm.evaluation.association import associate
from radharm.evaluation.detection import auc_within_subjects, has_rescans
from radharm.evaluation.heldout import correct
from radharm.evaluation.method import Method
from radharm.evaluation.outcome import Confounding
from radharm.evaluation.scanner import AUC_TOLERANCE, LEAST_SHARE, Effect
from radharm.evaluation.splits import Estimate
from radharm.evaluation.study import Study

LEAST_CORRECTED = 0.9
LEAST_ORDER_KEPT = 0.8
_NEGLIGIBLE = 0.005
_LARGE = 0.05

Reason = Literal[
    "helps",
    "confounded",
    "shifts_outcome",
    "no_scanner_effect",
    "costs_signal",
    "no_method_helps",
    "not_compared",
]
Objection = Literal[
    "reads_outcome",
    "shifts_outcome",
    "raises_scanner",
    "costs_signal",
    "scrambles",
    "skips_rows",
    "keeps_scanner",
]


@dataclass(frozen=True)
class Comparison:
    """`methods` starts with no correction. `failed` and `untried` say why the others have no score."""

    study: Study
    models: Sequence[str]
    methods: list[Method]
    failed: dict[str, str]
    untried: Mapping[str, str]

    @property
    def raw(self) -> Method:
        return self.methods[0]

    @cached_property
    def confounding(self) -> Confounding | None:
        return self.study.confounding(self.study.batch)

    @property
    def biology(self) -> str:
        """The figure for real signal. Where the batch tells the outcome, the plain score rewards that."""
        return "outcome_neutral" if self.confounding and self.confounding["p"] < 0.05 else "outcome"

    def shows_signal(self, method: Method) -> bool:
        """Whether the outcome is predicted better than chance, by the raw features or after this method."""
        return any(each.estimate(self.biology)["low"] > 0.5 for each in (self.raw, method))

    @cached_property
    def scanner_is_present(self) -> bool:
        study = self.study
        whole = associate(study.values, study.batch.design, study.subjects)
        return Effect(whole, self.raw.estimate("scanner_auc"), self.auc_within_subjects(self.raw)).present

    def auc_within_subjects(self, method: Method) -> Estimate | None:
        """What a subject's own scans give away of the batch, after the method's fit on all rows."""
        study = self.study
        if not has_rescans(study, study.batch):
            return None
        corrected = correct(study, method.candidate.config, np.ones(len(study.table), bool))
        return auc_within_subjects(study, study.batch, corrected.values)

    def removes_scanner(self, method: Method) -> bool:
        """The batch gets harder to find or, where the AUC has no room to show that, explains half as much."""
        found, share = (method.against(self.raw, name) for name in ("scanner_auc", "variance_share"))
        raw_auc, raw_share = self.raw.estimate("scanner_auc"), self.raw.estimate("variance_share")["mean"]
        halves = raw_share >= LEAST_SHARE and share["high"] < 0 and share["mean"] <= -raw_share / 2
        if found["mean"] < -AUC_TOLERANCE:
            return found["high"] < 0 or halves
        no_room = raw_auc["mean"] >= 1 - AUC_TOLERANCE or raw_auc["low"] <= 0.5
        return halves and no_room and found["mean"] <= _NEGLIGIBLE

    def _changes_scanner(self, method: Method) -> bool:
        return abs(method.against(self.raw, "variance_share")["mean"]) > 1e-9

    def _loses_to(self, method: Method, other: Method) -> bool:
        change = method.against(other, self.biology)
        return change["high"] < 0 and change["mean"] < -_NEGLIGIBLE

    def costs_signal(self, method: Method) -> bool:
        """A loss that is certain or, where there is signal to lose, likely and large enough to matter."""
        change = method.against(self.raw, self.biology)
        doubt = np.clip((change["high"] - change["mean"]) / 2, AUC_TOLERANCE, _LARGE)
        return self._loses_to(method, self.raw) or (change["mean"] < -doubt and self.shows_signal(self.raw))

    def objections(self, method: Method) -> list[Objection]:
        """Why a method should not be used, the gravest first."""
        if method is self.raw:
            return []
        found = method.against(self.raw, "scanner_auc")
        raised = found["mean"] > AUC_TOLERANCE and method.estimate("scanner_auc")["low"] > 0.5
        scrambles = not self.shows_signal(method) and method.estimate("order_kept")["mean"] < LEAST_ORDER_KEPT
        checks: dict[Objection, bool] = {
            "reads_outcome": bool(method.figure("reads_outcome").any()),
            "shifts_outcome": bool(method.shift and method.shift.too_large and self._changes_scanner(method)),
            "raises_scanner": raised,
            "costs_signal": self.costs_signal(method),
            "scrambles": scrambles,
            "skips_rows": method.estimate("coverage")["mean"] < LEAST_CORRECTED,
            "keeps_scanner": not raised and not self.removes_scanner(method),
        }
        return [objection for objection, holds in checks.items() if holds]

    @cached_property
    def choice(self) -> tuple[Method, Reason]:
        """The first of the methods without objection that no other outranks, or else no correction."""
        if self.confounding and self.confounding["confounded"]:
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
        return self.raw, "costs_signal" if ["costs_signal"] in objections else "no_method_helps"

    @cached_property
    def runners_up(self) -> dict[str, str]:
        """For each method without objection but the best, why it lost."""
        remaining = [method for method in self.methods[1:] if not self.objections(method)]
        lost: dict[str, str] = {}
        for why, is_worse in (
            ("shifts patients further towards another outcome", _shifts_more),
            ("leaves more of the scanner", _leaves_more),
            ("predicts the outcome worse", self._loses_to),
        ):
            for method in remaining:
                better = [other.label for other in remaining if is_worse(method, other)]
                if better:
                    lost[method.label] = f"{why} than {better[0]}"
            remaining = [method for method in remaining if method.label not in lost]
        remaining.sort(key=_preference)
        for method in remaining[1:]:
            lost[method.label] = _why_not_preferred(method, remaining[0])
        return lost

    def transfer(self, method: Method) -> dict[str, Any] | None:
        """Götz and Maier-Hein's estimation error: a model's AUC at home, less that in its worst batch."""
        batch, aucs = self.study.batch, method.mean_of("transfer")
        home = batch.sizes.argmax()
        if aucs is None or np.isnan(aucs[home]) or np.isnan(np.delete(aucs, home)).all():
            return None
        worst = np.nanmin(aucs)
        return {
            "trained_on": batch.levels[home],
            "estimated": aucs[home],
            "worst": worst,
            "estimation_error": aucs[home] - worst,
            "by_batch": dict(zip(batch.levels, aucs, strict=True)),
        }

    def summary(self) -> dict[str, Any]:
        chosen, reason = self.choice
        return {
            "recommended": chosen.candidate.name,
            "recommended_method": chosen.label,
            "reason": reason,
            **self.study.summary(),
            "confounding": self.confounding,
            "metric": self.study.outcome and self.study.outcome.metric,
            "models": list(self.models),
            "repeats": len(self.raw.scores),
            "rows_scored_per_split": self.raw.figure("rows").mean(),
            "methods": {method.label: self._method_summary(method) for method in self.methods},
            "failed": self.failed,
            "not_tried": self.untried,
        }

    def _method_summary(self, method: Method) -> dict[str, Any]:
        found = {
            "correctors": [step.model_dump(mode="json") for step in method.candidate.config.correctors],
            "objections": self.objections(method),
            "lost_because": self.runners_up.get(method.label),
            "not_corrected": method.refused,
            "scanner_auc": method.estimate("scanner_auc"),
            "scanner_auc_change": method.against(self.raw, "scanner_auc"),
            "variance_share": method.estimate("variance_share"),
            "order_kept": method.estimate("order_kept"),
        }
        if self.study.outcome is None:
            return found | {"outcome": None}
        return found | {
            "outcome": method.estimate("outcome"),
            "outcome_neutral": method.estimate("outcome_neutral"),
            "outcome_change": method.against(self.raw, self.biology),
            "outcome_change_of": self.biology,
            "outcome_shift": method.shift and asdict(method.shift),
            "outcome_by_model": {model: method.estimate(f"outcome:{model}") for model in self.models},
            "transfer": self.transfer(method),
            "time_dependent_auc": method.mean_of("timed_auc"),
            "log_rank_p": method.log_rank_p,
        }


def _shifts_more(method: Method, other: Method) -> bool:
    return bool(method.shift and other.shift and method.shift.size > other.shift.size + _LARGE)


def _leaves_more(method: Method, other: Method) -> bool:
    own, others = (max(0.5, each.estimate("scanner_auc")["mean"]) for each in (method, other))
    return own > others + _LARGE


def _why_not_preferred(method: Method, best: Method) -> str:
    """The first item of `_preference` in which the method falls behind."""
    reasons = (
        "does no better than the config's own chain",
        f"corrects fewer rows than {best.label}",
        f"keeps less order within batches than {best.label}",
        f"leaves slightly more of the scanner than {best.label}",
    )
    for reason, own, others in zip(reasons, _preference(method), _preference(best), strict=True):
        if own > others:
            return reason
    return f"ties with {best.label}"


def _preference(method: Method) -> tuple[bool | float, ...]:
    """The user's own chain, then the one that corrects most rows, disturbs least, and leaves least."""
    coverage, kept, left = (
        method.estimate(name)["mean"] for name in ("coverage", "order_kept", "scanner_auc")
    )
    return not method.candidate.from_config, -round(coverage, 3), -round(kept, 2), left
