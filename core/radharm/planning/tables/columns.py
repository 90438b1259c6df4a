"""What a table's columns are likely to be, by their names and cells."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from radharm.data.columns import (
    BOOKKEEPING,
    MATCHED_SCALE,
    SITE_WORDS,
    is_acquisition,
    is_identifier,
    matching,
)
from radharm.data.feature_names import is_feature_name, is_size
from radharm.data.parameters import may_describe_scan

# Each of these is matched against whole words of a name.
SITE = (
    f"{SITE_WORDS}|clinic|cohort|dataset|scanner|batch|setting|protocol"
    "|centro|[cz]entrum|institut|klinik(um)?|standort|ospedale"
)
SURVIVAL_TIME = "days|months|years|time|survival|os|pfs|dfs|rfs|followup"
EVENT = "event|dead|death|died|deceased|deadstatus|status"
OUTCOME = (
    f"{SURVIVAL_TIME}|{EVENT}|surv\\w*|outcome|target|label|class|dx|diagnosis|group|response|responder|pcr"
    "|recurrence|relapse|progression|metastasis|malignan(t|cy)|grade|mut|mutation|censor(ed)?|y"
    "|diagnos(e|i|tic|tico)|rezidiv|recidiva?|respuesta|ansprechen"
)
COVARIATE = (
    "age(at.+)?|sex|gender|weight|height|bmi|smoking|smoker|ethnicity|race|stage|staging|histology|education"
    "|alter|edad|geschlecht|sex[eo]|sesso|stad(ium|e|io)|estadio|histologi[ae]"
)
#: This is matched against a whole name, without its punctuation.
STRUCTURE = "(roi|voi|structure|organ|region|segment|mask|label|contour)(name|label|type)?"

# So many columns whose names start or end alike are measures of one tool.
_FAMILY = 8
_FEWEST_MEASURES = 3
_MOST_CODES = 10
_ADDED_BY_TOOLS = ("diagnostics_*", "general_info_*", "column_1", "Unnamed: 0", "index", MATCHED_SCALE)


def named_like(words: str, names: Iterable[str]) -> list[str]:
    """Keep the names that have one of the words, as `AgeAtScan` has `age`."""
    found = []
    for name in names:
        parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
        if any(re.fullmatch(words, part.lower()) for part in parts):
            found.append(name)
    return found


def describing_columns(table: pd.DataFrame, features: Iterable[str] = ()) -> list[str]:
    """List the columns that are neither features nor IDs, nor what a tool records, such as `acq_*`."""
    taken = {*features, *BOOKKEEPING, *matching(table.columns, _ADDED_BY_TOOLS)}
    return [
        name for name in table.columns if not (name in taken or is_identifier(name) or is_acquisition(name))
    ]


def site_columns(table: pd.DataFrame, features: Iterable[str]) -> list[str]:
    """List the columns that name two or more sites or scanners. A tumour's site is none."""
    anatomy = "tumou?r|primary|lesion|disease|anatomic(al)?|biopsy|body|metastasis|of|mass|[xyz]"
    names = named_like(SITE, table.columns.difference(list(features), sort=False))
    names = [name for name in names if not named_like(anatomy, [name])]
    return [name for name in names if 1 < table[name].nunique() <= len(table) / 2]


def find_features(table: pd.DataFrame) -> list[str]:
    """List the features: those that are named like one, and other tools' measures, such as embeddings."""
    free = describing_columns(table)
    named = set(filter(is_feature_name, free))
    numeric = [name for name in free if name not in named and holds_numbers(table[name])]
    numeric = [name for name in numeric if not may_describe_scan(name)]
    varied = {name for name in numeric if table[name].nunique() > min(_MOST_CODES, len(table) / 2)}
    sizes = Counter(pattern for name in varied for pattern in _patterns(name))
    in_families = {name for name in numeric if any(sizes[one] >= _FAMILY for one in _patterns(name))}
    # Clinical columns may share a word too, as in `os_months`, but a tool's family is not made of them.
    clinical = set(named_like(f"{OUTCOME}|{COVARIATE}|{SITE}", numeric))
    sizes = Counter(pattern for name in varied - clinical for pattern in _patterns(name))
    in_families -= {name for name in clinical if all(sizes[one] < _FAMILY for one in _patterns(name))}
    others = {name for name in varied - in_families - clinical if not is_size(name)}
    chosen = named | in_families
    if not named and len(others) >= max(_FEWEST_MEASURES, len(in_families) / 4):
        chosen |= others
    return [name for name in free if name in chosen]


def patterns_for(features: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Give few patterns and names that choose these features, and no other of the columns."""
    others, left, chosen = sorted(set(columns) - set(features)), list(features), []
    for pattern, count in Counter(one for name in features for one in _patterns(name)).most_common():
        if count > 1 and not matching(others, [pattern]) and (taken := set(matching(left, [pattern]))):
            chosen.append(pattern)
            left = [name for name in left if name not in taken]
    return [*chosen, *map(glob.escape, left)]


def _patterns(name: str) -> list[str]:
    """A name's families: `f[0-9]*` for `f12`, and `lh_*` and `*_area` for `lh_cuneus_area`."""
    patterns = []
    if numbered := re.fullmatch(r"(\D*)\d+", name):
        patterns.append(f"{glob.escape(numbered[1])}[0-9]*")
    if first := re.match(r"[^\W_]+[\W_]", name):
        patterns.append(f"{glob.escape(first[0])}*")
    if last := re.search(r"[\W_][^\W\d_]+$", name):
        patterns.append(f"*{glob.escape(last[0])}")
    return patterns


def holds_numbers(cells: pd.Series) -> bool:
    """Whether most cells are numbers. A stray word must raise an error later, and not hide a feature."""
    if cells.dtype.kind in "fiubM":
        return cells.dtype.kind in "fiu"
    return bool(pd.to_numeric(cells, errors="coerce").count() > cells.count() / 2)
