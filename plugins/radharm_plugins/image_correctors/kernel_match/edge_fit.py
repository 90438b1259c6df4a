"""Learn from pairs what the linear filter leaves, and keep it only if that helps on held-out slices.

Least squares alone gives too smooth an image where the target cannot be predicted. So a fit may also weigh
the errors in each tile's texture, which are what features see.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
import scipy

from radharm import Scan
from radharm_plugins.image_correctors.kernel_match.edge_filter import EdgeFilter, Scale
from radharm_plugins.image_correctors.kernel_match.filtering import apply_transfer
from radharm_plugins.image_correctors.kernel_match.pair_fit import usable_corners
from radharm_plugins.image_correctors.kernel_match.transfer import Transfer
from radharm_plugins.image_correctors.values import (
    Storage,
    in_hounsfield_units,
    read_slices,
    spread_evenly,
    with_air,
)

_SLICES = 6
_TILES = 1080
_LEAST_TILES = 60
_SIDE = 8
_KNOTS = 6
_HU_KNOTS = (-900.0, -500.0, -100.0, 100.0, 500.0, 1000.0)
#: Slices that lie farther apart than this say too little about each other.
_NEIGHBOUR_MM = 3.1
#: The forms: how many of the guides they follow, and how much texture counts beside the voxels' values.
_GUIDE_COUNTS = (1, 2, 3)
_TEXTURE_WEIGHTS = (2.0, 10.0)
_ROUNDS = 3
_SMOOTHNESS = 1e-3
#: Errors below this many HU do not matter to features.
_NEGLIGIBLE_HU = 0.1
#: Real pairs of linear kernels reached 1.06.
_LEAST_GAIN = 1.1
#: A form replaces a simpler one if it is this much better.
_FURTHER_GAIN = 1.03
_BOTH = (0, 1)


@dataclass(frozen=True)
class _Tiles:
    """Arrays by tile and voxel. The terms and the guides have a third axis."""

    terms: np.ndarray
    guides: np.ndarray
    linear: np.ndarray
    wanted: np.ndarray
    #: Which voxels are so far above the source's floor that clipping cannot pass for a nonlinear kernel.
    clear: np.ndarray

    @cached_property
    def weights(self) -> np.ndarray:
        """Tiles that the linear filter fits badly count less, or the few at bone would decide everything."""
        squares = np.mean((self.wanted - self.linear) ** 2, axis=1)
        return 1 / (squares + np.median(squares) + _NEGLIGIBLE_HU**2)

    @cached_property
    def term_sizes(self) -> np.ndarray:
        """What each term's weighted sum of squares would be if all tiles were like the typical one."""
        squares = np.mean(self.terms**2, axis=1) * self.weights[:, None]
        return np.median(squares, axis=0) * len(squares) + 1e-6

    @cached_property
    def texture(self) -> np.ndarray:
        """The measures of the target's tiles."""
        return _measure(self.wanted)[0]

    def errors(self, result: np.ndarray) -> np.ndarray:
        """The mean absolute error of each measure, in HU."""
        errors = np.abs(_measure(result)[0] - self.texture)
        judged = np.sqrt(self.weights) * self.clear.all(axis=1)
        return np.average(errors, axis=0, weights=judged) + _NEGLIGIBLE_HU


