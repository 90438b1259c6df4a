"""`Batches`, and the labels that batches get from one or several columns."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from typing import Self

import numpy as np
import pandas as pd

from radharm.data.columns import MACHINE_CHANGE
from radharm.data.labels import (
    SEPARATOR,
    cell_in_status,
    label_key,
    label_positions,
    label_text,
    maker,
    quantity_text,
    unify_labels,
)
from radharm.data.parameters import is_quantity
from radharm.data.status import ADOPT_NEEDS, Cause
from radharm.errors import InputError, listed, listed_with_sizes
from radharm.options.batch import Bins, label_column
from radharm.options.section import as_list
from radharm.plugin.fitting.rows import INPUT_STATUS, Rows

_KERNEL = "acq_kernel"
_MANUFACTURER = "acq_manufacturer"

#: For each kernel column, the manufacturers that each kernel name was seen with.
Manufacturers = dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class Batches:
    """The batches that a step knows. Any step can learn them, assign rows to them and extend them.

    Args:
        variables: The columns whose combination is a batch, as in a checked `batch` option.
        sizes: The number of rows of each batch, by label: those of the fit sorted, then the added ones.
        manufacturers: The manufacturers that each kernel name was seen with.
        unused_group_labels: The labels in `groups` that no row of the fit had, which may be misspelled.
        small: The number of subjects of each batch that was set aside for having too few.
        min_size: How many subjects those would have needed.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> from radharm.toolkit import Batches
        >>> batches = Batches.learn(["site"], Rows(pd.DataFrame({"site": ["B", "C", "C"]})))
        >>> rows = Rows(pd.DataFrame({"site": ["A", "c"]}))
        >>> batches.extended(rows).assign(rows)
        >>> rows.batch.tolist()
        [2, 1]
    """

    variables: Sequence[str | Bins]
    sizes: dict[str, int] = field(default_factory=dict)
    manufacturers: Manufacturers = field(default_factory=dict)
    unused_group_labels: list[str] = field(default_factory=list)
    small: dict[str, int] = field(default_factory=dict)
    min_size: int = 1

    @property
    def name(self) -> str:
        """What messages call the columns, such as `site / acq_kernel`."""
        return batch_name(self.variables)

    @property
    def labels(self) -> list[str]:
        """The batches' labels, in the order that `rows.batch` counts."""
        return list(self.sizes)

    @classmethod
    def learn(cls, variables: Sequence[str | Bins], rows: Rows) -> Self:
        """Find the batches of the training rows, and refuse the rows that have none."""
        batches = cls(variables)._with_batches_of(rows)
        unused = _unused_group_labels(rows, variables, batches.manufacturers)
        return replace(batches, unused_group_labels=unused)

    def extended(self, rows: Rows) -> Self:
        """Add the rows' new batches at the end. A row of a known batch keeps its label and position."""
        is_new = label_positions(self.read_for_adoption(rows), self.sizes) < 0
        return self._with_batches_of(rows.where(is_new), by_change=True)

    def without(self, labels: Collection[str]) -> Self:
        """Leave these batches out."""
        return replace(self, sizes={label: size for label, size in self.sizes.items() if label not in labels})

    def read(self, rows: Rows) -> np.ndarray:
        """Give each row's label, known or not, and refuse the rows that have none."""
        labels = combined_labels(rows, self.variables, self.manufacturers)
        refuse_ambiguous_numbers(rows, self.variables, [*self.sizes, *self.small])
        if MACHINE_CHANGE not in rows:
            return labels
        # A row from after a change of its machine stays in its former batch until the change is adopted.
        changed = _after_changes(labels, rows)
        return np.where(label_positions(changed, self.sizes) >= 0, changed, labels)

    def read_for_adoption(self, rows: Rows) -> np.ndarray:
        """Give each row's label as `read` does, but set the rows from after any change of a machine apart."""
        self.read(rows)
        return _after_changes(combined_labels(rows, self.variables, self.manufacturers), rows)

    def assign(self, rows: Rows, hint: str = "") -> None:
        """Set `rows.batch`, and refuse the rows of other batches. `hint` follows the reason."""
        labels = self.read(rows)
        rows.batch = label_positions(labels, self.sizes)
        unknown = rows.batch < 0
        if unknown.any():
            refuse_unknown(rows.where(unknown), self.name, labels[unknown], self.small, self.min_size, hint)

    def position(self, reference: str, keeps_codes: bool = True) -> int:
        """Find the batch that a user names, reading each part of its label as that part's column is read.

        `keeps_codes` is False for a model of radharm 0.1, which learned `5.10` as `5.1` in any column.
        """
        read_label = label_text if keeps_codes else quantity_text
        readers = [quantity_text if is_quantity(name) else read_label for name in columns_of(self.variables)]
        spellings = [read_label(reference)]
        for parts in _ways_to_cut(reference, len(readers)):
            spellings.append(SEPARATOR.join(read(part) for read, part in zip(readers, parts, strict=True)))
        position = int(label_positions(spellings, self.sizes).max())
        if position < 0:
            size = f" with at least {self.min_size} subjects" if self.min_size > 1 else ""
            raise InputError(
                f"The reference {reference!r} is not among the batches of {self.name}{size}: "
                f"{listed(map(repr, self.sizes), 30)}."
            )
        return position

    def findings(self) -> list[str]:
        """Give the lines for a step's summary."""
        lines = [f"batches of {self.name}: {listed_with_sizes(self.sizes, 30)}"]
        if self.unused_group_labels:
            unused = listed(map(repr, self.unused_group_labels), 30)
            lines.append(f"labels in `groups` that no row of the first fit had: {unused}")
        return lines

    def _with_batches_of(self, rows: Rows, by_change: bool = False) -> Self:
        seen = learn_manufacturers(rows, self.variables)
        manufacturers = _with_new_kernels(self.manufacturers, seen, self.sizes)
        labels = combined_labels(rows, self.variables, manufacturers)
        labels = (_after_changes(labels, rows) if by_change else labels)[~rows.refused]
        new = Counter(unify_labels(labels[label_positions(labels, self.sizes) < 0]))
        return replace(self, sizes=self.sizes | dict(sorted(new.items())), manufacturers=manufacturers)


