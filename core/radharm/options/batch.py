"""How a config names a batch: columns, and numeric columns cut into ranges."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, FiniteFloat, Tag, with_config
from typing_extensions import TypedDict

from radharm.options.section import as_list


def _ascending(edges: list[float]) -> list[float]:
    if not edges or any(low >= high for low, high in pairwise(edges)):
        raise ValueError("give one or more edges, in ascending order")
    return edges


@with_config({"extra": "forbid"})
class Bins(TypedDict):
    """A numeric column cut into ranges. Each range includes its upper edge.

    Args:
        column: The column's name.
        edges: The values between the ranges, in ascending order.

    Example:
        >>> from radharm.toolkit import Bins
        >>> Bins(column="acq_slice_thickness_mm", edges=[1.5, 3])
        {'column': 'acq_slice_thickness_mm', 'edges': [1.5, 3]}
    """

    column: str
    edges: Annotated[list[FiniteFloat], BeforeValidator(as_list), AfterValidator(_ascending)]


Variable = Annotated[
    Annotated[str, Tag("column")] | Annotated[Bins, Tag("bins")],
    Discriminator(lambda value: "bins" if isinstance(value, dict) else "column"),
]
Batch = Annotated[Sequence[Variable], BeforeValidator(as_list), Field(min_length=1)]
