"""Kernels that filter along the middle axis of a three-dimensional array.

Each position along the last axis is a lane, as in SIMD: many lanes are filtered at the same time.
"""

import numpy as np
from numpy import uintp

from radharm_plugins.extractors.kernels import kernel

_LANES = 256


@kernel(*(f"({real}[:, :, ::1], i8[:, ::1], {real}[:, ::1], {real}[:, :, ::1])" for real in ("f4", "f8")))
def weighted_sums(data: np.ndarray, taps: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Set `out[:, k]` to the sum of `weights[k, t] * data[:, taps[k, t]]` over an even number of `t`.

    The terms are added in order and in the arrays' own type.
    """
    planes, _, lanes = data.shape
    for plane in range(planes):
        for first in range(0, lanes, 4 * _LANES):
            start, stop = uintp(first), uintp(min(first + 4 * _LANES, lanes))
            for k in range(taps.shape[0]):
                for t in range(0, taps.shape[1], 2):
                    u, v, a, b = weights[k, t], weights[k, t + 1], uintp(taps[k, t]), uintp(taps[k, t + 1])
                    if t:
                        for n in range(start, stop):
                            out[plane, k, n] = (
                                out[plane, k, n] + u * data[plane, a, n] + v * data[plane, b, n]
                            )
                    else:
                        for n in range(start, stop):
                            out[plane, k, n] = u * data[plane, a, n] + v * data[plane, b, n]


@kernel("(f8[:, ::1], i8)")
def _row_of_four(table: np.ndarray, row: int) -> tuple[float, float, float, float]:
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3]


@kernel("(i8[:], i8, f8[:, ::1])")
def _initial_state_weights(
    line: np.ndarray, sweep: int, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Express a recursive filter's state at the start of a sweep as a weighted sum of the earlier planes.

    Args:
        line: The planes' indices, from the sweep's first plane outwards.
        sweep: 0 for the forward sweep, 1 for the backward one.
        coefficients: As in `recursive`.

    Returns:
        The earlier planes, padded to a multiple of four, and each plane's weights in the four state
        variables. The last plane's weights include everything beyond the end of the line.
    """
    f0, f1, f2, f3, f4 = coefficients[sweep]
    _, b1, b2, b3, b4 = coefficients[2]
    size = (line.size + 3) // 4 * 4
    planes, weights = np.empty(size, uintp), np.empty((size, 4))
    gain = (f0 + f1 + f2 + f3 + f4) / (1 + b1 + b2 + b3 + b4)
    rest4 = f4 - b4 * gain
    rest3 = f3 - b3 * gain + rest4
    rest2 = f2 - b2 * gain + rest3
    rest1 = f1 - b1 * gain + rest2
    w1, w2, w3, w4 = f1 - b1 * f0, f2 - b2 * f0, f3 - b3 * f0, f4 - b4 * f0
    for k in range(size):
        if k == size - 1:
            w1, w2, w3, w4 = rest1, rest2, rest3, rest4
        planes[k] = line[min(k + 1, line.size - 1)]
        weights[k, 0], weights[k, 1], weights[k, 2], weights[k, 3] = w1, w2, w3, w4
        rest1, rest2, rest3, rest4 = rest1 - w1, rest2 - w2, rest3 - w3, rest4 - w4
        w1, w2, w3, w4 = w2 - b1 * w1, w3 - b2 * w1, w4 - b3 * w1, -b4 * w1
    return planes, weights


@kernel(
    *(f"({real}[:, :, ::1], i8[::1], i8, f8[:, ::1], {real}[:, :, ::1])" for real in ("f4", "f8")),
    reorder=True,
)
def recursive(
    data: np.ndarray, line: np.ndarray, start: int, coefficients: np.ndarray, out: np.ndarray
) -> None:
    """Filter `data[:, line]` forwards and backwards, and put the sum, from position `start` on, in `out`.

    `coefficients` are the forward numerator, the backward numerator and the denominator, five each.
    The line is extended beyond its ends by repeating its end values. The recursion runs only over the
    planes that are kept. The other planes enter through its initial state.
    """
    kept = out.shape[1]
    state, results = np.empty(4 * _LANES), np.empty((2, kept, _LANES))
    initial_states = (
        _initial_state_weights(line[start::-1], 0, coefficients),
        _initial_state_weights(line[start + kept - 1 :], 1, coefficients),
    )
    _, b1, b2, b3, b4 = coefficients[2]
    for plane in range(data.shape[0]):
        for first in range(0, data.shape[2], _LANES):
            lanes = min(_LANES, data.shape[2] - first)
            for sweep in range(2):
                for n in range(lanes):
                    state[n] = state[_LANES + n] = state[2 * _LANES + n] = state[3 * _LANES + n] = 0
                rows, weights = initial_states[sweep]
                for k in range(0, rows.size, 4):
                    p, q, r, s = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
                    p1, p2, p3, p4 = _row_of_four(weights, k)
                    q1, q2, q3, q4 = _row_of_four(weights, k + 1)
                    r1, r2, r3, r4 = _row_of_four(weights, k + 2)
                    s1, s2, s3, s4 = _row_of_four(weights, k + 3)
                    for n in range(lanes):
                        lane = uintp(first + n)
                        a, b = data[plane, p, lane], data[plane, q, lane]
                        c, d = data[plane, r, lane], data[plane, s, lane]
                        state[n] += p1 * a + q1 * b + r1 * c + s1 * d
                        state[_LANES + n] += p2 * a + q2 * b + r2 * c + s2 * d
                        state[2 * _LANES + n] += p3 * a + q3 * b + r3 * c + s3 * d
                        state[3 * _LANES + n] += p4 * a + q4 * b + r4 * c + s4 * d
                f0, f1, f2, f3, f4 = coefficients[sweep]
                for done in range(kept):
                    row = uintp(kept - 1 - done if sweep else done)
                    source_row = uintp(line[uintp(start) + row])
                    for n in range(lanes):
                        value = data[plane, source_row, uintp(first + n)]
                        result = f0 * value + state[n]
                        state[n] = f1 * value + state[_LANES + n] - b1 * result
                        state[_LANES + n] = f2 * value + state[2 * _LANES + n] - b2 * result
                        state[2 * _LANES + n] = f3 * value + state[3 * _LANES + n] - b3 * result
                        state[3 * _LANES + n] = f4 * value - b4 * result
                        results[sweep, row, n] = result
            for k in range(kept):
                for n in range(lanes):
                    out[plane, k, uintp(first + n)] = results[0, k, n] + results[1, k, n]
