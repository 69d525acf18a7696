"""Coordinate descent on a quadratic model with an L1 penalty.

X is in CSC form, and coordinate q is the coefficient of `columns[q]` in score `classes[q]`.
`moves[c, i]` is the change in a score since the model's start. A sweep visits the `chosen`
coordinates, and returns the worst violation that it met.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import inline_jit, vector_jit

Layout = tuple[Array, Array, Array, Array, Array]  # data, indices, indptr, columns, classes.
Terms = tuple[Array, Array, Array, Array]  # For each coordinate: gradient, curvature, ridge, lasso.


@inline_jit
def _shrunk(x: float, slope: float, curvature: float, lasso: float) -> float:
    pulled = curvature * x - slope
    return 0.0 if abs(pulled) <= lasso else (pulled - np.sign(pulled) * lasso) / curvature


@vector_jit
def softmax_sweep(
    layout: Layout,
    terms: Terms,
    weighted: Array,
    P: Array,
    chosen: Array,
    x: Array,
    moves: Array,
    means: Array,
) -> float:
    """`weighted` is w·p, and `means[i]` is Σ p·moves."""
    (data, indices, indptr, columns, classes), (gradient, diagonal, ridge, lasso) = layout, terms
    worst = 0.0
    for q in chosen:
        c, start, stop = (
            classes[q],
            np.uint64(indptr[columns[q]]),
            np.uint64(indptr[columns[q] + 1]),
        )
        slope, curvature = gradient[q] + ridge[q] * x[q], diagonal[q] + ridge[q]
        for e in range(start, stop):
            i = np.uint64(indices[e])
            slope += data[e] * weighted[c, i] * (moves[c, i] - means[i])
        new = _shrunk(x[q], slope, curvature, lasso[q])
        if new != x[q]:
            change, x[q] = new - x[q], new
            worst = max(worst, abs(change) * curvature)
            for e in range(start, stop):
                i = np.uint64(indices[e])
                moves[c, i] += change * data[e]
                means[i] += change * data[e] * P[c, i]
    return worst


@vector_jit
def binary_sweep(
    layout: Layout,
    terms: Terms,
    h: Array,
    firsts: Array,
    is_free: bool,
    chosen: Array,
    x: Array,
    moves: Array,
) -> float:
    """For one score with the curvatures h, where `firsts` is Σ h·x.

    If the last coordinate is a free intercept, it follows every step, which centres the
    columns without filling them.
    """
    (data, indices, indptr, columns, _), (gradient, diagonal, ridge, lasso) = layout, terms
    yielding, follow = 1 / (diagonal[-1] + ridge[-1]) if is_free else 0.0, 0.0
    for row in range(h.size):
        follow += h[row] * moves[row]
    follow = -(gradient[-1] + ridge[-1] * x[-1] + follow) * yielding
    worst = abs(follow) * diagonal[-1]
    for q in chosen[: chosen.size - is_free]:
        start, stop = np.uint64(indptr[columns[q]]), np.uint64(indptr[columns[q] + 1])
        slope = gradient[q] + ridge[q] * x[q] + firsts[q] * follow
        for e in range(start, stop):
            i = np.uint64(indices[e])
            slope += data[e] * h[i] * moves[i]
        curvature = diagonal[q] - firsts[q] ** 2 * yielding + ridge[q]
        new = _shrunk(x[q], slope, curvature, lasso[q])
        if new != x[q]:
            change, x[q] = new - x[q], new
            worst = max(worst, abs(change) * curvature)
            follow -= change * firsts[q] * yielding
            for e in range(start, stop):
                moves[np.uint64(indices[e])] += change * data[e]
    x[-1] += follow
    moves += follow
    return worst


@vector_jit
def formed_sweep(H: Array, terms: Terms, chosen: Array, x: Array, image: Array) -> float:
    """Needs no X: `image` is H times the step so far."""
    gradient, diagonal, ridge, lasso = terms
    worst = 0.0
    for q in chosen:
        curvature = diagonal[q] + ridge[q]
        new = _shrunk(x[q], gradient[q] + ridge[q] * x[q] + image[q], curvature, lasso[q])
        if new != x[q]:
            change, x[q] = new - x[q], new
            worst = max(worst, abs(change) * curvature)
            for other in range(image.size):
                image[other] += change * H[q, other]
    return worst


@vector_jit
def column_moments(layout: Layout, curvature: Array) -> Array:
    """For each coordinate: Σ curvature·x, Σ curvature·x² and Σ x²."""
    data, indices, indptr, columns, classes = layout
    out = np.empty((3, columns.size))
    for q in range(columns.size):
        row, first, second, square = curvature[classes[q]], 0.0, 0.0, 0.0
        for e in range(np.uint64(indptr[columns[q]]), np.uint64(indptr[columns[q] + 1])):
            term = data[e] * row[np.uint64(indices[e])]
            first, second, square = first + term, second + term * data[e], square + data[e] ** 2
        out[0, q], out[1, q], out[2, q] = first, second, square
    return out


@vector_jit
def add_columns(layout: Layout, x: Array, out: Array) -> None:
    data, indices, indptr, columns, classes = layout
    for q in range(columns.size):
        if x[q] != 0:
            row, value = out[classes[q]], x[q]
            for e in range(np.uint64(indptr[columns[q]]), np.uint64(indptr[columns[q] + 1])):
                row[np.uint64(indices[e])] += value * data[e]
