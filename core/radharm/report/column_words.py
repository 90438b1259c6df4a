"""What a methods text calls a table's columns."""

from collections.abc import Iterable

from radharm.data.parameters import PARAMETERS, without_sequence
from radharm.errors import listed


def in_words(columns: Iterable[str]) -> str:
    """List columns as a sentence would: `CT_acq_model` and `acq_kvp` are `scanner model and tube voltage`."""
    names = [without_sequence(column).removeprefix("acq_") for column in columns]
    labels = {column.removeprefix("acq_"): parameter.label for column, parameter in PARAMETERS.items()}
    return joined(dict.fromkeys(labels.get(name, name.replace("_", " ")) for name in names))


def joined(phrases: Iterable[str], limit: int = 6) -> str:
    """Join phrases as `a, b and c`. Those beyond the limit are counted."""
    texts = list(phrases)
    if not 1 < len(texts) <= limit:
        return listed(texts, limit)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"
