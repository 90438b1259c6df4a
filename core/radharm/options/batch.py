"""How a config names a batch: columns, numbers cut into ranges, and labels merged into groups."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, NotRequired

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, FiniteFloat, Tag, with_config
from typing_extensions import TypedDict

from radharm.options.section import Names, as_list


def _ascending(edges: list[float]) -> list[float]:
    if not edges or any(low >= high for low, high in pairwise(edges)):
        raise ValueError("give one or more edges, in ascending order")
    return edges


def _filled(groups: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    if not all(name.strip() and labels for name, labels in groups.items()):
        raise ValueError("give each group a name and one or more labels")
    return groups


@with_config({"extra": "forbid", "coerce_numbers_to_str": True})
class Bins(TypedDict):
    """A column whose values are merged: numbers into ranges by `edges`, or labels by `groups`.

    Args:
        column: The column's name.
        edges: The values between the ranges, in ascending order. Each range includes its upper edge.
        groups: The labels of each group, by its name. A label in no group stays as it is. The label `''`
            stands for an empty cell, whose row is otherwise refused.

    Example:
        >>> from radharm.toolkit import Bins
        >>> Bins(column="acq_slice_thickness_mm", edges=[1.5, 3])
        {'column': 'acq_slice_thickness_mm', 'edges': [1.5, 3]}
    """

    column: str
    edges: NotRequired[Annotated[list[FiniteFloat], BeforeValidator(as_list), AfterValidator(_ascending)]]
    groups: NotRequired[Annotated[dict[str, Names], Field(min_length=1), AfterValidator(_filled)]]


def _edges_or_groups(bins: Bins) -> Bins:
    if ("edges" in bins) == ("groups" in bins):
        raise ValueError("give either `edges` for numbers or `groups` for labels")
    return bins


def label_column(variable: str | Bins) -> str | None:
    """The column whose labels a batch variable reads. None for ranges, whose column holds numbers."""
    if isinstance(variable, str):
        return variable
    if "groups" in variable:
        return variable["column"]
    return None


def label_columns_of(variables: Sequence[str | Bins | None]) -> set[str]:
    """The columns whose labels these batch variables read."""
    names = [label_column(variable) for variable in variables if variable]
    return {name for name in names if name}


Variable = Annotated[
    Annotated[str, Tag("column")] | Annotated[Bins, AfterValidator(_edges_or_groups), Tag("bins")],
    Discriminator(lambda value: "bins" if isinstance(value, dict) else "column"),
]
Batch = Annotated[Sequence[Variable], BeforeValidator(as_list), Field(min_length=1)]
