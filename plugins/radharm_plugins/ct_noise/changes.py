"""What to add to a rectangle of a slice to raise or lower its noise."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from radharm import Scan
from radharm_plugins.ct_noise.patches import Patches, synthesise
from radharm_plugins.ct_noise.spectra import coarseness, local_spectra

#: A coefficient counts as noise alone up to this many times the noise's power, since its own power varies.
#: At coarse frequencies, where a faint texture lies, any excess is kept.
_NOISE_UP_TO = 3.6
#: The weight of each neighbouring patch and frequency in a coefficient's power.
_NEIGHBOUR = 0.15
#: This share of the lowest frequencies' power stays in the patches' means or passes for texture.
_OUT_OF_REACH = 0.8
_PHASORS = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)

#: The seeds of one slice's random numbers, and their weight.
Draw = tuple[tuple[int, ...], float]


def less_noise(
    scan: Scan, index: int, rows: slice, columns: slice, usual: np.ndarray, ratio: float
) -> np.ndarray:
    """The change that leaves `ratio` of the noise's power, and keeps what stands out from the noise."""
    patches = Patches.covering(len(usual), rows, columns)
    outer = patches.grown(1, 1, scan.grid.shape[1:])
    local, inner = local_spectra(scan, index, outer, usual), patches.within(outer)
    noise = local.noise_to_remove()
    noise += 1e-6
    excess = _smoothed(np.divide(local.power, noise, out=noise))[inner]
    lowest = np.ix_([-1, 0, 1], [-1, 0, 1])
    kept = float(_OUT_OF_REACH * usual[lowest].sum() / usual.sum())
    ratio = max((ratio - kept) / (1 - kept), ratio / 2)
    limit = _NOISE_UP_TO + (1 - _NOISE_UP_TO) * coarseness(len(usual))
    # The gain is sqrt(1 - (1 - ratio) * limit / max(excess, limit)). It is worked out in place.
    gain = np.maximum(excess, limit)
    np.divide((ratio - 1) * limit, gain, out=gain)
    gain += 1
    np.sqrt(gain, out=gain)
    gain -= 1
    return patches.crop(synthesise(local.coefficients[inner], gain), rows, columns)


def drawn_noise(
    patches: Patches, shape: tuple[int, int], power: np.ndarray, draws: Sequence[Draw]
) -> np.ndarray:
    """Noise with this spectrum in each patch of a slice of this shape. The draws' squared weights sum to 1.

    Only the phases are random, so the noise's power in an ROI depends little on the seeds.
    """
    from radharm_plugins.ct_noise.loops import sum_phasors

    side = patches.side
    counts = (shape[0] // (side // 2) + 2, shape[1] // (side // 2) + 2)
    rows, columns = patches.within(Patches(side, range(counts[0]), range(counts[1])))
    phases = np.stack([_phases(seeds, counts, side)[columns, rows] for seeds, _ in draws])
    coefficients = np.empty((len(patches.rows), len(patches.columns), side, side // 2 + 1), np.complex64)
    phasors = np.stack([weight * _PHASORS for _, weight in draws])
    sum_phasors(phases, phasors, coefficients.reshape(*coefficients.shape[:2], -1))
    # A patch has four times the window's energy, and `irfft2` drops half the power of the outer columns.
    scale = np.full((side, side // 2 + 1), 2, np.float32)
    scale[:, [0, -1]] *= np.sqrt(2)
    amplitudes = np.sqrt(np.broadcast_to(power, coefficients.shape), dtype=np.float32)
    amplitudes *= scale
    return synthesise(coefficients, amplitudes)


@lru_cache(maxsize=20)
def _phases(seeds: tuple[int, ...], counts: tuple[int, int], side: int) -> np.ndarray:
    """A random byte by patch column, patch row and cell. More columns leave the first ones as they are."""
    shape = (counts[1], counts[0], side * (side // 2 + 1))
    words = np.random.PCG64(seeds).random_raw(int(np.prod(shape)) // 4)
    return words.view(np.uint8)[: np.prod(shape)].reshape(shape)


def _smoothed(values: np.ndarray) -> np.ndarray:
    """Average over the neighbouring patches and frequencies."""
    from radharm_plugins.ct_noise.loops import add_neighbours

    result: np.ndarray = add_neighbours(values, _NEIGHBOUR / (1 - 2 * _NEIGHBOUR))
    result *= (1 - 2 * _NEIGHBOUR) ** 4
    return result
