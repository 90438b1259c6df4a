"""The scanner's effect on a table before and after correction, and whether the correction is safe."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from radharm.evaluation.association import Association, associate
from radharm.evaluation.case_mix import OutcomeShift
from radharm.evaluation.cohort import Cohort
from radharm.evaluation.repeats import Repeats
from radharm.evaluation.scanner import Measurement
from radharm.evaluation.structure import Sample

Harm = Literal["confounded", "shifts_outcome", "reads_outcome", "raises_scanner"]


@dataclass(frozen=True)
class Findings:
    """What `audit` or `run` measured.

    Attributes:
        cohort: The raw table.
        measurement: Each scan parameter's effect, before correction and on held-out rows after it.
        repeats: The agreement of repeat scans, for each parameter that has some.
        sample: The rows for the principal-component map and the clusters.
        clusters: The `clusters` part of summary.json.
        corrected: Whether correctors were applied.
        shift: The outcome shift in the corrected table.
    """

    cohort: Cohort
    measurement: Measurement
    repeats: dict[str, Repeats] = field(default_factory=dict)
    sample: Sample | None = None
    clusters: dict[str, Any] | None = None
    corrected: bool = False
    shift: OutcomeShift | None = None

    @cached_property
    def harm(self) -> Harm | None:
        """The most serious reason not to use the harmonized table, if there is one."""
        if not self.corrected:
            return None
        if self.cohort.is_confounded:
            return "confounded"
        if self.measurement.reads_outcome:
            return "reads_outcome"
        if self.shift and self.shift.too_large and self.shift.established:
            return "shifts_outcome"
        if self.measurement.change(self.cohort.batch.name) == "raised":
            return "raises_scanner"
        return None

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
        design = np.hstack(designs)
        return {
            stage: associate(values, design, cohort.subjects)
            for stage, values in self.measurement.values.items()
        }

    def summary(self) -> dict[str, Any]:
        """Return the findings as fields of summary.json."""
        cohort, measurement = self.cohort, self.measurement
        rows = (measurement.rows & (cohort.batch.labels >= 0)).sum()
        parameters = {}
        for parameter in cohort.parameters:
            repeats = self.repeats.get(parameter.name)
            parameters[parameter.name] = {
                "groups": dict(zip(parameter.levels, parameter.sizes, strict=True)),
                "same_groups_as": cohort.aliases.get(parameter.name, []),
                **measurement.summary(parameter.name),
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
            "do_not_use": self.harm,
            "resample_first": cohort.voxel_size_drivers,
            "parameters": parameters,
            "all_parameters": {
                stage: association.summary() for stage, association in self.joint_regression.items()
            }
            or None,
            "clusters": self.clusters,
        }
