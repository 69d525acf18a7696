"""The features of each kind of term, scaled so that one ridge suits them all.

A curve is a sum of ramps from 0 to 1 between neighbouring knots, so the ridge weighs its rises,
and it is monotone if they all have one sign. The standardised column and its rank join them, so
that a straight line costs little. A blank, a code or a level has a flag. The other features are
centred and are zero there, so that a blank bends nothing.
"""

from dataclasses import dataclass

import numpy as np

from separatrix.basis import Axis, Term
from separatrix.certificate import Array

RAMP, LINE, RANK, FLAG, CODE, STEP, PAIR = 0.5, 0.5, 0.5, 0.7, 3.0, 0.5, 1.0
MOST_DENSE_LEVELS = 64


@dataclass(frozen=True, eq=False)
class Candidate:
    """A term, with what the search needs to know of each of its features."""

    term: Term
    groups: Array  # Features with one number share the strength of their ridge.
    is_bounded: Array  # Then the coefficient may not be negative.


def _centred(features: Array, counts: Array) -> Array:
    return features - counts @ features / max(counts.sum(), 1e-300)


def _standardized(values: Array, counts: Array) -> Array:
    values = _centred(values[:, None] / abs(values).max(), counts)
    return values / np.sqrt(counts @ values**2 / counts.sum())


def _steps(count: int) -> Array:
    return np.tri(count, count - 1, -1)


def _main(axis: Axis, shapes: list[Array], direction: int) -> Candidate:
    """Each of `shapes` is a group of rising features at the knots."""
    n_knots, n_values = len(axis.knots), len(axis.values)
    along = np.hstack(shapes) * (direction or 1)
    design = np.zeros((axis.size, along.shape[1] + n_values))
    design[:n_knots, :-n_values], design[n_knots:, -n_values:] = along, CODE * np.eye(n_values)
    widths = [*(shape.shape[1] for shape in shapes), n_values]
    groups = np.repeat(np.arange(len(widths)), widths)
    return Candidate(Term((axis,), (design,)), groups, (groups < len(shapes)) & bool(direction))


def levels(axis: Axis) -> Candidate:
    """The one knot, which takes rare and unseen levels, has no effect."""
    scales = np.append(0.0, np.full(len(axis.values), FLAG))
    design = np.diag(scales)[:, 1:] if len(scales) <= MOST_DENSE_LEVELS else scales
    width = design.shape[-1]
    return Candidate(Term((axis,), (design,)), np.zeros(width, int), np.zeros(width, bool))


def line(axis: Axis, counts: Array, direction: int) -> Candidate:
    knots = axis.knots
    return _main(axis, [LINE * _standardized(knots - knots[0], counts[: len(knots)])], direction)


def curve(axis: Axis, counts: Array, direction: int, atoms: tuple[bool, bool]) -> Candidate:
    """`atoms` says at which ends the curve may jump."""
    knots, counts = axis.knots, counts[: len(axis.knots)]
    if len(knots) == 2:
        return line(axis, counts, direction)
    straight = LINE * _standardized(knots - knots[0], counts)
    ranks = RANK * _standardized(np.cumsum(counts) - counts / 2, counts)
    ramps = _centred(_steps(len(knots)), counts)
    jumps = FLAG * ramps[:, np.array([0, -1])[list(atoms)]]
    shapes = [straight, np.hstack([ranks, jumps]), RAMP * ramps / ramps.shape[1] ** 0.25]
    return _main(axis, shapes, direction)


def steps(axis: Axis, counts: Array, direction: int) -> Candidate:
    return _main(
        axis, [STEP * _centred(_steps(len(axis.knots)), counts[: len(axis.knots)])], direction
    )


def contrasts(axis: Axis, counts: Array) -> Array:
    """The centred steps and flags of a coarse axis, without those that never vary."""
    n_knots = len(axis.knots)
    along = np.zeros((axis.size, n_knots - 1))
    along[:n_knots] = _centred(_steps(n_knots), counts[:n_knots])
    is_flagged = (counts > 0) & (counts < counts.sum()) & (np.arange(axis.size) >= n_knots)
    return np.hstack([along, _centred(np.eye(axis.size)[:, is_flagged], counts)])


def _monotone_steps(axis: Axis, direction: int) -> Array:
    """Never negative, so that their products with another axis's keep both directions."""
    design, rising = np.zeros((axis.size, len(axis.knots) - 1)), _steps(len(axis.knots))
    design[: len(axis.knots)] = rising if direction > 0 else 1 - rising
    return design


def pair(axes: tuple[Axis, Axis], counts: tuple[Array, Array], directions: list[int]) -> Candidate:
    """With a monotone column, the pair adds a monotone curve in each bin of the other."""
    designs = []
    for axis, own, direction in zip(axes, counts, directions, strict=True):
        if not any(directions):
            designs.append(contrasts(axis, own))
        elif not direction:
            designs.append(np.eye(axis.size)[:, own > 0])
        elif all(directions):
            designs.append(_monotone_steps(axis, direction))
        else:
            designs.append(direction * contrasts(axis, own)[:, : len(axis.knots) - 1])
    width = designs[0].shape[1] * designs[1].shape[1]
    term = Term(axes, (PAIR * designs[0] / max(width, 1) ** 0.25, designs[1]))
    return Candidate(term, np.zeros(width, int), np.full(width, any(directions)))
