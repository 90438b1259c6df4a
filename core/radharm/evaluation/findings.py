"""All that an audit found, and the advice that follows from it."""

import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from radharm.evaluation.association import Association, associate
from radharm.evaluation.case_mix import OutcomeShift
from radharm.evaluation.repeats import Repeats
from radharm.evaluation.scanner import Measurement
from radharm.evaluation.structure import Sample
from radharm.evaluation.study import Study

_DRIVING_SHARE = 0.2
_VOXEL_SIZE = re.compile(r"spacing|thick|voxel|pixel.?size|^st$", re.IGNORECASE)

Harm = Literal["confounded", "shifts_outcome", "reads_outcome", "raises_scanner"]


@dataclass(frozen=True)
class Findings:
    """`corrected` says whether a chain was applied, and `shift` is that of the table that it gave."""

    study: Study
    measurement: Measurement
    repeats: dict[str, Repeats] = field(default_factory=dict)
    sample: Sample | None = None
    clusters: dict[str, Any] | None = None
    corrected: bool = False
    shift: OutcomeShift | None = None

    @cached_property
    def harm(self) -> Harm | None:
        """The gravest reason not to use the harmonized table, if there is one."""
        if not self.corrected:
            return None
        confounding = self.study.confounding(self.study.batch)
        if confounding and confounding["confounded"]:
            return "confounded"
        if self.measurement.reads_outcome:
            return "reads_outcome"
        if self.shift and self.shift.too_large and self.shift.established:
            return "shifts_outcome"
        if self.measurement.change(self.study.batch.name) == "raised":
            return "raises_scanner"
        return None

    @cached_property
    def joint(self) -> dict[str, Association]:
        """At each stage, one regression on all the parameters that nine rows in ten state."""
        study = self.study
        stated = [each for each in study.parameters if each.sizes.sum() >= 0.9 * study.batch.sizes.sum()]
        if len(stated) < 2:
            return {}
        design = np.hstack([parameter.design for parameter in stated])
        return {
            stage: associate(values, design, study.subjects)
            for stage, values in self.measurement.values.items()
        }

    def summary(self) -> dict[str, Any]:
        study, measurement = self.study, self.measurement
        rows = (measurement.rows & (study.batch.labels >= 0)).sum()
        parameters = {
            parameter.name: {
                "groups": dict(zip(parameter.levels, parameter.sizes, strict=True)),
                "same_groups_as": study.aliases.get(parameter.name, []),
                **measurement.summary(parameter.name),
                "confounding": study.confounding(parameter),
                "repeats": self.repeats[parameter.name].summary if parameter.name in self.repeats else None,
            }
            for parameter in study.parameters
        }
        return {
            **study.summary(),
            "scanner_effect": {
                "batch": study.batch.name,
                "rows": rows,
                **measurement.summary(study.batch.name),
            },
            "held_out_not_corrected": dict(measurement.refused),
            "confounding": study.confounding(study.batch),
            "outcome_shift": self.shift and asdict(self.shift),
            "do_not_use": self.harm,
            "resample_first": voxel_size_drivers(study),
            "parameters": parameters,
            "all_parameters": {stage: found.summary() for stage, found in self.joint.items()} or None,
            "clusters": self.clusters,
        }


def voxel_size_drivers(study: Study) -> list[str]:
    """The parameters of voxel size that a fifth of the features or more depend on."""
    drivers = []
    for parameter in study.parameters:
        names = [
            name
            for name in (parameter.name, *study.aliases.get(parameter.name, ()))
            if _VOXEL_SIZE.search(name)
        ]
        if names:
            found = associate(study.values, parameter.design, study.subjects)
            if found.affected >= max(1, _DRIVING_SHARE * found.tested.sum()):
                drivers += names
    return drivers
