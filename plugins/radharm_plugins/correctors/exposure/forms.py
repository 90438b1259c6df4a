"""The two exposure models: the paper's additive curve, and a blend of forms weighed on left-out subjects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from radharm.toolkit import predict
from radharm_plugins.correctors.exposure.curves import (
    Curve,
    SubjectSums,
    apply_curve,
    basis,
    fit_curve,
    fit_measured,
    least_squares,
)
from radharm_plugins.correctors.statistics.scales import log_knee, one_sign, to_scale

# Each form's name, whether it is logarithmic, and which value it depends on.
FORMS = {
    "additive": (False, None),
    "multiplicative": (True, None),
    "additive by value": (False, "true"),
    "multiplicative by value": (True, "true"),
    "additive by measured value": (False, "measured"),
    "multiplicative by measured value": (True, "measured"),
}
# From here on, three folds judge the forms as well as ten.
_MANY_SUBJECTS = 60
_SUBJECTS_FOR_SLOPES = 5
# No one subject's log ratio of SDs counts for more than this.
_MAX_LOG_RATIO = 5


@dataclass
class Additive:
    """The additive model's calibration for one protocol. Each array's last axis runs over the features."""

    slopes: np.ndarray
    intercept: np.ndarray
    #: Which features it corrects.
    corrects: np.ndarray
    #: Which features had no negative value, and get one.
    turns_negative: np.ndarray
    #: How many subjects it was fitted on.
    subjects: int


@dataclass
class Form(Curve):
    """A curve with each feature's scale (see `scales`) and its weight in the blend."""

    knee: np.ndarray
    weight: np.ndarray


@dataclass
class Blend:
    """The calibration of `model: auto` for one protocol. `corrects` and `subjects` are as in `Additive`."""

    forms: dict[str, Form]
    corrects: np.ndarray
    #: For a feature of one sign, half of its value nearest to zero; otherwise zero.
    floor: np.ndarray
    subjects: int


def fit_additive(values: np.ndarray, exposure: np.ndarray, subject: np.ndarray, degree: int) -> Additive:
    """The paper's model. `exposure` is relative to the reference, and `subject` holds codes from 0."""
    terms = basis(exposure, False, degree)
    sums = SubjectSums.of(values, terms, subject)
    slopes = least_squares(sums)
    # The paper's intercept: how far the curve misses what the subjects measured at the reference.
    intercept, at_reference = np.zeros(values.shape[1]), np.isclose(exposure, 1)
    if len(np.unique(subject[at_reference])) == len(sums.count):
        levels = pd.DataFrame(values - predict(terms, slopes))
        targets = levels[at_reference].groupby(subject[at_reference]).mean()
        intercept = (levels - targets.to_numpy()[subject]).mean().fillna(0).to_numpy()
    negative = (values - intercept - predict(terms, slopes) < 0).any(axis=0)
    turns_negative = negative & ~(values < 0).any(axis=0)
    return Additive(
        slopes, intercept, np.count_nonzero(slopes, axis=0) > 0, turns_negative, int(subject.max()) + 1
    )


def apply_additive(values: np.ndarray, exposure: np.ndarray, additive: Additive) -> np.ndarray:
    """The values at the reference exposure. `exposure` is relative to the reference."""
    terms = basis(exposure, False, len(additive.slopes))
    return values - additive.intercept - predict(terms, additive.slopes)


def fit_blend(values: np.ndarray, exposure: np.ndarray, subject: np.ndarray, degree: int) -> Blend:
    """Fit every form, and weigh it by how much it reduces the SD within subjects left out of its fit."""
    subjects = int(subject.max()) + 1
    fold = np.arange(subjects) % (10 if subjects < _MANY_SUBJECTS else 3)
    before = _sd_within_subjects(values, subject)
    forms, losses = {}, [np.zeros_like(before)]
    # For each scale, the SD between subjects under the last form that was fitted on it.
    previous_sd_between: dict[bool, np.ndarray] = {}
    for name, (logarithmic, depends_on) in FORMS.items():
        if depends_on and subjects < _SUBJECTS_FOR_SLOPES:
            continue
        knee = log_knee(values) if logarithmic else np.full(values.shape[1], np.inf)
        # One subject cannot tell a sum from a product, so a feature's sign decides.
        allowed = (one_sign(values) == logarithmic) | (subjects > 1)
        terms = basis(exposure, logarithmic, degree)
        scaled = to_scale(values, knee)
        measured = depends_on == "measured"
        sums = SubjectSums.of(scaled, terms, subject, measured)
        held_out = np.empty_like(values)
        # The last round leaves nobody out, and gives the form itself.
        for left_out in (*np.unique(fold), -1):
            # A lone subject has nobody to be tested on but itself.
            used = (fold != left_out) | (subjects == 1)
            if measured:
                curve = fit_measured(sums.where(used), scaled, used[subject])
            else:
                curve = fit_curve(sums.where(used), depends_on is not None)
            rows = fold[subject] == left_out
            held_out[rows] = apply_curve(values[rows], terms[rows], knee, curve, measured)
        forms[name] = Form(**vars(curve), knee=knee, weight=np.zeros(values.shape[1]))
        sd_between_subjects = pd.DataFrame(held_out).groupby(subject).mean().std().to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = _sd_within_subjects(held_out, subject) / before
            if measured:
                # A regression also draws the subjects together, which must not count as a gain.
                ratio /= np.fmin(sd_between_subjects / previous_sd_between[logarithmic], 1)
            loss = np.clip(np.nan_to_num(np.log(ratio)), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        previous_sd_between[logarithmic] = sd_between_subjects
        losses.append(np.where(allowed, loss, np.inf))

    # Each subject multiplies a form's weight by its ES. The first form is to do nothing.
    totals = np.sum(losses, axis=1)
    weights = np.exp(totals.min(axis=0) - totals)
    weights[weights < 0.01] = 0  # A form that failed may be so far off that even a trace of it would show.
    corrects = totals.argmin(axis=0) > 0
    for form, weight in zip(forms.values(), weights[1:], strict=True):
        form.weight = corrects * weight / np.where(corrects, weights[1:].sum(axis=0), 1)
    floor = one_sign(values) * np.sign(np.nansum(values, axis=0)) * np.fmin.reduce(np.abs(values), axis=0) / 2
    return Blend(forms, corrects, np.nan_to_num(floor), subjects)


def apply_blend(values: np.ndarray, exposure: np.ndarray, blend: Blend) -> np.ndarray:
    """Blend the forms. Near zero, where a subtraction would cross it, the multiplicative form takes over."""
    result, by_form = values.copy(), {}
    for name, form in blend.forms.items():
        terms = basis(exposure, FORMS[name][0], len(form.shift))
        by_form[name] = apply_curve(values, terms, form.knee, form, FORMS[name][1] == "measured")
        result += form.weight * (by_form[name] - values)
    sign = np.sign(blend.floor) * blend.corrects
    least = np.clip(sign * by_form["multiplicative"], 0, np.abs(blend.floor))
    return np.where((sign * values >= 0) & (sign * result < least), sign * least, result)


def joined(parts: list[Any]) -> Any:
    """Join the calibrations of consecutive blocks of features, or the same part of each, into one."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts, axis=-1)
    if isinstance(first, dict):
        return {key: joined([part[key] for part in parts]) for key in first}
    if isinstance(first, Additive | Blend | Form):
        return type(first)(**joined([vars(part) for part in parts]))
    return first


def _sd_within_subjects(values: np.ndarray, subject: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).groupby(subject).std().to_numpy()