def _after_changes(labels: np.ndarray, rows: Rows) -> np.ndarray:
    """Add to each label the change of its machine that a node has found, as in `SOFT after change-1f3a`."""
    if MACHINE_CHANGE not in rows:
        return labels
    pairs = zip(labels, rows.labels(MACHINE_CHANGE), strict=True)
    return np.array(
        [f"{label} after {change}" if label and change else label for label, change in pairs], object
    )


def column_of(variable: str | Bins) -> str:
    """Name the column that a batch variable reads."""
    if isinstance(variable, str):
        return variable
    return variable["column"]


def columns_of(batch: Sequence[str | Bins] | str | Bins) -> list[str]:
    """Name the columns that a `batch` option reads."""
    return [column_of(variable) for variable in as_list(batch)]


def batch_name(batch: Sequence[str | Bins] | str | Bins) -> str:
    """What messages call the columns of a `batch` option, such as `site / acq_kernel`."""
    return SEPARATOR.join(columns_of(batch))


def batch_labels(table: pd.DataFrame, batch: Sequence[str | Bins] | str | Bins) -> pd.Series:
    """Each row's batch, such as `STANDARD / up to 3`, or None where one of its columns is missing."""
    rows = Rows(table, own_status=INPUT_STATUS not in table)
    variables = as_list(batch)
    labels = unify_labels(combined_labels(rows, variables, learn_manufacturers(rows, variables)))
    return pd.Series([label or None for label in labels], index=table.index, dtype=object)


def learn_manufacturers(rows: Rows, variables: Sequence[str | Bins]) -> Manufacturers:
    """Note the manufacturers of each kernel name, since one name at two manufacturers is two kernels."""
    manufacturers: Manufacturers = {}
    for name in map(label_column, variables):
        if name is None:
            continue
        by_row = _kernel_manufacturers(rows, name)
        if not by_row:
            continue
        manufacturers[name] = {}
        pairs = set(zip(map(label_key, rows.labels(name)), by_row, strict=True))
        for kernel, manufacturer in sorted(pairs):
            if kernel and manufacturer:
                manufacturers[name].setdefault(kernel, []).append(manufacturer)
    return manufacturers


