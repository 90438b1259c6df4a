"""The scanner's effect before and after correction, as `audit` and `run` measure and judge it.

A batch counts as no longer detectable only if neither forest detects it, the AUC's interval extends at most
0.2 to either side, and its upper end is between 0.45 and 0.7. Far below chance, it shows a fault of the test.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np

from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.parameters import Parameter, distinct_by_name
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.finding import Code, Finding, Severity, with_code
from radharm.evidence.patients.case_mix import OutcomeShift
from radharm.evidence.patients.harms import (
    Movement,
    by_each_batch,
    find_harms,
    find_limits,
    largest_shift,
    movement,
)
from radharm.evidence.scanner.effect import CrossValidation, Fold, Measurement
from radharm.evidence.scanner.repeats import Repeats, repeats_by_parameter
from radharm.evidence.scanner.structure import Sample, cluster, cluster_sensitivity, draw_sample
from radharm.evidence.statistics.association import FDR, Association, associate
from radharm.plugin.step import Step
from radharm.runtime.parallel import one_blas_thread, run_tasks


@dataclass(frozen=True)
class EffectEvidence:
    """What `audit` or `run` measured.

    Attributes:
        cohort: The raw table.
        measurement: Each scan parameter's effect, before correction and on held-out rows after it.
        repeats: The agreement of repeat scans, for each parameter that has some.
        sample: The rows for the principal-component map and the clusters.
        clusters: The `clusters` part of summary.json.
        corrected: Whether correctors were applied.
        shift: The outcome shift in the corrected table.
        harms: What the correctors take from the patients.
        moved: How far they moved the features.
    """

    cohort: Cohort
    measurement: Measurement
    repeats: dict[str, Repeats] = field(default_factory=dict)
    sample: Sample | None = None
    clusters: dict[str, Any] | None = None
    corrected: bool = False
    shift: OutcomeShift | None = None
    harms: Sequence[Finding] = ()
    moved: Movement | None = None

    @cached_property
    def limits(self) -> list[Finding]:
        return find_limits(self.cohort)

    @cached_property
    def objections(self) -> list[Finding]:
        """The reasons not to use the harmonized table, the most serious first."""
        found = [harm for harm in self.harms if harm.code == "confounded"]
        if self.measurement.reads_outcome:
            found.append(Finding("reads_outcome", "do_not_use"))
        if self.shift and self.shift.too_large:
            severity: Severity = "do_not_use" if self.shift.established else "warning"
            found.append(Finding("shifts_outcome", severity, asdict(self.shift)))
        if self.measurement.change(self.cohort.batch.name) == "raised":
            found.append(Finding("raises_scanner", "do_not_use", {"batch": self.cohort.batch.name}))
        return found

    @property
    def harm(self) -> Finding | None:
        """The first objection that rules the harmonized table out."""
        certain = (objection for objection in self.objections if objection.severity == "do_not_use")
        return next(certain, None) if self.corrected else None

    @cached_property
    def conclusion(self) -> Finding:
        """The finding that leads the verdict: a harm, else a limit of the rows, else the scanner's effect."""
        cohort, removes_size = self.cohort, with_code(self.harms, "removes_size")
        numbers = {"batch": cohort.batch.name, "outcome": list(cohort.outcome_columns)}
        if self.harm:
            return replace(self.harm, numbers={**self.harm.numbers, "removes_size": bool(removes_size)})
        if removes_size:
            return removes_size
        if cohort.is_confounded:
            return Finding("inseparable", "warning", numbers)
        if self.limits:
            return self.limits[0]
        if unknown := with_code(self.harms, "size_unknown"):
            return unknown
        aucs = {stage: effect.auc for stage, effect in self.measurement.effects[cohort.batch.name].items()}
        return Finding(*self._judge_effect(), {**numbers, **aucs})

    def _judge_effect(self) -> tuple[Code, Severity]:
        """Claim only what the rows could have refuted."""
        name = self.cohort.batch.name
        effects, change = self.measurement.effects[name], self.measurement.change(name)
        if not any(effect.present for effect in effects.values()):
            if self.raw_auc_is_below_chance:
                return "below_chance", "neutral"
            return "effect_unproven" if effects["before"].too_few_subjects else "no_scanner_effect", "neutral"
        if change is None:
            return ("untested", "neutral") if self.corrected else ("scanner_effect", "warning")
        if change == "means_only":
            return change, "neutral"
        if change == "inconclusive":
            before, after = effects["before"].auc, effects["after"].auc
            fell = before and after and 0.5 <= after["high"] < before["mean"]
            return "lowered" if fell else change, "neutral"
        if change == "removed" or change == "reduced":
            return change, "neutral" if with_code(self.objections, "shifts_outcome") else "good"
        return "unchanged", "warning"

    @property
    def doubts(self) -> list[Finding]:
        """Why finding no effect at the last stage may not mean that there is none."""
        effects = self.measurement.effects[self.cohort.batch.name]
        last, doubts = effects.get("after", effects["before"]), []
        if last.below_chance or self.raw_auc_is_below_chance:
            doubts.append(Finding("below_chance", "neutral"))
        if last.too_few_subjects:
            doubts.append(
                Finding("few_subjects", "neutral", {"adjusted_for": self.measurement.adjustment.names})
            )
        return [] if last.present else doubts

    @property
    def raw_auc_is_below_chance(self) -> bool:
        """Whether the forest is reliably wrong on the table as given, as after a correction of these rows.

        About one clean table in eight has an interval just below 0.5. So that counts only if the batches'
        means are also too equal.
        """
        effect = self.measurement.effects[self.cohort.batch.name]["before"]
        just_below = effect.auc is not None and effect.auc["high"] < 0.5
        return effect.below_chance or (just_below and effect.association.means_too_equal)

    @cached_property
    def joint_regression(self) -> dict[str, Association]:
        """For each stage, one regression on all parameters that are known for 90% of the rows or more."""
        cohort = self.cohort
        min_rows = 0.9 * cohort.batch.sizes.sum()
        designs = [parameter.design for parameter in cohort.parameters if parameter.sizes.sum() >= min_rows]
        if len(designs) < 2:
            return {}
        adjustment = self.measurement.adjustment
        design = adjustment.unexplained(np.hstack(designs))
        return {
            stage: associate(adjustment.apply(values, cohort.all_rows), design, cohort.subjects)
            for stage, values in self.measurement.values.items()
        }

    @cached_property
    def ranked_parameters(self) -> list[Parameter]:
        """The batch and the scan parameters, by the variance of the raw features that each explains."""
        effects = self.measurement.effects
        return sorted(
            self.cohort.batch_and_parameters,
            key=lambda parameter: effects[parameter.name]["before"].association.strength,
            reverse=True,
        )

    @property
    def stronger_than_batch(self) -> list[str]:
        """The other parameters that explain more than the batch, and are left after any correction."""
        own = {parameter.name for parameter in self.cohort.batch_parameters}
        ranking = [parameter.name for parameter in self.ranked_parameters]
        stronger = []
        for name in ranking[: ranking.index(self.cohort.batch.name)]:
            stages = self.measurement.effects[name].values()
            if name not in own and all(stage.present and stage.association.affected for stage in stages):
                stronger.append(name)
        return stronger

    def affected_features(self, name: str) -> dict[str, list[str]]:
        """Name the features that depend on a parameter at each stage, the most affected first."""
        names = {}
        for stage, effect in self.measurement.effects[name].items():
            order = np.argsort(-effect.association.r2, kind="stable")
            names[stage] = [
                self.cohort.features[column] for column in order[effect.association.q[order] < FDR]
            ]
        return names

    def summary(self) -> dict[str, Any]:
        """Return the figures as fields of summary.json."""
        cohort, measurement = self.cohort, self.measurement
        rows = (measurement.rows & (cohort.batch.labels >= 0)).sum()
        parameters = {}
        for parameter in cohort.parameters:
            repeats = self.repeats.get(parameter.name)
            parameters[parameter.name] = {
                "groups": dict(zip(parameter.levels, parameter.sizes, strict=True)),
                "same_groups_as": cohort.aliases.get(parameter.name, []),
                **measurement.summary(parameter.name),
                "affected_features": self.affected_features(parameter.name),
                "confounding": cohort.confounding(parameter),
                "repeats": repeats and repeats.summary,
            }
        return {
            **cohort.summary(),
            "scanner_effect": {
                "batch": cohort.batch.name,
                "rows": rows,
                **measurement.summary(cohort.batch.name),
            },
            "held_out_not_corrected": dict(measurement.refused),
            "confounding": cohort.confounding(cohort.batch),
            "outcome_shift": self.shift and asdict(self.shift),
            "do_not_use": self.harm and self.harm.code,
            "findings": [asdict(finding) for finding in (*self.harms, *self.limits)],
            "moved": self.moved,
            "resample_first": cohort.voxel_size_drivers,
            "parameters": parameters,
            "ranking": [parameter.name for parameter in self.ranked_parameters],
            "all_parameters": {
                stage: association.summary() for stage, association in self.joint_regression.items()
            }
            or None,
            "clusters": self.clusters,
        }


