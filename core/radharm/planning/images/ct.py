"""One target protocol for CT: a kernel, a voxel size and a noise level that nearly every scan can reach."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import median
from typing import Any

from radharm.data.noise import Noise, measure_noise
from radharm.data.parameters import PARAMETERS
from radharm.errors import CaseError, listed
from radharm.planning.images.features import common_spacing
from radharm.planning.images.survey import (
    Surveyed,
    batches,
    differing,
    few,
    fit_on_without,
    grouped,
    kept,
    lose,
    patients,
    site_columns,
    spread_over,
    with_counts,
    with_unstated,
)
from radharm.planning.plan import Choice

_KERNEL = "acq_kernel"
_SAMPLED_SCANS = 24
_FEWEST_OF_A_KERNEL = 3
_SAMPLED_SLICES = 3
#: A scan can be sharpened to a kernel whose noise is finer by up to this factor in mean frequency.
_MOST_SHARPENING = 1.3
#: A kernel of fewer patients than this, or than a tenth of all, is the reference only if it has to be.
_FEWEST_OF_A_REFERENCE = 3
#: Noise levels within this factor count as the same. Measuring a few slices errs by about a tenth.
_SAME_NOISE = 1.35
#: `noise_match` lowers the noise by a factor of up to 2.8, which lies between these.
_SAFE_QUIETING, _REFUSED_QUIETING = 2.0, 4.0
#: `noise_match` learns a level that scans with twice the ninth decile's noise reach. This leaves a margin.
_SAFE_EXCESS = 1.5
_SAME_THICKNESS = 1.02
#: `kernel_match` compares slices as they are if their thicknesses lie within this factor.
_LIKE_THICKNESS = 1.2
_WIDEST_SPACING = 1.5


class CtTarget:
    """Chooses the steps for some CT scans in turn, and marks the scans that a step will refuse as lost."""

    def __init__(
        self, scans: Sequence[Surveyed], unmasked: Sequence[Surveyed], only: Mapping[str, Any]
    ) -> None:
        self._scans, self._unmasked, self._only = scans, unmasked, only
        self._columns = _kernel_columns(scans)
        self._batch = with_unstated(scans, self._columns)
        self._kernels = batches(scans, self._batch) if self._batch else {"": list(scans)}
        self.noise = _sampled_noise(list(self._kernels.values()))
        #: By what factor the steps so far change each scan's noise.
        self._noise_factors = dict.fromkeys(scans, 1.0)

    def found(self) -> list[str]:
        """A line on the measured noise."""
        levels = [noise.hu for noise in self.noise.values()]
        if not levels:
            return []
        extent = " to ".join(dict.fromkeys(f"{level:.0f}" for level in (min(levels), max(levels))))
        return [f"CT noise, in a sample of {len(levels)} of the scans: {extent} HU."]

    def choices(self) -> list[Choice]:
        """The steps, in the order in which they run."""
        filters, noise = [*self._kernel(), *self._thickness()], self._noise()
        # Unless noise is matched, the extractor's resampling will do.
        pixels = self._pixels() if any(choice.key for choice in noise) else []
        return [*filters, *pixels, *noise]

    def _step(self, reason: str, use: str, **options: Any) -> Choice:
        return Choice(reason, "correctors", [{"use": use, **options, **self._only}])

    def _kernel(self) -> list[Choice]:
        if len(self._kernels) < 2:
            return []
        frequencies = {}
        thickest_mm = max(median(scan.thickness_mm for scan in scans) for scans in self._kernels.values())
        for label, scans in self._kernels.items():
            measured = [self.noise[scan].frequency for scan in scans if scan in self.noise]
            if measured and any(_shows_kernel(scan, thickest_mm) for scan in scans):
                frequencies[label] = median(measured)
        unmatchable = [scan for scan in self._scans if scan.plane_fault]
        unmatchable += [scan for label in self._kernels.keys() - frequencies for scan in self._kernels[label]]
        if len(frequencies) < 2 or patients(unmatchable) > patients(self._scans) / 4:
            reason = (
                f"The CT kernels differ but are not matched: {patients(unmatchable)} patients' scans "
                "are not axial, are too short, or have too little flat tissue to measure it in."
            )
            return [Choice(reason)]

        reference, too_smooth = self._reference(frequencies)
        without = "To keep it, take out `kernel_match`, which leaves all kernels as they are."
        for scan in unmatchable:
            lose([scan], f"{scan.plane_fault or 'its kernel cannot be measured'}. {without}")
        for label in too_smooth:
            lose(
                self._kernels[label],
                f"its kernel {label} is too smooth to be sharpened to {reference}. To keep it, make {label} "
                f"the `reference` and take out `fit_on`: all other scans then lose about "
                f"{1 - frequencies[label] / frequencies[reference]:.0%} of their sharpness.",
            )
        options: dict[str, Any] = {"batch": self._batch, "reference": reference}
        staying = [scan for label in frequencies.keys() - too_smooth for scan in self._kernels[label]]
        column = self._columns[0]
        known = {scan.label(column) for scan in staying}
        leaving = [scan for scan in [*self._scans, *self._unmasked] if scan.label(column) not in known]
        if leaving and (fit_on := fit_on_without(staying, leaving, [column])):
            options["fit_on"] = fit_on
        for label, frequency in frequencies.items():
            for scan in self._kernels[label]:
                self._noise_factors[scan] *= (frequencies[reference] / frequency) ** 1.5
        advice = self._pair_advice(reference, [label for label in frequencies if label not in too_smooth])
        reason = (
            f"Filter all CT scans to look like the kernel {reference}, a smooth one that nearly all can "
            f"reach. {advice}"
        )
        return [self._step(reason.strip(), "kernel_match", **options)]

    def _reference(self, frequencies: Mapping[str, float]) -> tuple[str, list[str]]:
        """The smoothest common kernel, unless that loses many; and the kernels that cannot reach it."""
        sizes = {label: patients(self._kernels[label]) for label in frequencies}
        enough = min(max(_FEWEST_OF_A_REFERENCE, few(self._scans) + 1), max(sizes.values()))
        smoothest_first = sorted(frequencies, key=lambda label: frequencies[label])
        first_common = next(label for label in smoothest_first if sizes[label] >= enough)
        for reference in reversed(smoothest_first[: smoothest_first.index(first_common) + 1]):
            too_smooth = [
                label
                for label in frequencies
                if _MOST_SHARPENING * frequencies[label] < frequencies[reference]
            ]
            leaving = [scan for label in too_smooth for scan in self._kernels[label]]
            staying = [scan for scan in self._scans if scan not in leaving]
            if patients(leaving) <= few(self._scans) and fit_on_without(staying, leaving, self._columns[:1]):
                return reference, too_smooth
        return smoothest_first[0], []

    def _pair_advice(self, reference: str, labels: Sequence[str]) -> str:
        """Say which kernels seem to have a pair, and for which one a pair would help most."""
        everyone = [*self._scans, *self._unmasked]
        label_of = {scan: label for label, scans in batches(everyone, self._batch).items() for scan in scans}
        places = [(scan.patient, scan.label("study_uid"), scan.spacing) for scan in everyone]
        paired: set[str] = set()
        for scans in grouped(everyone, places).values():
            for pair in combinations({label_of[scan] for scan in scans}, 2):
                if reference in pair:
                    paired.update(pair)
        makers = {scan.label("acq_manufacturer") for scan in self._kernels[reference]}
        advice = []
        if with_pair := [label for label in labels if label in paired - {reference}]:
            advice.append(f"For {listed(with_pair)}, a patient has both reconstructions to learn from.")
        for label in labels:
            first = self._kernels[label][0]
            is_named = first.label(self._columns[0]) and self._kernels[reference][0].label(self._columns[0])
            if is_named and label not in {*paired, reference} and first.label("acq_manufacturer") in makers:
                advice.append(
                    f"It would help most to ask the physicist for one scan, of a phantom or a patient, from "
                    f"{first.label('acq_model') or 'its scanner'}, reconstructed with both {label} and "
                    f"{reference}. Add it to the inputs."
                )
                break
        return " ".join(advice)

    def _thickness(self) -> list[Choice]:
        scans = kept(self._scans)
        sizes = sorted({scan.thickness_mm for scan in scans})
        factor = PARAMETERS["acq_slice_thickness_mm"].factor or 1
        if not sizes or sizes[-1] <= factor * sizes[0]:
            return []
        losses = {size: patients(scan for scan in scans if _obstacle(scan, size)) for size in sizes}
        reachable = [size for size in sizes if losses[size] <= few(scans)]
        if not reachable:
            return [Choice("CT slices differ in thickness, but too many scans cannot be brought to any one.")]
        # Slightly thicker slices cost less than a patient does.
        target = min(
            (size for size in reachable if size <= factor * reachable[0]), key=lambda size: losses[size]
        )
        for scan in scans:
            if obstacle := _obstacle(scan, target):
                lose([scan], obstacle)
            elif scan.thickness_mm * _SAME_THICKNESS < target:
                self._noise_factors[scan] *= (scan.thickness_mm / target) ** 0.5
                scan.spacing = (target, *scan.spacing[1:])
        reason = (
            f"Make all CT slices {target:g} mm thick, the thinnest that nearly all scans can reach. "
            f"They are {with_counts(f'{scan.thickness_mm:g} mm' for scan in scans)}."
        )
        return [self._step(reason, "thickness_match", reference=target)]

    def _pixels(self) -> list[Choice]:
        scans = kept(self._scans)
        target = (common_spacing(scans) or [0])[0] if scans else 0
        if not target or any(scan.plane_fault for scan in scans):
            return []
        for scan in scans:
            scan.matched_pixel_mm = target
        reason = f"Make all CT pixels {target:g} mm wide before the noise is matched, since that changes it."
        return [self._step(reason, "pixel_match", reference=target)]

    def _noise(self) -> list[Choice]:
        scans = kept(self._scans)
        levels = sorted(self.noise[scan].hu * self._noise_factors[scan] for scan in kept(self.noise))
        differs = bool(levels) and levels[-1] > _SAME_NOISE * levels[0]
        # How a filter changes the noise is known only roughly, so filtered scans may differ unseen.
        is_filtered = any(self._noise_factors[scan] != 1 for scan in scans)
        if not (differs or is_filtered):
            return []
        level_of = {}
        for scan in scans:
            if noise := self.noise.get(scan) or _measured_noise(scan, slices=1):
                level_of[scan] = noise.hu * self._noise_factors[scan]
        unmeasured = [scan for scan in scans if scan not in level_of]
        if unmeasured and not differs:
            return []
        if patients(unmeasured) > few(scans):
            return [Choice("The CT noise differs, but too many scans have no flat tissue to measure it in.")]
        levels = sorted(level_of.values())
        lose(unmeasured, "its noise cannot be measured. To keep it, take out `noise_match`.")
        if levels[-1] <= max(_SAFE_QUIETING * median(levels), _SAFE_EXCESS * levels[-1 - len(levels) // 10]):
            reason = (
                "Bring the noise of all CT scans to one level, since dose and patient size change it. `run` "
                "measures it, and takes a low level that all can reach."
            )
            return [self._step(reason, "noise_match")]
        return [self._stated_noise(level_of)]

    def _stated_noise(self, level_of: Mapping[Surveyed, float]) -> Choice:
        """A step with the lowest level that nearly all scans can reach."""
        scans, levels = list(level_of), sorted(level_of.values())
        low = levels[len(levels) // 10]
        target = max(low, levels[max(len(levels) - 1 - few(scans), 0)] / _SAFE_QUIETING)
        for level in levels:
            # The levels are estimates, so no scan is left near the limit.
            if _SAFE_QUIETING * target < level < _REFUSED_QUIETING * target:
                target = level / _SAFE_QUIETING
        target = float(f"{target:.2g}")
        for scan, level in level_of.items():
            if level >= _REFUSED_QUIETING * target:
                needed = f"{level / _SAFE_QUIETING:.0f}"
                reason = (
                    f"its noise of about {level:.0f} HU is too much to remove. To keep it, set `noise: "
                    f"{needed}`: all other scans then get {needed} HU of noise instead of {target:g}."
                )
                lose([scan], reason)
        reason = (
            f"Bring the noise of all CT scans to {target:g} HU. Without this step, dose and patient size "
            f"would leave about {levels[0]:.0f} to {levels[-1]:.0f} HU."
        )
        if target > _SAME_NOISE * low:
            noisy = {scan.patient for scan, level in level_of.items() if level > _SAFE_QUIETING * low}
            reason += f" A level of {low:.0f} would keep more texture, but may lose {listed(sorted(noisy))}."
        return self._step(reason, "noise_match", noise=target)


def _kernel_columns(scans: Sequence[Surveyed]) -> list[str]:
    """The columns that tell reconstructions apart: the kernel, or else the site and the scanner."""
    stated = [scan for scan in scans if scan.label(_KERNEL)]
    if not stated:
        return differing(scans, [*site_columns(scans), "acq_model"])
    # Scans of two scanners that state no kernel are unlikely to have the same.
    models = differing([scan for scan in scans if not scan.label(_KERNEL)], ["acq_model"])
    return list(dict.fromkeys([_KERNEL, *differing(stated, [_KERNEL, "acq_iterative"]), *models]))


def _shows_kernel(scan: Surveyed, thickness_mm: float) -> bool:
    """Whether `kernel_match` can learn from a scan, which it first makes as thick as the other kernels'."""
    length_mm = scan.number("acq_slices") * scan.spacing[0]
    return not scan.plane_fault and max(length_mm, _LIKE_THICKNESS * scan.thickness_mm) >= thickness_mm


