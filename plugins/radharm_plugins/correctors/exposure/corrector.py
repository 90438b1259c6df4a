"""Correction for CT exposure, calibrated on subjects that were scanned at several exposures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from radharm import InputError, Rows
from radharm.toolkit import (
    AUGMENTATION,
    EXPOSURE_PAPER,
    SEPARATOR,
    AdoptingCorrector,
    Names,
    Role,
    blurred_quantiles,
    calibration_parameters,
    cell_in_status,
    check_range,
    column_blocks,
    combined_labels,
    find_parameter,
    label_keys,
    label_positions,
    listed,
    matching,
    rounded_range,
    unify_labels,
)
from radharm_plugins.correctors.exposure.forms import (
    Additive,
    Blend,
    apply_additive,
    apply_blend,
    fit_additive,
    fit_blend,
    joined,
)

_ITERATIVE = "acq_iterative"
# One curve serves all thicknesses, and the model marks those that the calibration lacked.
_THICKNESS = "acq_slice_thickness_mm"
# Exposures within this factor of each other are one setting.
_SAME_SETTING = 1.1
# A calibration serves up to this factor beyond its lowest and highest exposure.
_REACH = 1.5

_Exposure = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Exposure(AdoptingCorrector):
    """Move features to a reference CT exposure, by a calibration on a phantom or on simulated exposures.

    `adopt` calibrates another protocol, from a phantom that was scanned with it.

    Args:
        subject: The columns that name what was scanned several times: a phantom's insert, a patient's ROI.
        exposure: The column of mAs.
        reference: The exposure to move to. By default, the median of the calibration's real scans.
        model: `additive` is the model of Zhovannik et al. 2019. `auto` blends, for each feature, the
            additive, multiplicative and value-dependent forms that help subjects left out of the fit.
        protocol: The columns whose every combination gets a calibration of its own; no other is corrected.
            By default the manufacturer, model, kVp, kernel and iterative level, where the table has them.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.exposure import Exposure
        >>> exposure = Exposure(subject="patient_id", reference=200).fit(example_table())
        >>> set(exposure.transform(example_table())["status"])
        {'ok'}
    """

    name = "exposure"
    citations = EXPOSURE_PAPER
    methods_summary = (
        "For each protocol and feature, a curve over the exposure is fitted with a baseline for each "
        "subject, and values are moved along it to the reference exposure. The model `additive` has one "
        "curve for all subjects. The model `auto` blends additive, multiplicative and value-dependent "
        "curves, each weighted by how much it helps subjects that were left out of its fit."
    )
    learns_from_simulated_rows = True

    # It is fitted on a phantom for use on patients, whose ROIs have other sizes and textures.
    _unusual_share = 0.25

    subject: Annotated[Names, Field(min_length=1), Role.SUBJECT]
    exposure: Annotated[str, Role.EXPOSURE] = "acq_exposure_mas"
    reference: Annotated[_Exposure | None, Role.REFERENCE] = None
    model: Literal["auto", "additive"] = "auto"
    protocol: Annotated[Names | None, Role.PROTOCOL] = None

    state_version = 1
    #: The protocol's columns, and the reference exposure, as given or as the fit chose them.
    protocol_: list[str] = field(init=False)
    reference_: float = field(init=False)
    #: The lowest and highest exposure of each protocol.
    ranges_: dict[str, list[float]] = field(init=False)
    #: The calibrations, by their protocol's position in `ranges_`.
    calibrations_: dict[int, Additive | Blend] = field(init=False)

    @classmethod
    def options_for(
        cls, batch: Sequence[Any], covariates: Sequence[str] = (), subject: str | None = None
    ) -> dict[str, Any] | None:
        exposures = matching([name for name in batch if isinstance(name, str)], ["*exposure", "*mas"])
        if not exposures or not subject:
            return None
        return {"exposure": exposures[0], "subject": subject}

    def columns_needed(self) -> list[str]:
        if self.__sklearn_is_fitted__():
            return [self.exposure, *self.protocol_]
        return [self.exposure, *(self.protocol or ())]

    def columns_fitted(self) -> list[str]:
        return [*super().columns_fitted(), *self.subject]

    def prepare_fit(self, rows: Rows) -> None:
        self.protocol_ = _default_protocol(rows) if self.protocol is None else list(self.protocol)
        exposure = self._exposures(rows)
        protocol = unify_labels(self._protocols(rows))
        varied = self._at_several_exposures(rows, exposure, protocol)
        if not varied.any():
            raise InputError(
                f"{self.name} needs a subject that was scanned at several exposures, but no "
                f"{listed(self.subject)} has more than one usable {self.exposure}. "
                "Calibrate on a phantom or on simulated exposures."
            )
        rows.refuse(~varied, f"its {listed(self.subject)} has one exposure only")
        self.reference_ = self.reference or _median_setting(exposure[varied])
        labels = sorted(set(protocol[varied]))
        self.ranges_ = {label: rounded_range(exposure[varied & (protocol == label)]) for label in labels}
        spans = pd.DataFrame(self.ranges_.values(), columns=["min", "max"])
        if not self.reference and AUGMENTATION in rows:
            # Simulated rows pull the median below every real scan. Raise it, as far as all protocols reach.
            real = exposure[varied & (rows.labels(AUGMENTATION) == "")]
            if len(real):
                self.reference_ = max(self.reference_, float(min(_median_setting(real), spans["max"].min())))
        self.seen_["ranges"] = {self.exposure: [float(spans["min"].min()), float(spans["max"].max())]}
        if self.protocol_:
            self.seen_["batches"] = {SEPARATOR.join(self.protocol_): dict(Counter(protocol[varied]))}
        reaches_reference = (spans["min"] / _REACH <= self.reference_) & (
            self.reference_ <= spans["max"] * _REACH
        )
        if not reaches_reference.any():
            calibrated = listed(f"{low:g} to {high:g}" for low, high in self.ranges_.values())
            raise InputError(
                f"The reference {self.reference_:g} is far outside the calibration's exposures: {calibrated}."
            )

    def known_batches(self) -> list[str]:
        return list(self.ranges_)

    def batch_labels(self, rows: Rows) -> np.ndarray:
        return self._protocols(rows)

    def prepare_adoption(self, rows: Rows) -> None:
        exposure, protocol = self._exposures(rows), unify_labels(self._protocols(rows))
        varied = self._at_several_exposures(rows, exposure, protocol)
        rows.refuse(~varied, f"its {listed(self.subject)} has one exposure only, where a phantom has several")
        for label in sorted(set(protocol[varied])):
            members = varied & (protocol == label)
            low, high = rounded_range(exposure[members])
            if not low / _REACH <= self.reference_ <= high * _REACH:
                rows.refuse(members, f"{low:g} to {high:g} is far from the reference, {self.reference_:g}")
                continue
            self.ranges_[label] = [low, high]
            self.seen_["batches"][SEPARATOR.join(self.protocol_)][label] = int(members.sum())
        lows, highs = zip(*self.ranges_.values(), strict=True)
        self.seen_["ranges"] = {self.exposure: [min(lows), max(highs)]}

    def check_rows(self, rows: Rows) -> None:
        exposure, protocol = self._exposures(rows), self._protocols(rows)
        rows.batch = label_positions(protocol, self.ranges_)
        title, unknown = SEPARATOR.join(self.protocol_), rows.batch < 0
        cause = "was not calibrated"
        if self.adopt_hint:
            cause += f"{self.adopt_hint} from a phantom"
        rows.refuse(unknown, [f"{cell_in_status(title, label)} {cause}" for label in protocol[unknown]])
        for code, (low, high) in enumerate(self.ranges_.values()):
            members = rows.batch == code
            reference = np.full(members.sum(), self.reference_)
            for name, numbers in ((self.exposure, exposure[members]), ("the reference exposure", reference)):
                check_range(rows.where(members), name, numbers, (low, high), (low / _REACH, high * _REACH))

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        self.calibrations_ = {}
        self._calibrate(values, rows, np.unique(rows.batch).tolist())
        corrects = np.any([calibration.corrects for calibration in self.calibrations_.values()], axis=0)
        self.leave_alone(~corrects, "no curve brings its exposures together")

    def learn_new_batches(self, values: np.ndarray, rows: Rows, new: range) -> None:
        self._calibrate(values, rows, new)

    def _calibrate(self, values: np.ndarray, rows: Rows, protocols: Sequence[int]) -> None:
        exposure, subject = self._exposures(rows) / self.reference_, self._subjects(rows)
        fit = fit_blend if self.model == "auto" else fit_additive
        for code in protocols:
            members = np.flatnonzero(rows.batch == code)
            codes = np.unique(subject[members], return_inverse=True)[1]
            degree = _degree(exposure[members])
            parts = [
                fit(values[members, block], exposure[members], codes, degree)
                for block in column_blocks(values)
            ]
            self.calibrations_[code] = joined(parts)

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        exposure = rows.numbers(self.exposure) / self.reference_
        for code in set(rows.batch.tolist()):
            members = np.flatnonzero(rows.batch == code)
            calibration = self.calibrations_[code]
            for block in column_blocks(values.T):
                part = members[block]
                if not len(part):
                    break
                if isinstance(calibration, Blend):
                    values[part] = apply_blend(values[part], exposure[part], calibration)
                else:
                    values[part] = apply_additive(values[part], exposure[part], calibration)
        return values

    def findings(self) -> list[str]:
        lines = [f"moves {self.exposure} to {self.reference_:g}, model {self.model}"]
        for code, calibration in self.calibrations_.items():
            label, (low, high) = list(self.ranges_.items())[code]
            lines.append(f"calibrated for {label}: {low:g} to {high:g}, subjects: {calibration.subjects}")
            if isinstance(calibration, Blend):
                leading = np.argmax([form.weight for form in calibration.forms.values()], axis=0)
                counts = np.bincount(
                    leading[calibration.corrects & ~self.untouched], minlength=len(calibration.forms)
                )
                lines.append("leading forms: " + listed(map("{} ({})".format, calibration.forms, counts)))
            elif calibration.turns_negative.any():
                names = np.compress(calibration.turns_negative, self.features_)
                lines.append(f"made negative ({len(names)}), which `model: auto` avoids: {listed(names, 3)}")
        return lines

    def _exposures(self, rows: Rows) -> np.ndarray:
        exposure = rows.required_numbers(self.exposure)
        rows.refuse(exposure <= 0, f"{self.exposure} is not above zero")
        return exposure

    def _at_several_exposures(self, rows: Rows, exposure: np.ndarray, protocol: np.ndarray) -> np.ndarray:
        """A mask of the usable rows whose subject has another exposure under the same protocol."""
        subject = self._subjects(rows)
        usable = ~rows.refused
        by_subject = pd.Series(np.where(usable, exposure, np.nan)).groupby([protocol, subject])
        return (by_subject.transform("max") > _SAME_SETTING * by_subject.transform("min")).to_numpy() & usable

    def _protocols(self, rows: Rows) -> np.ndarray:
        if not self.protocol_:
            return np.full(len(rows), "any scanner", dtype=object)
        further = [name for name in self.protocol_[1:] if self.protocol is None and _is_seldom_stated(name)]
        scanners = combined_labels(rows, [name for name in self.protocol_ if name not in further])
        protocols = scanners
        for name in further:
            # A scan that does not state one is of a protocol of its own, which can be adopted.
            labels = rows.labels(name)
            protocols = protocols + SEPARATOR + np.where(labels == "", "not stated", labels)
        return np.where(scanners == "", "", protocols)

    def _subjects(self, rows: Rows) -> np.ndarray:
        subject = np.unique(label_keys(combined_labels(rows, self.subject)), return_inverse=True)[1]
        if AUGMENTATION in rows and "patient_id" in rows:
            simulated = (rows.labels(AUGMENTATION) != "") & ~rows.refused
            patients = pd.Series(rows.labels("patient_id")[simulated])
            if patients.groupby(subject[simulated]).nunique().max() > 1:
                raise InputError(
                    f"{self.name}: one {listed(self.subject)} spans several patients. "
                    "For simulated exposures, write `subject: source_row`."
                )
        return subject


def _default_protocol(rows: Rows) -> list[str]:
    """The table's columns for the scanner and its CT settings, if they have values."""
    # A wide table's `T2_acq_model` is of another scan.
    held = {
        name: find_parameter(name) for name in rows.columns if isinstance(name, str) and "_acq_" not in name
    }
    protocol = []
    for parameter in calibration_parameters():
        if parameter.column == _THICKNESS:
            continue
        for name in [name for name in held if held[name] is parameter]:
            labels = rows.labels(name)
            if not _is_seldom_stated(name):
                counts = any(labels)
            else:
                counts = len(set(labels) - {""}) > 1 or (name == _ITERATIVE and all(labels))
            if counts:
                protocol.append(name)
    return protocol


def _is_seldom_stated(column: str) -> bool:
    """Whether a column is of a setting that many files lack, such as the iterative level or the keV."""
    parameter = find_parameter(column)
    return parameter is not None and parameter.modality is not None and not parameter.expected


def _median_setting(exposure: np.ndarray) -> float:
    """The median, blurred where it is the exposure of a single scan."""
    median = np.median(exposure)
    return float(blurred_quantiles(exposure, 0.5) if (exposure == median).sum() == 1 else median)


def _degree(exposure: np.ndarray) -> int:
    """A line where the exposures gather at two settings, otherwise a quadratic."""
    between = (exposure > exposure.min() * _SAME_SETTING) & (exposure < exposure.max() / _SAME_SETTING)
    return 2 if between.any() else 1