_MAX_CLASSIFIED = 4
# With fewer values, a worker takes longer to start than the folds to run.
_FEWEST_VALUES_FOR_A_WORKER = 100_000


def audit_cohort(cohort: Cohort, jobs: int | None) -> EffectEvidence:
    """Measure each parameter's effect, repeat scans and clusters. A worker may take all folds but one."""
    chain = partial(correct, cohort, cohort.config) if cohort.config.correctors else None
    jobs = 1 if cohort.values.size < _FEWEST_VALUES_FOR_A_WORKER else jobs
    with one_blas_thread(), ThreadPoolExecutor(1) as thread:
        validation = CrossValidation(cohort, _parameters_to_classify(cohort), chain)
        tasks: list[Callable[[], Any]] = [
            lambda: (*_on_all_rows(cohort, thread), _on_folds(validation, slice(1))),
            partial(_on_folds, validation, slice(1, None)),
        ]
        (fields, sensitivity, first), others = run_tasks(call, tasks, jobs, join_in=True)
        measurement = validation.pool([*first, *others])
        repeats = repeats_by_parameter(cohort, measurement.values)
    if sensitivity:
        fields["clusters"]["sensitivity"] = sensitivity.result()
    return EffectEvidence(cohort, measurement, repeats, **fields)


def _on_folds(validation: CrossValidation, part: slice) -> list[Fold | str]:
    return list(validation.run(part))


