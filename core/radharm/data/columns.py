"""The columns of a feature table, and how features are told from the rest."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, Self

from radharm.data.feature_names import is_feature_name
from radharm.errors import InputError

# These help a reader to tell a patient's scans apart, but they may also identify the patient.
DESCRIPTIVE = ("study_date", "series_description")
IDENTITY = ("patient_id", "study_uid", "series_uid", "modality", "roi_name", "roi_voxels", *DESCRIPTIVE)
EXTRACTION = "extraction_settings"
HARMONIZED_BY = "harmonized_by"
#: In a manifest from `radharm match`, the width of the common intensity scale that an image is on.
MATCHED_SCALE = "matched_intensity_scale"
LEFT_RAW = "left_raw"
AUGMENTATION = "augmentation"
SOURCE_ROW = "source_row"
SOURCE_TABLE = "source_table"
SEQUENCE = "sequence"
NOTES = "notes"
STATUS = "status"
#: With segmenters, the column that names the one that made each ROI, or says DRAWN.
ROI_ORIGIN = "roi_origin"
DRAWN = "drawn"

#: The words in the name of a column of hospitals, as a regular expression.
SITE_WORDS = "site|cent(er|re)|hospital|institut(e|ion)"

#: The scan parameters that are measured in the image.
NOISE_HU, NOISE_FREQUENCY = "acq_noise_hu", "acq_noise_frequency"
BODY_DIAMETER = "acq_body_diameter_mm"
#: In a node's export, the label of the change of its machine that a scan came after.
MACHINE_CHANGE = "machine_change"
# Two of the rules that `acq_exposure_source` names.
EXPOSURE_PER_TIME = "mA x time"
EXPOSURE_PER_REVOLUTION = "mA x revolution time / pitch"


# Every column that radharm itself writes, but for the scan parameters and the features.
BOOKKEEPING = frozenset(
    {*IDENTITY, EXTRACTION, HARMONIZED_BY, LEFT_RAW, AUGMENTATION, SOURCE_ROW, SOURCE_TABLE, NOTES, STATUS}
)
BOOKKEEPING |= {ROI_ORIGIN}
# What a node's export adds.
BOOKKEEPING |= {"route", "result_id", "config_id", "ended", "why_ended", MACHINE_CHANGE}

_ACQUISITION_NAME = re.compile(r"(^|_)acq_")
_PERSON = "patient|patienten|pat|pt|subject|subj|sub|participant|person|individual|animal|mouse"
_NUMBER = "id|uid|identifier|no|nr|num|number|code|key"
# The names of a patient's ID, in lower case and without punctuation. The most reliable come first.
_NAMES_OF_A_PATIENT = [
    re.compile(pattern)
    for pattern in (
        "patientid",
        f"(info|anon|anonymi[sz]ed|pseudo|tcia|u)?({_PERSON})({_NUMBER})|({_NUMBER})(of)?({_PERSON})",
        "patient|pat|subject|subj|participant|pid|mrn|medicalrecordnumber|pseudonym|(anon|pseudo)id",
        f"({_PERSON})name",
        f"(case|record)({_NUMBER})|casename",
        "id",
        "case",
    )
]
_ENDS_IN_ID = re.compile(r"(?i:(^|[^a-z])(u?id|mrn)$)|[a-z]U?I[Dd]$")
# pyradiomics' diagnostics, and a first column without a name, as radharm and as pandas read it.
_NO_FEATURE = re.compile(r"diagnostics_.*|column_1|Unnamed: 0")


class ColumnRole(IntEnum):
    """What a column holds. The members are in the order in which a table has them."""

    IDENTITY = 1  # Which patient, series and ROI the row is of.
    LABEL = 2  # Anything else that describes the row, such as its sequence or a manifest's `site`.
    ACQUISITION = 3  # A scan parameter.
    BOOKKEEPING = 4  # How the row was made, and whether that worked.
    FEATURE = 5  # A number that the extractor measured.


@dataclass(frozen=True)
class ColumnRoles:
    """Says which columns of a table are identity, labels, acquisition, bookkeeping and features.

    An extractor may give its features any names, so they are listed. The other roles follow from
    the names that radharm gives to its columns. `dataclasses.asdict` gives a form that JSON can hold.

    Args:
        features: The names of the feature columns.
        per_sequence: In a wide table, all columns that belong to one sequence, in the table's order.

    Example:
        >>> roles = ColumnRoles(features=["volume"])
        >>> roles.select(["patient_id", "volume", "age", "acq_kvp"], ColumnRole.ACQUISITION)
        ['acq_kvp']
    """

    features: Sequence[str] = ()
    per_sequence: Sequence[str] = ()

    @classmethod
    def combined(cls, parts: Iterable["ColumnRoles"]) -> Self:
        """Give the roles of a table that is made of several parts' rows."""
        features: dict[str, None] = {}
        per_sequence: dict[str, None] = {}
        for part in parts:
            features.update(dict.fromkeys(part.features))
            per_sequence.update(dict.fromkeys(part.per_sequence))
        return cls(list(features), list(per_sequence))

    @cached_property
    def _feature_set(self) -> frozenset[str]:
        return frozenset(self.features)

    def role(self, name: str) -> ColumnRole:
        """Give the role of one column. A wide table's `T2_series_uid` counts as a label."""
        if name in self._feature_set:
            return ColumnRole.FEATURE
        if name in IDENTITY:
            return ColumnRole.IDENTITY
        if name in BOOKKEEPING:
            return ColumnRole.BOOKKEEPING
        if is_acquisition(name):
            return ColumnRole.ACQUISITION
        return ColumnRole.LABEL

    def select(self, names: Iterable[str], *roles: ColumnRole) -> list[str]:
        """Keep the names that have one of these roles."""
        return [name for name in names if self.role(name) in roles]

    def in_table_order(self, names: Iterable[str]) -> list[str]:
        """Sort names by their role. In a wide table, each sequence's columns stay together at the end."""
        last = {*self.features, *self.per_sequence}
        names = list(names)
        first = sorted([name for name in names if name not in last], key=self.role)
        return first + [name for name in names if name in last]


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that equal or fit a shell pattern, in their own order. Case does not count."""
    if not patterns:
        return []
    literal = set(map(_folded, patterns))
    wildcards = [fnmatch.translate(pattern) for pattern in literal if re.search(r"[*?\[]", pattern)]
    wildcard = re.compile("|".join(wildcards) or "(?!)")
    return [name for name in names if (folded := _folded(name)) in literal or wildcard.match(folded)]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def is_acquisition(name: str) -> bool:
    """Whether a column holds a scan parameter: `acq_te_ms`, or `T2_acq_te_ms` in a wide table."""
    return bool(_ACQUISITION_NAME.search(name))


def is_descriptive(name: str) -> bool:
    """Whether a column is `study_date` or `series_description`, or a wide table's `T2_series_description`."""
    return name in DESCRIPTIVE or name.endswith(tuple(f"_{column}" for column in DESCRIPTIVE))


