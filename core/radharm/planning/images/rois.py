"""Which ROIs to measure, and which names are spellings of one name."""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from radharm.errors import listed
from radharm.planning.images.roi_words import is_primary, may_be_tumour, says_nothing, spelling
from radharm.planning.images.survey import Surveyed, kept, lose, patients, with_counts
from radharm.planning.plan import Choice

_NEW_NAME = "GTV"


class _Names:
    """The cohort's ROI names, commonest first. Case does not count, as in the config's patterns."""

    def __init__(self, scans: Sequence[Surveyed]) -> None:
        self._scans: dict[str, set[Surveyed]] = defaultdict(set)
        written = Counter(name for scan in scans for name in scan.drawn)
        for scan in scans:
            for name in scan.drawn:
                self._scans[name.casefold()].add(scan)
        usual: dict[str, str] = {}
        for name in sorted(written, key=lambda name: (-written[name], name)):
            usual.setdefault(name.casefold(), name)
        self.all = sorted(usual.values(), key=lambda name: (-len(self.scans_with([name])), name))

    def scans_with(self, names: Iterable[str]) -> set[Surveyed]:
        return set().union(*(self._scans[name.casefold()] for name in names))

    def mergeable(self, names: Iterable[str]) -> list[str]:
        """Take each name in turn, unless a patient has both it and one that is taken."""
        taken: list[str] = []
        for name in names:
            if not any(self._are_distinct(name, other) for other in taken):
                taken.append(name)
        return taken

    def _are_distinct(self, first: str, second: str) -> bool:
        ones, others = self.scans_with([first]), self.scans_with([second])
        # GTV_CT on a patient's CT and GTV_PET on the PET are one structure.
        if spelling(first) == spelling(second):
            images = {(scan.patient, scan.kind) for scan in ones}
            return any((scan.patient, scan.kind) in images for scan in others)
        return not {scan.patient for scan in ones}.isdisjoint(scan.patient for scan in others)

    def with_counts(self, names: Iterable[str]) -> str:
        return with_counts((name for name in names for _ in self.scans_with([name])), limit=40)


def plan_rois(scans: Sequence[Surveyed]) -> tuple[list[str], list[Choice]]:
    """Give the lines on the ROI names, and the choices. Each scan is left with its chosen ROIs' new names."""
    scans = [scan for scan in kept(scans) if scan.rois]
    names = _Names(scans)
    if not names.all:
        return [], []
    found = [f"ROI names: {names.with_counts(names.all)}."]
    with_tumour = names.scans_with(filter(may_be_tumour, names.all))
    nameless = [name for name in names.all if _is_nameless(name, names)]
    if with_tumour and 2 * patients(with_tumour | names.scans_with(nameless)) >= patients(scans):
        merged, chosen = _tumour(names, nameless)
    else:
        merged, chosen = _spellings(names), names.all

    new_names = {old.casefold(): new for new, olds in merged.items() for old in olds}
    choices = [
        Choice(
            f"{names.with_counts(olds)} are one structure, called {new}. No scan has two of these names.",
            "roi_names",
            {new: [glob.escape(old) for old in olds]},
        )
        for new, olds in merged.items()
    ]
    left_out = [name for name in names.all if name not in chosen]
    if left_out:
        selected = list(dict.fromkeys(new_names.get(name.casefold(), name) for name in chosen))
        reason = f"Measure the tumour: {listed(selected)}. Left out: {names.with_counts(left_out)}."
        choices.append(Choice(reason, "rois", [glob.escape(name) for name in selected]))
    elif len(names.all) > 1 and not merged.keys() & {_NEW_NAME} and not is_primary(names.all[0]):
        reason = (
            "The names show no tumour in most patients, so all ROIs are measured. `rois` can choose some."
        )
        choices.append(Choice(reason, "rois", [glob.escape(names.all[0])], active=False))
    usual = {name.casefold(): new_names.get(name.casefold(), name) for name in chosen}
    for scan in scans:
        scan.chosen = [name for name in scan.rois if name.casefold() in usual]
        if not scan.chosen:
            unnamed = (
                f"no ROI is named like the tumour. To keep it, add one of {listed(scan.rois)} to `rois`."
            )
            lose([scan], "; ".join(scan.faults) or unnamed)
        scan.rois = [usual[name.casefold()] for name in scan.chosen]
    return found, choices


def _is_nameless(name: str, names: _Names) -> bool:
    """Whether a name such as `label_1` says nothing, and is the only one of each scan that has it."""
    is_alone = all(len(scan.rois) == 1 for scan in names.scans_with([name]))
    return is_alone and says_nothing(name)


def _tumour(names: _Names, nameless: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Merge the primary tumour's names, and choose those and whatever stands in for them in other scans."""
    primary = names.mergeable(filter(is_primary, names.all))
    chosen = list(primary)
    covered = names.scans_with(primary)
    for name in names.all:
        own = names.scans_with([name])
        # `GTV_lung` may stand in, but not `GTV-2` if that is elsewhere a lesion beside the primary.
        stands_in = own - covered if is_primary(name) else may_be_tumour(name) and own.isdisjoint(covered)
        if stands_in or name in nameless:
            chosen.append(name)
    merged = _spellings(names, [name for name in chosen if name not in primary])
    if len(primary) > 1:
        is_free = all(name in primary or name.casefold() != _NEW_NAME.casefold() for name in names.all)
        merged = {_NEW_NAME if is_free else primary[0]: primary, **merged}
    return merged, chosen


def _spellings(names: _Names, among: Sequence[str] | None = None) -> dict[str, list[str]]:
    """Merge the names that differ only in spelling, under the commonest."""
    alike = defaultdict(list)
    for name in names.all if among is None else among:
        alike[spelling(name)].append(name)
    groups = map(names.mergeable, alike.values())
    return {group[0]: group for group in groups if len(group) > 1}
