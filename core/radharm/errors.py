"""The errors that radharm shows to users as messages rather than tracebacks, and phrases for messages."""

import importlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from types import ModuleType

_MOST_CHOICES = 20


class RadharmError(Exception):
    """The base of radharm's errors. A command shows the message without a traceback.

    Args:
        message: What went wrong, in words that a user can act on.

    Example:
        >>> import radharm
        >>> try:
        ...     radharm.read_table("absent.csv")
        ... except radharm.RadharmError as error:
        ...     print(error)
        absent.csv: ...
    """


class InputError(RadharmError, ValueError):
    """Input or a config cannot be used. A command stops with exit status 2.

    Args:
        message: The file or option, and what is wrong with it.

    Example:
        >>> import radharm
        >>> radharm.load_config({"roi": "GTV"})
        Traceback (most recent call last):
        radharm.errors.InputError: config: roi: unknown key. The nearest is 'rois'.
    """


class CaseError(RadharmError):
    """One series or ROI cannot be handled. Raise it in a plugin, and the other cases go on.

    Args:
        message: The reason, which is reported with the series and the ROI. It must not name a patient.

    Example:
        >>> import radharm
        >>> raise radharm.CaseError("the ROI has fewer than 8 voxels")
        Traceback (most recent call last):
        radharm.errors.CaseError: the ROI has fewer than 8 voxels
    """


class NothingToAdoptError(InputError):
    """The input of `adopt` has no new batch, or none with enough rows."""


class PluginError(RadharmError):
    """A plugin is missing or broke its contract."""


@dataclass(frozen=True)
class Problem:
    """Why a file, series or ROI gave no row.

    `failed` is false for what is passed over by design (a dose grid, a localizer, a POINT ROI);
    only failures set the exit status. No field holds a patient's name.
    """

    source: str
    reason: str
    patient_id: str = ""
    series_uid: str = ""
    roi_name: str = ""
    failed: bool = True

    def __str__(self) -> str:
        roi = f", ROI {self.roi_name!r}" if self.roi_name else ""
        return f"{self.source}{roi}: {self.reason}"


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the valid choice closest to a wrong name, or lists some if none is close."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    if not by_folded:
        return "There is none to choose from."
    close = get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    if close:
        return f"The nearest is {by_folded[close[0]]!r}."
    return f"Choose from {listed(map(repr, by_folded.values()), _MOST_CHOICES)}."


def listed(names: Iterable[object], limit: int = 6) -> str:
    """Join the first `limit` names with commas for a message, and count the rest."""
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:limit])
    if len(texts) > limit:
        return f"{shown} and {len(texts) - limit} more"
    return shown


def listed_with_sizes(sizes: Mapping[str, int], limit: int) -> str:
    """List the first `limit` names with their sizes, such as `SHARP (40), SOFT (40)`."""
    return listed([f"{name} ({size})" for name, size in sizes.items()], limit)


def joined(phrases: Iterable[str], limit: int = 6, conjunction: str = "and") -> str:
    """Join phrases as `a, b and c`. Those beyond the limit are counted."""
    texts = list(phrases)
    if not 1 < len(texts) <= limit:
        return listed(texts, limit)
    return f"{', '.join(texts[:-1])} {conjunction} {texts[-1]}"


def counted(amount: int, noun: str, plural: str = "") -> str:
    """Format an amount with its noun, such as `1 row` or `1,200 rows`."""
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def from_to(numbers: Collection[float], form: str = ".4g") -> str:
    """Format the range of some numbers as `2 to 5`, or as `2` if both ends read the same."""
    ends = (min(numbers), max(numbers)) if len(numbers) else ()
    return " to ".join(dict.fromkeys(format(end, form) for end in ends))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module of one of radharm's extras, or raise an `InputError` that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs radharm's {extra!r} extra ({error}). "
            f"In radharm's source folder, run: pip install '.[{extra}]'"
        ) from error
