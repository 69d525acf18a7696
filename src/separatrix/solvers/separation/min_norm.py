"""The point of a convex hull nearest the origin, in exact rationals (Wolfe, 1976).

If that point is the origin, its weights sum some vectors to zero. Otherwise it has a
positive inner product with every vector.
"""

from typing import Any, NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.solvers.monitor import Monitor

POOL = 200  # Exact products are dear, so only the worst rows are tried until none of them helps.


class NearestPoint(NamedTuple):
    """In integers, and up to scale."""

    rows: list[int]
    weights: list[int]
    point: Array


def nearest_point(Z: Array, monitor: Monitor) -> NearestPoint:
    """In the hull of Z's rows, which are integers.

    Stops once the point is at least half as good a separator as the best one.
    """
    from flint import fmpq, fmpz_mat

    def affine_minimum(rows: list[int]) -> tuple[list[Any], Any]:
        monitor.require_time()
        B = fmpz_mat(Z[rows].tolist())
        ones = fmpz_mat([[1]] * len(rows))
        weights = (
            (B * B.transpose() + ones * ones.transpose()).solve(ones).numer_denom()[0].entries()
        )
        return weights, sum(weights)

    everything = fmpz_mat(Z.tolist())
    pool = list(range(min(len(Z), POOL)))
    rows, weights, total = [0], [1], 1
    while True:
        point = (fmpz_mat([weights]) * fmpz_mat(Z[rows].tolist())).transpose()
        square = sum(value * value for value in point.entries())
        products = (fmpz_mat(Z[pool].tolist()) * point).entries()
        if square and 2 * total * min(products) >= square:
            products = (everything * point).entries()
            pool = sorted(range(len(Z)), key=products.__getitem__)[:POOL]
            products = [products[i] for i in pool]
        if 2 * total * min(products) >= square:
            return NearestPoint(
                rows,
                [int(w) for w in weights],
                np.array([int(v) for v in point.entries()], object),
            )
        shares = [fmpq(w, total) for w in weights] + [fmpq(0)]
        rows.append(pool[products.index(min(products))])
        weights, total = affine_minimum(rows)
        while min(weights) <= 0:
            goal = [fmpq(w, total) for w in weights]
            t = min(s / (s - g) for s, g in zip(shares, goal, strict=True) if g <= 0 and s != g)
            shares = [s + t * (g - s) for s, g in zip(shares, goal, strict=True)]
            rows = [row for row, share in zip(rows, shares, strict=True) if share > 0]
            shares = [share for share in shares if share > 0]
            weights, total = affine_minimum(rows)
