"""Correction for CT exposure, calibrated on subjects that were scanned at several exposures."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from radharm import Corrector, InputError, Rows
from radharm.toolkit import (
    AUGMENTATION,
    SEPARATOR,
    Names,
    Role,
    cell_in_status,
    check_range,
    column_blocks,
    combined_labels,
    label_keys,
    label_positions,
    listed,
    matching,
    unify_labels,
)
from radharm_plugins.correctors.exposure_forms import (
    State,
    apply_additive,
    apply_blend,
    fit_additive,
    fit_blend,
    joined,
)

# radharm's own columns, and the DICOM keywords and plain words that other tables use, in any case.
_PROTOCOL = (
    *("acq_manufacturer", "acq_model", "acq_kvp", "acq_kernel"),
    *("Manufacturer", "ManufacturerModelName", "KVP", "ConvolutionKernel"),
    *("Scanner", "Vendor", "kV", "Kernel"),
)
_ITERATIVE = "acq_iterative"
# Exposures within this factor of each other are one setting.
_SAME_SETTING = 1.1
# A calibration serves up to this factor beyond its lowest and highest exposure.
_REACH = 1.5

_Exposure = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Exposure(Corrector):
    """Move features to a reference CT exposure, by a calibration on a phantom or on simulated exposures.

    Options:
        subject: The columns that name what was scanned several times: a phantom's insert, a patient's ROI.
        exposure: The column of mAs.
        reference: The exposure to move to. By default, the median of the calibration's real scans.
        model: `additive` is the model of Zhovannik et al. 2019. `auto` blends, for each feature, the
            additive, multiplicative and value-dependent forms that help subjects left out of the fit.
        protocol: The columns whose every combination gets a calibration of its own; no other is corrected.
            By default the manufacturer, model, kVp, kernel and iterative level, where the table has them.
    """

    name = "exposure"
    learns_from_simulated_rows = True

    subject: Annotated[Names, Field(min_length=1), Role.SUBJECT]
    exposure: Annotated[str, Role.EXPOSURE] = "acq_exposure_mas"
    reference: Annotated[_Exposure | None, Role.REFERENCE] = None
    model: Literal["auto", "additive"] = "auto"
    protocol: Annotated[Names | None, Role.PROTOCOL] = None

    @classmethod
    def options_for(
        cls, batch: Sequence[Any], covariates: Sequence[str] = (), subject: str | None = None
    ) -> dict[str, Any] | None:
        exposures = matching([name for name in batch if isinstance(name, str)], ["*exposure", "*mas"])
        return {"exposure": exposures[0], "subject": subject} if exposures and subject else None

    def columns_needed(self) -> list[str]:
        return [self.exposure, *(self.protocol_ if self.__sklearn_is_fitted__() else self.protocol or ())]

    def columns_fitted(self) -> list[str]:
        return [*super().columns_fitted(), *self.subject]

    def prepare_fit(self, rows: Rows) -> None:
        known = [name for name in _protocol_columns(rows) if rows.labels(name).any()]
        # Anonymisers often remove this one, and rows without it would be lost to the calibration.
        if _ITERATIVE in rows and rows.labels(_ITERATIVE).all():
            known.append(_ITERATIVE)
        self.protocol_ = known if self.protocol is None else list(self.protocol)
        exposure, protocol, subject = (
            self._exposures(rows),
            unify_labels(self._protocols(rows)),
            self._subjects(rows),
        )
        usable = ~rows.refused
        by_subject = pd.Series(np.where(usable, exposure, np.nan)).groupby([protocol, subject])
        varied = (
            by_subject.transform("max") > _SAME_SETTING * by_subject.transform("min")
        ).to_numpy() & usable
        if not varied.any():
            raise InputError(
                f"{self.name} needs a subject that was scanned at several exposures, but no "
                f"{listed(self.subject)} has more than one usable {self.exposure}. "
                "Calibrate on a phantom or on simulated exposures."
            )
        rows.refuse(~varied, f"its {listed(self.subject)} has one exposure only")
        self.reference_ = self.reference or float(np.median(exposure[varied]))
        spans = pd.Series(exposure[varied]).groupby(protocol[varied]).agg(["min", "max"])
        if not self.reference and AUGMENTATION in rows:
            # Simulated rows pull the median below every real scan. Raise it, as far as all protocols reach.
            real = exposure[varied & (rows.labels(AUGMENTATION) == "")]
            if len(real):
                self.reference_ = max(self.reference_, float(min(np.median(real), spans["max"].min())))
        self.ranges_ = {label: [float(low), float(high)] for label, low, high in spans.itertuples()}
        self.seen_["ranges"] = {self.exposure: [float(spans["min"].min()), float(spans["max"].max())]}
        if self.protocol_:
            self.seen_["batches"] = {SEPARATOR.join(self.protocol_): dict(Counter(protocol[varied]))}
        if not (spans["min"] / _REACH <= self.reference_).mul(self.reference_ <= spans["max"] * _REACH).any():
            found = listed(f"{low:g} to {high:g}" for low, high in self.ranges_.values())
            raise InputError(
                f"The reference {self.reference_:g} is far outside the calibration's exposures: {found}."
            )

    def check_rows(self, rows: Rows) -> None:
        exposure, protocol = self._exposures(rows), self._protocols(rows)
        rows.batch = label_positions(protocol, self.ranges_)
        title, unknown = SEPARATOR.join(self.protocol_), rows.batch < 0
        rows.refuse(
            unknown, [f"{cell_in_status(title, label)} was not calibrated" for label in protocol[unknown]]
        )
        for code, (low, high) in enumerate(self.ranges_.values()):
            own = rows.batch == code
            reference = np.full(own.sum(), self.reference_)
            for name, numbers in ((self.exposure, exposure[own]), ("the reference exposure", reference)):
                check_range(rows.where(own), name, numbers, (low, high), (low / _REACH, high * _REACH))

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        exposure, subject = self._exposures(rows) / self.reference_, self._subjects(rows)
        fit = fit_blend if self.model == "auto" else fit_additive
        self.calibrations_: dict[int, State] = {}
        for code in np.unique(rows.batch).tolist():
            own = np.flatnonzero(rows.batch == code)
            codes = np.unique(subject[own], return_inverse=True)[1]
            degree = _degree(exposure[own])
            parts = [fit(values[own, block], exposure[own], codes, degree) for block in column_blocks(values)]
            self.calibrations_[code] = {**joined(parts), "subjects": int(codes.max()) + 1}
        corrects = np.any([state["corrects"] for state in self.calibrations_.values()], axis=0)
        self.leave_alone(~corrects, "no curve brings its exposures together")

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        exposure = rows.numbers(self.exposure) / self.reference_
        apply = apply_blend if self.model == "auto" else apply_additive
        for code in set(rows.batch.tolist()):
            own = np.flatnonzero(rows.batch == code)
            for block in column_blocks(values.T):
                if len(part := own[block]):
                    values[part] = apply(values[part], exposure[part], self.calibrations_[code])
        return values

    def findings(self) -> list[str]:
        lines = [f"moves {self.exposure} to {self.reference_:g}, model {self.model}"]
        for code, state in self.calibrations_.items():
            label, (low, high) = list(self.ranges_.items())[code]
            lines.append(f"calibrated for {label}: {low:g} to {high:g}, subjects: {state['subjects']}")
            if self.model == "auto":
                leading = np.argmax([form["weight"] for form in state["forms"].values()], axis=0)
                counts = np.bincount(
                    leading[state["corrects"] & ~self.untouched], minlength=len(state["forms"])
                )
                lines.append("leading forms: " + listed(map("{} ({})".format, state["forms"], counts)))
            elif len(names := np.compress(state["turns_negative"], self.features_)):
                lines.append(f"made negative ({len(names)}), which `model: auto` avoids: {listed(names, 3)}")
        return lines

    def _exposures(self, rows: Rows) -> np.ndarray:
        exposure = rows.required_numbers(self.exposure)
        rows.refuse(exposure <= 0, f"{self.exposure} is not above zero")
        return exposure

    def _protocols(self, rows: Rows) -> np.ndarray:
        if not self.protocol_:
            return np.full(len(rows), "any scanner", dtype=object)
        return combined_labels(rows, self.protocol_, {})

    def _subjects(self, rows: Rows) -> np.ndarray:
        subject = np.unique(label_keys(combined_labels(rows, self.subject, {})), return_inverse=True)[1]
        if AUGMENTATION in rows and "patient_id" in rows:
            simulated = (rows.labels(AUGMENTATION) != "") & ~rows.refused
            if (
                pd.Series(rows.labels("patient_id")[simulated]).groupby(subject[simulated]).nunique().max()
                > 1
            ):
                raise InputError(
                    f"{self.name}: one {listed(self.subject)} spans several patients. "
                    "For simulated exposures, write `subject: [series_uid, roi_name]`."
                )
        return subject


def _protocol_columns(rows: Rows) -> list[str]:
    names = [name for name in rows.columns if isinstance(name, str)]
    return [name for known in _PROTOCOL for name in matching(names, [known])]


def _degree(exposure: np.ndarray) -> int:
    """A line where the exposures gather at two settings, otherwise a quadratic."""
    between = (exposure > exposure.min() * _SAME_SETTING) & (exposure < exposure.max() / _SAME_SETTING)
    return 2 if between.any() else 1