def squeezed_name(column: object) -> str:
    """A column's name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(column).casefold())


def patient_columns(names: Iterable[Any]) -> list[str]:
    """The columns whose names say that they identify a patient, the most reliable first."""
    ranks = {}
    for name in names:
        letters = squeezed_name(name)
        for rank, pattern in enumerate(_NAMES_OF_A_PATIENT):
            if pattern.fullmatch(letters):
                ranks[name] = (rank, name != "patient_id")
                break
    return sorted(ranks, key=ranks.__getitem__)


def is_identifier(name: str) -> bool:
    """Whether a column holds any ID. The texture feature "inverse difference", `glcm_Id`, is none."""
    if "glcm" in name.casefold():
        return False
    return bool(_ENDS_IN_ID.search(name) or patient_columns([name]))


def features_if_any(
    columns: Iterable[str], features: Sequence[str] | None = None, exclude: Sequence[str] = ()
) -> list[str]:
    """Choose a table's features by patterns, or else by the names that radiomics tools give.

    Identity, acquisition and bookkeeping columns are never features. A pattern that starts with `*` does not
    take patient IDs, a row index or pyradiomics' diagnostics.
    """
    names = [name for name in columns if isinstance(name, str)]
    of_sequences = bookkeeping_of_sequences(names)
    candidates = [name for name in names if _may_be_feature(name) and name not in of_sequences]
    if features is None:
        chosen = list(filter(is_feature_name, candidates))
    else:
        chosen = _matching_features(candidates, features)
    excluded = set(matching(chosen, exclude))
    return [name for name in chosen if name not in excluded]


def feature_columns(
    columns: Iterable[str], features: Sequence[str] | None = None, exclude: Sequence[str] = ()
) -> list[str]:
    """Choose features as `features_if_any` does, and raise InputError if there are none."""
    names = [name for name in columns if isinstance(name, str)]
    if chosen := features_if_any(names, features, exclude):
        return chosen
    wanted = "is named as pyradiomics, IBSI, LIFEx or CaPTk name features"
    if features is not None:
        wanted = f"fits {list(features)}"
    if features_if_any(names, features):
        wanted += " and is not excluded"
    raise InputError(
        f"No column {wanted}. Name the feature columns with `features:` in the config. "
        f"The table's columns start with {names[:8]}."
    )


def bookkeeping_of_sequences(names: Sequence[str]) -> set[str]:
    """Name a wide table's columns such as `T2_series_uid`, which the pattern `T2_*` must not take."""
    found = set()
    for name in names:
        if name.endswith(f"_{EXTRACTION}"):
            prefix = name.removesuffix(EXTRACTION)
            found.update([prefix + column for column in (*BOOKKEEPING, "stack")])
    return found


@lru_cache(maxsize=2**15)  # `compare` asks for each column of the table in each of its fits.
def _may_be_feature(name: str) -> bool:
    return not (name in BOOKKEEPING or is_acquisition(name) or is_descriptive(name))


def _matching_features(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Match patterns, but take an ID or the like only if a pattern without a leading `*` asks for it."""
    chosen = matching(names, patterns)
    unlikely = {*patient_columns(chosen), *filter(_NO_FEATURE.fullmatch, chosen)}
    specific_patterns = [pattern for pattern in patterns if not pattern.startswith("*")]
    unlikely -= set(matching(unlikely, specific_patterns))
    return [name for name in chosen if name not in unlikely]