def _sampled_noise(kernels: Sequence[Sequence[Surveyed]]) -> dict[Surveyed, Noise]:
    """Measure a few scans of each kernel, from its lowest exposure to its highest."""
    measured = {}
    for scans in kernels:
        ordered = sorted(scans, key=lambda scan: scan.number("acq_exposure_mas"))
        for scan in spread_over(ordered, max(_FEWEST_OF_A_KERNEL, _SAMPLED_SCANS // len(kernels))):
            if noise := _measured_noise(scan, _SAMPLED_SLICES):
                measured[scan] = noise
    return measured


def _measured_noise(scan: Surveyed, slices: int) -> Noise | None:
    """Measure the noise in so many slices, or in more if they hold too little flat tissue."""
    try:
        image = scan.open()
        spread = {int((step + 0.5) * image.grid.shape[0] / slices) for step in range(slices)}
        return measure_noise(image, sorted(spread)) or measure_noise(image)
    except CaseError:
        return None


def _obstacle(scan: Surveyed, target_mm: float) -> str:
    """Why `thickness_match` cannot bring a scan to this thickness, with the price of keeping it."""
    own_mm, spacing_mm = scan.thickness_mm, scan.spacing[0]
    if own_mm > _SAME_THICKNESS * target_mm:
        return (
            f"its slices of {own_mm:g} mm cannot be made thinner. To keep it, give `thickness_match` the "
            f"`reference` {own_mm:g}: all other scans then have {own_mm:g} mm slices, not {target_mm:g} mm."
        )
    cause = scan.plane_fault
    if own_mm < (2 - _SAME_THICKNESS) * target_mm:
        if spacing_mm > min(_WIDEST_SPACING * own_mm, _SAME_THICKNESS * target_mm):
            cause = "its slices have gaps"
        elif 0 < scan.height_mm < target_mm:
            cause = f"its ROI is thinner than a slice of {target_mm:g} mm"
    return cause and f"{cause}. To keep it, take out `thickness_match`, which leaves all slices as they are."