def fit_edges(pairs: Iterable[tuple[Scan, Scan]], count: int, transfer: Transfer) -> EdgeFilter | None:
    """Choose the best form for `count` pairs of CT scans, or give None if a linear filter does as well."""
    scale: Scale | None = None
    sampled: list[tuple[np.ndarray, ...]] = []
    for source, target in pairs:
        if not in_hounsfield_units(source, read_slices(source, source.grid.shape[0] // 2)):
            return None
        scale = scale or _scale_of(source)
        sampled += _sample(source, target, transfer, scale, count)
    if scale is None or sum(clear.all(axis=1).sum() for *_, clear in sampled) < _LEAST_TILES:
        return None
    tiles = _Tiles(*map(np.concatenate, zip(*sampled, strict=True)))
    knots = np.array([_even_knots(tiles.guides[..., 0]), _even_knots(tiles.guides[..., 1]), _HU_KNOTS])
    errors = tiles.errors(tiles.linear)
    if errors.max() < 2 * _NEGLIGIBLE_HU:
        return None
    # A linear filter with the same terms but no offset shows how much is gained without adapting.
    plain = _Problem(tiles, tiles.terms[..., 1:], _SMOOTHNESS * np.diag(tiles.term_sizes[1:]))
    errors = np.minimum(errors, plain.held_out_errors(_TEXTURE_WEIGHTS[0]))
    best, needed = None, _LEAST_GAIN
    for guides in _GUIDE_COUNTS:
        problem = _blended(tiles, knots[:guides])
        for texture_weight in _TEXTURE_WEIGHTS:
            gain = np.exp(np.log(errors / problem.held_out_errors(texture_weight)).mean())
            if gain > needed:
                weights = problem.solve(_BOTH, texture_weight).reshape(guides, _KNOTS, -1)
                best, needed = EdgeFilter(scale, knots[:guides], weights), _FURTHER_GAIN * gain
        del problem
    return best


def _scale_of(scan: Scan) -> Scale:
    slice_mm, row_mm, column_mm = scan.grid.spacing
    has_neighbours = slice_mm <= _NEIGHBOUR_MM and scan.grid.shape[0] >= 6
    return Scale(max(row_mm, column_mm), slice_mm if has_neighbours else 0.0)


def _sample(
    source: Scan, target: Scan, transfer: Transfer, scale: Scale, pairs: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Give the arrays of `_Tiles` for some slices. A tile is two slices deep if neighbours are used."""
    random, spacing = np.random.default_rng(0), source.grid.spacing
    linear = apply_transfer(source, transfer, Storage())
    radius, *margin = scale.margin(spacing)
    depth = 2 if scale.slice_mm else 1
    indices = spread_evenly(source.grid.shape[0] - depth + 1, max(_SLICES // pairs, 2), radius)
    down, across = np.indices((_SIDE, _SIDE)).reshape(2, -1)
    for first in indices:
        layers = range(first, first + depth)
        slabs = [read_slices(source, index, radius) for index in layers]
        goals = [read_slices(target, index)[0] for index in layers]
        size = tuple(2 * side + 1 for side in margin)
        usable = [
            usable_corners(target, slab[radius], goal, size, _SIDE)
            for slab, goal in zip(slabs, goals, strict=True)
        ]
        corners = np.argwhere(np.all(usable, axis=0)[::_SIDE, ::_SIDE]) * _SIDE
        corners = corners[np.sort(random.permutation(len(corners))[: _TILES // (pairs * len(indices))])]
        rows, columns = corners[:, :1] + down, corners[:, 1:] + across
        parts = []
        for index, slab, goal in zip(layers, map(with_air, slabs), goals, strict=True):
            transfer.unclip(slab)
            filtered = with_air(read_slices(linear, index)[0])
            noise = scipy.ndimage.uniform_filter(np.abs(filtered - slab[radius]), _SIDE)
            clear = slab[radius] - 3 * noise > (transfer.floor or -np.inf)
            images = (*scale.describe(slab, filtered, spacing), filtered, goal, clear)
            parts.append([np.moveaxis(image, (-2, -1), (0, 1))[rows, columns] for image in images])
        yield tuple(np.concatenate(layer, axis=1) for layer in zip(*parts, strict=True))


def _even_knots(guide: np.ndarray) -> np.ndarray:
    """Knots that are even in the logarithm."""
    lowest, highest = np.log1p(np.percentile(np.abs(guide), [2, 99.5]))
    return np.expm1(np.linspace(lowest, max(highest, lowest + 1), _KNOTS))


def _blended(tiles: _Tiles, knots: np.ndarray) -> "_Problem":
    """The problem with a weight for each guide, knot and term."""
    hats = [
        np.interp(tiles.guides[..., guide], positions, peak)
        for (guide, positions), peak in product(enumerate(knots), np.eye(_KNOTS))
    ]
    design = np.multiply(np.stack(hats, axis=-1)[..., None], tiles.terms[..., None, :], dtype=np.float32)
    # Neighbouring knots are held together, so that one with few voxels follows the next.
    steps = np.diff(np.eye(_KNOTS), axis=0)
    roughness = np.kron(np.eye(len(knots)), steps.T @ steps + 0.01 * np.eye(_KNOTS))
    penalty = _SMOOTHNESS * np.kron(roughness, np.diag(tiles.term_sizes))
    return _Problem(tiles, design.reshape(*tiles.wanted.shape, -1), penalty)


@cache
def _texture_forms(depth: int) -> np.ndarray:
    """Matrices Q for which x'Qx is a tile's variance, or its mean squared difference of some kind."""
    voxels = np.eye(depth * _SIDE**2).reshape(depth, _SIDE, _SIDE, -1)
    coarse = scipy.ndimage.uniform_filter(voxels, (1, 3, 3, 1))[:, 1:-1, 1:-1]
    kinds = [[voxels - voxels.mean(axis=(0, 1, 2))]]
    for image, order in ((voxels, 1), (voxels, 2), (coarse, 1)):
        kinds.append([np.diff(image, order, axis) for axis in (1, 2)])
    if depth > 1:
        kinds.append([np.diff(voxels, axis=0)])
    operators = [np.vstack([part.reshape(-1, voxels.shape[-1]) for part in kind]) for kind in kinds]
    return np.stack([operator.T @ operator / len(operator) for operator in operators])


def _measure(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's mean and measures of texture, and their derivatives by its voxels."""
    products = (voxels @ _texture_forms(voxels.shape[1] // _SIDE**2)).swapaxes(0, 1)
    sizes = np.sqrt(np.einsum("tkv,tv->tk", products, voxels) + _NEGLIGIBLE_HU**2)
    mean_slope = np.full_like(voxels, 1 / voxels.shape[1])[:, None]
    return np.column_stack([voxels.mean(axis=1), sizes]), np.hstack([mean_slope, products / sizes[..., None]])


class _Problem:
    """Weighted least squares for one form. The tiles, in the order of their slices, form two halves."""

    def __init__(self, tiles: _Tiles, design: np.ndarray, penalty: np.ndarray) -> None:
        self._tiles, self._design, self._penalty = tiles, design, penalty
        count, voxels, size = design.shape
        self._bounds = (0, count // 2, count)
        self._normals, self._rights = np.zeros((2, size, size)), np.zeros((2, size))
        root = np.sqrt(tiles.weights / voxels)[:, None]
        residuals = (tiles.wanted - tiles.linear) * root
        for half in _BOTH:
            for some in np.array_split(np.arange(*self._bounds[half : half + 2]), 16):
                rows = (design[some] * root[some, :, None]).reshape(-1, size)
                self._normals[half] += rows.T @ rows
                self._rights[half] += rows.T @ residuals[some].ravel()

    def solve(self, halves: tuple[int, ...], texture_weight: float) -> np.ndarray:
        """The coefficients for one half of the tiles or both, by Gauss-Newton."""
        normal = self._normals.take(halves, 0).sum(axis=0) + self._penalty
        right = self._rights.take(halves, 0).sum(axis=0)
        values, part = np.linalg.solve(normal, right), self._part(halves)
        root = np.sqrt(texture_weight * self._tiles.weights[part])[:, None]
        for _ in range(_ROUNDS):
            texture, slopes = _measure(self._predict(part, values))
            jacobian = (slopes.astype(np.float32) @ self._design[part]) * root[..., None]
            jacobian = jacobian.reshape(-1, len(values))
            missing = ((self._tiles.texture[part] - texture) * root).ravel() + jacobian @ values
            values = np.linalg.solve(normal + jacobian.T @ jacobian, right + jacobian.T @ missing)
        return values

    def held_out_errors(self, texture_weight: float) -> np.ndarray:
        """The errors when each half of the tiles is corrected by a fit on the other."""
        results = [self._predict(self._part((out,)), self.solve((1 - out,), texture_weight)) for out in _BOTH]
        return self._tiles.errors(np.concatenate(results))

    def _part(self, halves: tuple[int, ...]) -> slice:
        return slice(self._bounds[halves[0]], self._bounds[halves[-1] + 1])

    def _predict(self, part: slice, values: np.ndarray) -> np.ndarray:
        return self._tiles.linear[part] + self._design[part] @ values.astype(np.float32)