def _with_new_kernels(
    known: Manufacturers, seen: Manufacturers, old_labels: Collection[str]
) -> Manufacturers:
    """Add the manufacturers of the kernels that no old label names, so that old batches keep their labels."""
    old_parts: set[str] = set()
    for label in old_labels:
        old_parts.update(map(label_key, label.split(SEPARATOR)))
    extended = {}
    for column in {**known, **seen}:
        new = {kernel: makers for kernel, makers in seen.get(column, {}).items() if kernel not in old_parts}
        extended[column] = {**new, **known.get(column, {})}
    return extended


def combined_labels(
    rows: Rows, variables: Sequence[str | Bins], manufacturers: Manufacturers | None = None
) -> np.ndarray:
    """Join each row's labels in several columns, and refuse the rows that lack one.

    Args:
        rows: The rows to read.
        variables: Column names or binned columns.
        manufacturers: A `BatchCorrector`'s `manufacturers_`, to tell apart kernels that share a name.

    Returns:
        Each row's label. A row that lacks a column gets the empty string.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> from radharm.toolkit import combined_labels
        >>> rows = Rows(pd.DataFrame({"site": ["A", None], "mm": [2.5, 5]}))
        >>> combined_labels(rows, ["site", {"column": "mm", "edges": [3]}]).tolist()
        ['A / up to 3', '']
    """
    columns = [_variable_labels(rows, variable, manufacturers or {}) for variable in variables]
    labels = [SEPARATOR.join(parts) if all(parts) else "" for parts in zip(*columns, strict=True)]
    return np.array(labels, dtype=object)


def _unused_group_labels(
    rows: Rows, variables: Sequence[str | Bins], manufacturers: Manufacturers
) -> list[str]:
    unused = []
    for variable in variables:
        if isinstance(variable, str) or "groups" not in variable:
            continue
        column = variable["column"]
        present = {*_column_labels(rows, column, manufacturers), *rows.labels(column)}
        present_keys = set(map(label_key, present))
        for labels in variable["groups"].values():
            for label in as_list(labels):
                if _key_in_group(column, label) not in present_keys:
                    unused.append(str(label))
    return unused


def _ways_to_cut(label: str, count: int) -> Iterator[list[str]]:
    """Cut a label into `count` parts at its slashes. A part may hold one, as the kernel I30f/3 does."""
    slash = SEPARATOR.strip()
    pieces = label.split(slash)
    for cuts in combinations(range(1, len(pieces)), count - 1):
        yield [slash.join(pieces[start:stop]) for start, stop in pairwise([0, *cuts, len(pieces)])]


def refuse_unknown(
    rows: Rows, name: str, labels: np.ndarray, rare: Collection[str], min_rows: int, hint: str = ""
) -> None:
    """Refuse rows whose labels have no correction, because they were `rare` in the fit or not in it."""
    was_rare = label_positions(labels, rare) >= 0
    too_few = f"had fewer than {min_rows} {Cause.TOO_FEW}"
    if hint:
        too_few += ADOPT_NEEDS
    causes = np.where(was_rare, too_few, f"{Cause.UNSEEN} in the fit{hint}")
    reasons = []
    for label, cause in zip(labels, causes, strict=True):
        reasons.append(f"{cell_in_status(name, label)} {cause}")
    rows.refuse(np.arange(len(rows)), reasons)


