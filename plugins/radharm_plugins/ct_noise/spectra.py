"""The noise spectrum at each place of a slice, from the patches around it that look like noise alone."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from radharm import Scan
from radharm_plugins.ct_noise.patches import Patches, analyse

#: Air is often clipped, and bone has a fine texture.
_TISSUE_HU = (-900, 400)
#: Spectra are kept for blocks of 2 x 2 patches, and averaged over the blocks around with these weights.
_BLOCK = 2
_NEIGHBOURS = np.array([0.14, 0.41, 0.8, 1, 0.8, 0.41, 0.14]) / 3.7
#: The weight of the usual spectrum, which takes over where no patch nearby is flat.
_USUAL_WEIGHT = 0.005
#: A patch holds anatomy if, against the usual spectrum, its coarse power is this many times its fine power.
_MOST_COARSE = 2.5
#: A patch with more than this many times the usual power counts less, so that quieter neighbours prevail.
_LOUD = 2.0
#: A place has at most this many times the fine power that is seen there as noise.
_HEADROOM = 1.3
_FAINT_SHARE = 0.05
#: Where no patch is flat, this share of the coarsest power is taken for anatomy.
_COARSE_DOUBT = 0.9
#: Of patches of noise alone, this share passes as flat.
_ALL_FLAT = 0.75
#: Up to this frequency, noise that is removed has at most `_COARSER` times its usual share of the power.
_TEXTURE_CYCLES = 3.5
_COARSER = 1.2
_LOST_BESIDE_MEAN = 2 / 7


@dataclass(frozen=True, eq=False)
class LocalSpectra:
    """What was measured in some patches.

    Attributes:
        coefficients: Their Fourier coefficients.
        power: Their periodograms.
        noise: The part of that power which noise is expected to have.
        flat_share: The share of the patches around each that hold noise alone.
        level: The noise's fine power, as a multiple of the usual one.
        usual: The usual spectrum.
    """

    coefficients: np.ndarray
    power: np.ndarray
    noise: np.ndarray
    flat_share: np.ndarray
    level: np.ndarray
    usual: np.ndarray

    def noise_to_remove(self) -> np.ndarray:
        """The noise, hardly coarser than the usual one, so that a faint texture is not removed with it."""
        most = np.where(_cycles(len(self.usual)) < _TEXTURE_CYCLES, _COARSER * self.usual, np.float32(1e20))
        limit = self.level[..., None, None] * most
        return np.asarray(np.minimum(self.noise, limit, out=limit))

    def noise_to_draw(self) -> np.ndarray:
        """The noise, made finer near anatomy, since some of that passes for coarse noise."""
        trust = np.minimum(self.flat_share / _ALL_FLAT, 1)
        whole = self.noise.copy()
        # Taking off a patch's mean took all the power at zero frequency, and some of that beside it.
        beside = whole[..., [1, -1, 0], [0, 0, 1]] * (1 + _LOST_BESIDE_MEAN * trust[..., None])
        whole[..., [1, -1, 0], [0, 0, 1]] = beside
        whole[..., 0, 0] = trust * (beside[..., 0] + beside[..., 2]) / 2
        doubt, coarse, total = _COARSE_DOUBT * (1 - trust), coarseness(whole.shape[2]), variances(whole)
        shaped = -doubt[..., None, None] * coarse
        shaped += 1
        shaped *= whole
        shaped *= (total / (variances(shaped) + 1e-9))[..., None, None]
        return np.asarray(shaped)


def local_spectra(scan: Scan, index: int, patches: Patches, usual: np.ndarray) -> LocalSpectra:
    """Measure some patches of a slice. `usual` is the `spectrum` that `measure_noise` gave."""
    outer = surroundings(patches, scan)
    coefficients, power, means, share = analyse(outer.read(scan, index), patches.side)
    usual = half_spectrum(usual)
    bands = _bands(usual)
    coarse, fine = (np.einsum("abij,ij->ab", power, band) for band in bands)

    is_flat = (_TISSUE_HU[0] < means) & (means < _TISSUE_HU[1]) & (share > 0.999)
    is_flat &= coarse < _MOST_COARSE * fine
    weights = is_flat * (_LOUD / np.maximum(fine, _LOUD)) ** 3
    inner = patches.within(outer)
    rows, columns = (np.arange(part.start, part.stop) // _BLOCK for part in inner)
    around, of_patches = partial(_sums_around, rows, columns), np.ix_(rows - rows[0], columns - columns[0])
    spectra = around(weights, power) + _USUAL_WEIGHT * usual
    spectra /= (around(weights) + _USUAL_WEIGHT)[..., None, None]

    seen = _mean_of_nine(fine) / np.maximum(_mean_of_nine(share), 1e-6)
    expected = np.einsum("abij,ij->ab", spectra, bands[1])[of_patches]
    level, noise = np.minimum(_HEADROOM * seen[inner], expected), spectra[of_patches]
    noise *= (level / expected)[..., None, None]
    flat_share = (around(is_flat) / (around(share) + 1e-6))[of_patches]
    return LocalSpectra(coefficients[inner], power[inner], noise, flat_share, level, usual)


def surroundings(patches: Patches, scan: Scan) -> Patches:
    """The patches that `local_spectra` reads."""
    return patches.grown(_BLOCK * (len(_NEIGHBOURS) // 2), _BLOCK, scan.grid.shape[1:])


def half_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """The cells of a spectrum that `rfft2` keeps."""
    return spectrum[:, : len(spectrum) // 2 + 1].astype(np.float32)


def variances(power: np.ndarray) -> np.ndarray:
    """Each patch's variance. `rfft2` leaves out the mirror images of all but the outer columns."""
    side = power.shape[2]
    shares = np.full((side, side // 2 + 1), 2 / side**2, np.float32)
    shares[:, [0, -1]] /= 2
    return np.asarray(np.einsum("abij,ij->ab", power, shares))


def _cycles(side: int) -> np.ndarray:
    """Each cell's frequency, in cycles along a patch's side."""
    return np.hypot(*np.ix_(np.fft.fftfreq(side, 1 / side), np.arange(side // 2 + 1))).astype(np.float32)


def coarseness(side: int) -> np.ndarray:
    """1 at up to one cycle along a patch's side, falling to 0 at five."""
    return np.clip((5 - _cycles(side)) / 4, 0, 1)


def _bands(usual: np.ndarray) -> list[np.ndarray]:
    """Weights that give a periodogram's coarse and its fine power, as multiples of the usual ones."""
    cycles = _cycles(len(usual))
    evened = 1 / (usual + _FAINT_SHARE * usual.mean())
    bands = [evened * ((cycles > 0) & (cycles < 2.5)), evened * (cycles >= 2.5)]
    return [band / np.sum(band * usual) for band in bands]


def _sums_around(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, power: np.ndarray | None = None
) -> np.ndarray:
    """Average the patches' weights or weighted power by block, and then around each of these blocks."""
    from radharm_plugins.ct_noise.loops import sums_around

    values = np.ones(weights.shape, np.float32) if power is None else power
    wanted, neighbours = (rows[0], rows[-1] + 1, columns[0], columns[-1] + 1), _NEIGHBOURS / _BLOCK
    cells = values.reshape(*weights.shape, -1)
    sums = sums_around(cells, weights.astype(np.float32), neighbours.astype(np.float32), wanted)
    return np.asarray(sums.reshape(sums.shape[:2] + values.shape[2:]))


def _mean_of_nine(values: np.ndarray) -> np.ndarray:
    return np.asarray(scipy.ndimage.correlate(values, np.full((3, 3), 1 / 9), mode="constant"))