def _on_all_rows(cohort: Cohort, thread: Executor) -> tuple[dict[str, Any], Future[dict[str, Any]] | None]:
    """Give the evidence's fields that need no folds, and leave the clusters' sensitivity to the thread."""
    stages, fields = {"before": cohort.values}, {}
    if cohort.config.correctors:
        stages["after"] = correct(cohort, cohort.config, cohort.all_rows).values
        fields = output_fields(cohort, stages["after"], cohort.config.correctors)
    sample = draw_sample(cohort, stages)
    if sample is None:
        return fields, None
    fields |= {"sample": sample, "clusters": cluster(cohort, sample)}
    return fields, thread.submit(cluster_sensitivity, sample, cohort.config.evaluate.seed)


def output_fields(cohort: Cohort, corrected: np.ndarray, steps: Sequence[Step]) -> dict[str, Any]:
    """Give the evidence's fields on the `corrected` features, for the batch and for those of the `steps`."""
    cohorts = by_each_batch(cohort, steps)
    return {
        "corrected": True,
        "shift": largest_shift(cohorts, corrected),
        "harms": find_harms(cohorts, corrected),
        "moved": movement(cohort.values, corrected, np.where(cohort.real, cohort.batch.labels, -1)),
    }


def _parameters_to_classify(cohort: Cohort) -> list[Parameter]:
    """Choose the few parameters that get a forest: the batch, its parts, then those that explain most."""
    own = [cohort.batch, *cohort.batch_parameters]
    others, most = list(cohort.parameters), max(_MAX_CLASSIFIED, len(own))
    if len(distinct_by_name([*own, *others])) > most:
        others.sort(key=lambda parameter: cohort.association(parameter).strength, reverse=True)
    return distinct_by_name([*own, *others])[:most]