def refuse_ambiguous_numbers(rows: Rows, variables: Sequence[str | Bins], known: Collection[str]) -> None:
    """Refuse rows whose label was read as a number that fits two `known` labels, such as `5.1` and `5.10`."""
    for position, name in enumerate(variables):
        if not isinstance(name, str) or rows.cells(name).dtype.kind not in "fiu":
            continue
        spellings: dict[str, set[str]] = {}
        for label in known:
            parts = label.split(SEPARATOR)
            if len(parts) == len(variables):
                spellings.setdefault(quantity_text(parts[position]), set()).add(parts[position])
        for number, labels in spellings.items():
            if len(labels) > 1:
                reason = (
                    f"{cell_in_status(name, number)} is a number that fits several labels; read it as text"
                )
                rows.refuse(rows.labels(name) == number, reason)


def _variable_labels(rows: Rows, variable: str | Bins, manufacturers: Manufacturers) -> np.ndarray:
    if isinstance(variable, str):
        labels = _column_labels(rows, variable, manufacturers)
    elif "groups" in variable:
        labels = _group_labels(rows, variable["column"], variable["groups"], manufacturers)
    else:
        return _bin_labels(rows.required_numbers(variable["column"]), variable["edges"])
    rows.refuse(labels == "", f"{column_of(variable)} {Cause.MISSING}")
    return labels


def _group_labels(
    rows: Rows, column: str, groups: Mapping[str, Sequence[str]], manufacturers: Manufacturers
) -> np.ndarray:
    """Each row's group, or its own label if no group has it."""
    group_of = _group_of_each_label(column, groups)
    group_names = np.array([label_text(group) for group in group_of.values()], dtype=object)
    labels = _column_labels(rows, column, manufacturers)
    # A group may name a kernel with its manufacturer, as in `STANDARD (GE)`, or without.
    positions = label_positions(labels, group_of)
    positions = np.where(positions >= 0, positions, label_positions(rows.labels(column), group_of))
    return np.where(positions >= 0, group_names[positions], labels)


def _group_of_each_label(column: str, groups: Mapping[str, Sequence[str]]) -> dict[str, str]:
    group_of: dict[str, str] = {}
    for group, labels in groups.items():
        for label in as_list(labels):
            key = _key_in_group(column, label)
            if group_of.setdefault(key, group) != group:
                raise InputError(
                    f"The groups of {column}: {label!r} is in both {group_of[key]!r} and {group!r}."
                )
    return group_of


def _key_in_group(column: str, label: str) -> str:
    return label_key(quantity_text(label) if is_quantity(column) else label)


def _column_labels(rows: Rows, variable: str, manufacturers: Manufacturers) -> np.ndarray:
    labels = rows.labels(variable)
    if manufacturers.get(variable):
        by_row = _kernel_manufacturers(rows, variable) or [""] * len(rows)
        for row, (kernel, manufacturer) in enumerate(zip(labels, by_row, strict=True)):
            known = manufacturers[variable].get(label_key(kernel), [])
            labels[row] = kernel_label(kernel, manufacturer, known)
    return labels


def kernel_label(kernel: str, manufacturer: str, known: Sequence[str]) -> str:
    """A kernel's name, with its manufacturer if the name is `known` from several or from another one."""
    is_new = known and manufacturer and manufacturer not in known
    if len(known) > 1 or is_new:
        return f"{kernel} ({manufacturer or 'no manufacturer'})"
    return kernel


def _kernel_manufacturers(rows: Rows, name: str) -> list[str]:
    """Each row's manufacturer, if `name` is a kernel column and the table has its manufacturer column."""
    column = name.removesuffix(_KERNEL) + _MANUFACTURER
    if not name.endswith(_KERNEL) or column not in rows:
        return []
    texts = rows.labels(column)
    short_names = {text: maker(text) for text in set(texts)}
    return [short_names[text] for text in texts]


def _bin_labels(numbers: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    texts = [label_text(edge) for edge in edges]
    between = [f"over {low} up to {high}" for low, high in pairwise(texts)]
    names = np.array([f"up to {texts[0]}", *between, f"over {texts[-1]}", ""], dtype=object)
    # A thickness of 3.0000001, computed from positions or stored in single precision, is 3.
    tolerant_edges = np.asarray(edges) + 1e-6 * np.abs(edges)
    return names[np.where(np.isnan(numbers), -1, np.searchsorted(tolerant_edges, numbers))]
