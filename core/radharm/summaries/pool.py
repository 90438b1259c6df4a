"""Several hospitals' summaries as one set of sums, and each corrector's view of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np

from radharm.data.columns import SOURCE_TABLE
from radharm.data.labels import SEPARATOR, commonest_spellings, label_key, label_positions
from radharm.errors import InputError, listed
from radharm.options.batch import Bins, label_column
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.fitting.batches import Manufacturers, kernel_label
from radharm.plugin.fitting.design import Term
from radharm.plugin.fitting.sums import DesignSums, LinearMap, Sums
from radharm.summaries.needs import sums_needed
from radharm.summaries.summary import Batch, Summary, Variable, is_summary, load_summary

SummarySource = Summary | str | PathLike[str]
Summaries = SummarySource | Sequence[SummarySource] | Mapping[str, SummarySource]


def summaries_in(inputs: Any) -> list[tuple[str, Summary]]:
    """Open the inputs, each with a name, if they are summaries. Empty if none is."""
    if isinstance(inputs, Mapping):
        sources = list(inputs.items())
    else:
        items = inputs if isinstance(inputs, list | tuple) else [inputs]
        sources = [
            (str(item) if isinstance(item, str | PathLike) else f"input {number}", item)
            for number, item in enumerate(items, 1)
        ]
    others = [name for name, item in sources if not is_summary(item)]
    if len(others) == len(sources):
        return []
    if others:
        raise InputError(f"{others[0]} is no summary, and other inputs are. Run `radharm summarize` on it.")
    return [(name, item if isinstance(item, Summary) else load_summary(item)) for name, item in sources]


@dataclass(frozen=True)
class Pool:
    """The sums of every summary's batches, here called cells, with all their variables as the design."""

    #: Each cell with its summary, and that one's name.
    cells: list[tuple[str, Summary, Batch]]
    features: list[str]
    variables: list[Variable]
    manufacturers: Manufacturers
    sums: Sums

    @classmethod
    def of(
        cls,
        summaries: Sequence[tuple[str, Summary]],
        steps: Sequence[Corrector],
        known: Manufacturers | None = None,
    ) -> Self:
        """Check that the summaries go together and serve the steps. `known` are a model's manufacturers."""
        needed = sums_needed(steps) if steps else summaries[0][1].summed
        fitted = [name for step in steps for name in getattr(step, "features_", ())]
        spellings = {name.casefold(): name for name in [*summaries[0][1].features, *fitted]}
        summaries = [(name, _respelled(summary, spellings)) for name, summary in summaries]
        for name, summary in summaries:
            _require_same(name, summary.summed, "these correctors", needed, "another config")
            _require_alike(name, summary, *summaries[0])
        cells = [(name, summary, batch) for name, summary in summaries for batch in summary.batches]
        _refuse_repeats(cells)
        manufacturers = _all_manufacturers([summary for _, summary in summaries], known or {})
        variables = _all_variables(cells, manufacturers)
        features = summaries[0][1].features
        return cls(
            cells, features, variables, manufacturers, _stacked(cells, features, variables, manufacturers)
        )

    @property
    def first(self) -> Summary:
        """The first summary, for what all have in common."""
        return self.cells[0][1]

    @property
    def rows(self) -> np.ndarray:
        """The number of rows of each cell."""
        return self.sums.design.counts

    @property
    def subjects(self) -> np.ndarray:
        """The number of subjects of each cell."""
        return np.array([batch.subjects for _, _, batch in self.cells])

    def labels(self, batch: Sequence[str | Bins]) -> np.ndarray:
        """Each cell's label in some of the batch columns, in the spelling that most rows have."""
        positions = [self.first.summed["batch"].index(variable) for variable in batch]
        labels = [
            SEPARATOR.join(
                _qualified(cell.labels[position], variable, summary, self.manufacturers)
                for position, variable in zip(positions, batch, strict=True)
            )
            for _, summary, cell in self.cells
        ]
        spellings = list(_distinct_labels(labels, self.rows.tolist()))
        return np.array(spellings, dtype=object)[label_positions(labels, spellings)]

    def columns(self, variable: Any) -> tuple[Variable, np.ndarray]:
        """A variable, and the positions of its design columns."""
        position = [one.column for one in self.variables].index(variable)
        start = sum(one.width for one in self.variables[:position])
        return self.variables[position], start + np.arange(self.variables[position].width)

    def unit_limits(self, features: Sequence[str]) -> np.ndarray:
        """Cells by low and high by features: the limits of their summaries, or NaN."""
        limits = np.zeros((len(self.cells), 2, len(self.features)))
        for own, (_, summary, _) in zip(limits, self.cells, strict=True):
            if summary.unit_limits is not None:
                own[:, self._positions(summary.features)] = summary.unit_limits
        return np.where(limits > 0, limits, np.nan)[..., self._positions(features)]

    def design_of(self, terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and offset that turn the pool's design into the terms' `design_matrix`."""
        identity = np.eye(self.sums.products.shape[1])
        matrices, offsets = [identity[:, :0]], [np.empty(0)]
        for term in terms:
            variable, columns = self.columns(term.variable)
            if term.is_numeric:
                # A spline's curved columns scale with the number, and do not change when it is shifted.
                width, count = term.high - term.low or 1, term.width
                matrices.append(identity[:, columns[:count]] / width)
                offsets.append(np.eye(count)[0] * -(term.low + term.high) / 2 / width)
            else:
                levels = label_positions(variable.labels, term.levels)
                matrices.append(identity[:, columns] @ (levels[:, None] == np.arange(1, len(term.levels))))
                offsets.append(np.zeros(len(term.levels) - 1))
        return np.hstack(matrices), np.concatenate(offsets)

    def seen_by(self, features: Sequence[str], terms: Sequence[Term], batch: np.ndarray) -> Sums:
        """The sums of a corrector's features, design and batches. `batch` has each cell's position."""
        sums = self.sums.with_features(self._positions(features)).pooled(batch)
        return replace(sums.with_design(*self.design_of(terms)), terms=terms)

    def corrected(self, step: Corrector, terms: Sequence[Term], batch: np.ndarray) -> Self:
        """The pool as if a fitted step had corrected its rows. The cells that it does not know are gone."""
        correction, (matrix, offset) = step.linear_map(), self.design_of(terms)
        count, chosen = len(step.features_), ~step.untouched
        positions = self._positions(step.features_)[chosen]

        def by_cell(part: np.ndarray | float, *shape: int) -> np.ndarray:
            part = np.asarray(part)[batch] if np.ndim(part) > len(shape) else np.asarray(part)
            # A correction is NaN for a feature that its batch had no values of.
            return np.broadcast_to(np.nan_to_num(part), (len(batch), *shape))[..., chosen]

        scale, shift = np.ones_like(self.sums.means), np.zeros_like(self.sums.means)
        slopes, own = np.zeros_like(self.sums.products), by_cell(correction.slopes, len(offset), count)
        scale[:, positions] = by_cell(correction.scale, count)
        shift[:, positions] = by_cell(correction.shift, count) + offset @ own
        slopes[..., positions] = matrix @ own
        sums = self.sums.mapped(LinearMap(scale, shift, slopes))
        kept = np.flatnonzero(batch >= 0)
        numbers = np.where(batch >= 0, np.cumsum(batch >= 0) - 1, -1)
        return replace(self, cells=[self.cells[position] for position in kept], sums=sums.pooled(numbers))

    def _positions(self, features: Sequence[str]) -> np.ndarray:
        position = {name: number for number, name in enumerate(self.features)}
        absent = [name for name in features if name not in position]
        if absent:
            raise InputError(f"{self.cells[0][0]} lacks the features {listed(absent, 3)}.")
        return np.array([position[name] for name in features], dtype=int)


def _respelled(summary: Summary, spellings: Mapping[str, str]) -> Summary:
    """Match a summary's features whatever their case, as the columns of tables are."""
    features = [spellings.get(name.casefold(), name) for name in summary.features]
    return (
        summary.model_copy(update={"features": features}) if len(set(features)) == len(features) else summary
    )


def _require_same(
    name: str, own: Mapping[str, Any], other: str, wanted: Mapping[str, Any], cause: str
) -> None:
    for key in {**wanted, **own}:
        if own.get(key) != wanted.get(key):
            raise InputError(
                f"{name} was made with {cause} than {other}: its `{key}` is {own.get(key) or 'not set'}, "
                f"and theirs is {wanted.get(key) or 'not set'}. Make all summaries in the same way."
            )


def _require_alike(name: str, summary: Summary, first_name: str, first: Summary) -> None:
    """Raise `InputError` unless two summaries have the same extraction settings, features and config."""
    others = f"others, such as {first_name}"
    _require_same(name, summary.extraction, others, first.extraction, "other extraction settings")
    if summary.harmonized_by != first.harmonized_by:
        own, theirs = (
            f"is `harmonized_by` {one.harmonized_by}" if one.harmonized_by else "is raw"
            for one in (summary, first)
        )
        raise InputError(
            f"The table of {name} {own}, and that of {first_name} {theirs}. Summarize raw tables at all "
            "sites, or tables of one model. Of a model that was passed on, apply the last at every site."
        )
    different = sorted(set(summary.features) ^ set(first.features))
    if different:
        raise InputError(
            f"{name} has other features than {first_name}: only one of them has {listed(different, 3)}. "
            "Name them alike, or `exclude` them in the config of all sites, and summarize again."
        )
    for step, wanted in zip([*summary.correctors, {}], [*first.correctors, {}], strict=False):
        # An option that only one release of radharm knows is no difference.
        common = {key: wanted.get(key) for key in ("use", *step) if key == "use" or key in wanted}
        _require_same(name, {key: step.get(key) for key in common}, others, common, "another config")
    for variable, wanted_variable in zip(summary.variables, first.variables, strict=True):
        if bool(variable.labels) != bool(wanted_variable.labels):
            raise InputError(
                f"{variable.name} holds labels in only one of {name} and {first_name}, and numbers in the "
                "other. Code it alike everywhere. If it is, name it in `categorical` at all sites."
            )


def _refuse_repeats(cells: Sequence[tuple[str, Summary, Batch]]) -> None:
    """Raise `InputError` if two cells have the same rows, in any order, or are named after like files."""
    seen: dict[object, str] = {}
    file_names: dict[str, tuple[str, Summary]] = {}
    for name, summary, cell in cells:
        sums = np.concatenate([np.r_[block.means, block.squares] for block in cell.blocks] or [[]])
        with np.errstate(over="ignore"):
            key = (cell.design.rows, np.sort(sums[np.abs(sums) > 1e-9]).astype("f4").tobytes())
        if key in seen:
            raise InputError(f"{name} holds the same rows as {seen[key]}. Give each summary once.")
        seen[key] = name
        if SOURCE_TABLE in summary.summed["batch"]:
            label = cell.labels[summary.summed["batch"].index(SOURCE_TABLE)]
            other, owner = file_names.setdefault(label_key(label), (name, summary))
            if owner is not summary:
                raise InputError(
                    f"{name} and {other} are both of a table named {label!r}, so they would be one batch. "
                    "Give each hospital's table another name."
                )


def _all_manufacturers(summaries: Sequence[Summary], known: Manufacturers) -> Manufacturers:
    """Each kernel's manufacturers. Those of a kernel that a model knows stay, as its labels do."""
    merged: Manufacturers = {}
    for summary in summaries:
        for column, kernels in summary.manufacturers.items():
            for kernel, makers in kernels.items():
                so_far = merged.setdefault(column, {}).get(kernel, [])
                merged[column][kernel] = sorted({*so_far, *makers})
    return {column: {**merged.get(column, {}), **known.get(column, {})} for column in {**merged, **known}}


def _qualified(label: str, variable: Any, summary: Summary, manufacturers: Manufacturers) -> str:
    """A label as the pooled rows would have it: a kernel name of several manufacturers names its own."""
    column = label_column(variable) or ""
    own = summary.manufacturers.get(column, {}).get(label_key(label), [])
    everyone = manufacturers.get(column, {}).get(label_key(label), [])
    return kernel_label(label, own[0] if own else "", everyone)


def _distinct_labels(labels: Sequence[str], weights: Sequence[float]) -> list[str]:
    """Each label once, in the spelling with the most weight, sorted."""
    totals: Counter[str] = Counter()
    for label, weight in zip(labels, weights, strict=True):
        totals[label] += round(weight)
    return sorted(commonest_spellings(totals).values())


def _all_variables(
    cells: Sequence[tuple[str, Summary, Batch]], manufacturers: Manufacturers
) -> list[Variable]:
    """The summaries' variables, each with the labels that any of them has."""
    variables = []
    for position, variable in enumerate(cells[0][1].variables):
        labels, weights = [], []
        for _, summary, cell in cells:
            start = sum(one.width for one in summary.variables[:position])
            for column, label in enumerate(summary.variables[position].labels, start):
                labels.append(_qualified(label, variable.column, summary, manufacturers))
                weights.append(cell.design.means[column] * cell.design.rows)
        variables.append(variable.model_copy(update={"labels": _distinct_labels(labels, weights)}))
    return variables


def _placement(summary: Summary, variables: Sequence[Variable], manufacturers: Manufacturers) -> np.ndarray:
    """The matrix that turns a summary's design columns into the pool's."""
    positions: list[int] = []
    start = 0
    for own, common in zip(summary.variables, variables, strict=True):
        labels = [_qualified(label, own.column, summary, manufacturers) for label in own.labels]
        positions += (
            start + (label_positions(labels, common.labels) if labels else np.arange(own.width))
        ).tolist()
        start += common.width
    return np.eye(start)[positions]


def _stacked(
    cells: Sequence[tuple[str, Summary, Batch]],
    features: Sequence[str],
    variables: Sequence[Variable],
    manufacturers: Manufacturers,
) -> Sums:
    """The cells' sums as the batches of one `Sums`."""
    position_of = {name: position for position, name in enumerate(features)}
    width, shape = sum(variable.width for variable in variables), (len(cells), len(features))
    means, squares, products = np.zeros(shape), np.zeros(shape), np.zeros((shape[0], width, shape[1]))
    # Every design, after an empty one, and which of them belongs to each cell's features and to its rows.
    designs = [(0, np.zeros(width), np.zeros((width, width)))]
    design_of, ranges = np.zeros((shape[0], shape[1] + 1), dtype=int), np.zeros((shape[0], width, 2))
    starts = np.cumsum([0, *(variable.width for variable in variables)])
    for number, (_, summary, cell) in enumerate(cells):
        placement = _placement(summary, variables, manufacturers)
        order, own = np.array([position_of[name] for name in summary.features]), len(placement)
        parts = [(block.design, order[block.features]) for block in cell.blocks]
        for design, chosen in [*parts, (cell.design, np.array([-1]))]:
            design_of[number, chosen] = len(designs)
            square = np.reshape(design.products, (own, own))
            designs.append((design.rows, design.means @ placement, placement.T @ square @ placement))
        for block, (_, chosen) in zip(cell.blocks, parts, strict=True):
            means[number, chosen], squares[number, chosen] = block.means, block.squares
            products[number][:, chosen] = placement.T @ np.reshape(block.products, (own, len(chosen)))
        ranges[number] = np.c_[designs[-1][1] == 1, designs[-1][1] > 0]
        for variable, start in zip(variables, starts, strict=False):
            if variable.name in cell.ranges and not variable.labels:
                ranges[number, start] = cell.ranges[variable.name]

    counts, design_means, design_products = map(np.array, zip(*designs, strict=True))
    alike: dict[bytes, list[int]] = {}
    for feature in range(shape[1]):
        alike.setdefault(design_of[:, feature].tobytes(), []).append(feature)

    def pattern(chosen: list[int], column: int) -> DesignSums:
        own = design_of[:, column]
        return DesignSums(np.array(chosen, dtype=int), counts[own], design_means[own], design_products[own])

    patterns = [pattern(chosen, chosen[0]) for chosen in alike.values()]
    sizes = counts[design_of[:, :-1]].astype(float)
    return Sums(sizes, means, squares, products, patterns, pattern([], -1), ranges=ranges)
