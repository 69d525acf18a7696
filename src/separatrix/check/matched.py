"""Bounds on the conditional loss of matched sets: log-sum-exps over each set's subsets of m rows.

Let π_i be the chance that row i is in the subset. With m = 1 the Hessian is the scatter of the
rows under the weights π. Otherwise M is their scatter under V_i·mean(V), where V = π(1 − π):

- Pair the rows off. Given each pair's count, the pairs that hold one case are independent coins.
- Two rows are negatively correlated, so such a coin for i and j has an expected variance of at
  least V_i·V_j.
- n ways of pairing cover each pair once, and Σ V_i·V_j·(x_i − x_j)²/n is that scatter.

Tilting those coins moves the mean by M·s. At most m are tossed at once, so no chance changes by
more than m times the range of x·s in its set.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from separatrix.certificate import Array, Chunks, MatchedClaim
from separatrix.check import likelihood, separation
from separatrix.check.arithmetic import Floats, require
from separatrix.check.likelihood import softplus, times
from separatrix.check.parameters import Parameters
from separatrix.errors import MAX_MATCHED_WORK

ENTRIES_AT_ONCE = 1 << 19
ROUNDING_SHARE = 1e-5  # With the aliases' tolerance: a difference within 1e-14 of its rows is none.


class Rows(NamedTuple):
    """Set by set."""

    X: Array
    offset: Array
    is_case: Array
    sets: Array

    def take(self, rows: Array) -> "Rows":
        return Rows(*(each[rows] for each in self))

    @property
    def starts(self) -> Array:
        return np.flatnonzero(np.append(True, self.sets[1:] != self.sets[:-1]))

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.sets))

    @property
    def cases(self) -> Array:
        return np.add.reduceat(self.is_case.astype(int), self.starts)

    @property
    def fewer(self) -> Array:
        return np.minimum(self.cases, self.sizes - self.cases)


def _alike(rows: Rows) -> Iterator[tuple[Array, int]]:
    """Tables of row numbers, one set a line, for sets of one size and one count of cases."""
    starts, shapes = rows.starts, np.column_stack([rows.sizes, rows.cases])
    for n, m in np.unique(shapes, axis=0).tolist():
        own = starts[(shapes == (n, m)).all(axis=1)]
        step = max(ENTRIES_AT_ONCE // (n * min(m, n - m)), 1)
        for first in range(0, len(own), step):
            yield own[first : first + step, None] + np.arange(n), m


def _level(scores: Array, m: int) -> Array:
    """Any number will do. Around this one, the polynomials below neither overflow nor vanish."""
    low, high = scores.min(axis=1, keepdims=True) - 40, scores.max(axis=1, keepdims=True) + 40
    for _ in range(20 + int(np.log2(np.nan_to_num((high - low).max(), nan=1.0, posinf=1.0)))):
        middle = (low + high) / 2
        is_low = (1 + np.tanh((scores - middle) / 2)).sum(axis=1, keepdims=True) > 2 * m
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return low


def _products(ar: Floats, out: Array, inside: Array, m: int) -> list[Array]:
    """The coefficients up to u^m of the product of (out + inside·u), over ever more rows."""
    found = [ar.lift(np.eye(1, m + 1).repeat(len(out), axis=0))]
    for i in range(out.shape[1]):
        product = found[-1] * out[:, [i]]
        product[:, 1:] += found[-1][:, :-1] * inside[:, [i]]
        found.append(product)
    return found


def _sums(ar: Floats, rows: Rows, beta: Array, with_slopes: bool) -> tuple[Any, Array, Array]:
    """The loss; and for each row, the slope in its score and its weight in M."""
    scores, loss = times(ar, rows.X, beta) + rows.offset, ar.lift(0.0)
    slopes, weights = ar.lift(np.zeros((2, len(scores))))
    for places, cases in _alike(rows):
        n = places.shape[1]
        sign, m = (1, cases) if 2 * cases <= n else (-1, n - cases)
        own, is_in = sign * scores[places], rows.is_case[places] == (sign > 0)
        own = own - _level(own.astype(float), m)
        log_out, log_in = -softplus(ar, own), -softplus(ar, -own)
        out, inside = np.exp(log_out), np.exp(log_in)
        left = _products(ar, out, inside, m)
        total = left[-1][:, [m]]
        loss = loss + np.log(total).sum() - np.where(is_in, log_in, log_out).sum()
        if not with_slopes:
            continue
        right = _products(ar, out[:, ::-1], inside[:, ::-1], m)[-2::-1]
        around = list(zip(left[:-1], right, strict=True))
        others = [
            np.column_stack([(a[:, : c + 1] * b[:, c::-1]).sum(1) for a, b in around])
            for c in (m - 1, m)
        ]
        chance, rest = inside * others[0] / total, out * others[1] / total
        slopes[places] = sign * np.where(is_in, -rest, chance)
        V = chance * rest
        weights[places] = chance if m == 1 else V * V.sum(axis=1, keepdims=True) / n
    return loss, slopes, weights


def _lower_bound(ar: Floats, rows: Rows, beta: Array, columns: Array) -> float:
    loss, slopes, weights = _sums(ar, rows, beta, with_slopes=bool(len(columns)))
    if not len(columns):
        return float(ar.lower(loss))
    X, starts = rows.X[:, columns], rows.starts
    sums, totals = (np.add.reduceat(each, starts) for each in (weights[:, None] * X, weights))
    totals[totals == 0] = 1  # Where float64 has lost a set's weights, its sums are zero too.
    M = ar.gram(X, weights) - sums.T @ (sums / totals[:, None])

    def reach(step: Array) -> float:
        moves = times(ar, X, step)
        high = np.maximum.reduceat(ar.upper(moves), starts)
        return float((rows.fewer * (high - np.minimum.reduceat(ar.lower(moves), starts))).max())

    return likelihood.lower_bound(ar, loss, times(ar, X.T, slopes), M, reach)


def _pairs(rows: Rows) -> Array:
    """The row of each case, above that of each control of its set in turn."""
    cases, controls = np.flatnonzero(rows.is_case), np.flatnonzero(~rows.is_case)
    first, last = (
        np.searchsorted(rows.sets[controls], rows.sets[cases], side) for side in ("left", "right")
    )
    owners = np.repeat(np.arange(len(cases)), last - first)
    turns = np.arange(len(owners)) - np.searchsorted(owners, owners)
    return np.array([cases[owners], controls[first[owners] + turns]])


def require_separated(chunks: Chunks, direction: tuple[int, ...]) -> None:
    """Exactly: along the direction, each case lies strictly above the controls of its set."""
    table, labels, _ = likelihood.rows_of(chunks)
    rows = Rows(table[:, :-1], np.zeros(len(table)), labels == 1, table[:, -1])
    rows = rows.take(np.argsort(rows.sets, kind="stable"))
    cases, controls = _pairs(rows)
    require(len(cases), "no set holds both a case and a control")
    separation.require_positive(np.hstack([rows.X[cases], -rows.X[controls]]), 2 * direction)


def _on_boundary(rows: Rows, claim: MatchedClaim) -> tuple[Array, Array]:
    """The rows that tie with one of the other kind, and columns that span their differences.

    The proof's vectors are (case, −control) for each pair in a set, and then ±(e_j, −e_j).
    """
    assert claim.proof is not None
    p = rows.X.shape[1]
    cases, controls = both = _pairs(rows)
    equal = np.hstack([np.eye(p), -np.eye(p)])
    Z = np.vstack([np.hstack([rows.X[cases], -rows.X[controls]]), equal, -equal])
    is_tied, basis = likelihood.boundary_of(Z, claim.proof)
    # Eliminating the first copy of β leaves the pairs' exact differences in the second.
    columns = separation.independent_columns(np.vstack([equal, Z[basis]]))[p:] - p
    return np.isin(np.arange(len(rows.sets)), both[:, is_tied[: len(cases)]]), columns


def bounds(
    ar: Floats, chunks: Chunks, claim: MatchedClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    d, (table, labels, weights) = parameters.n_features, likelihood.rows_of(chunks)
    require(parameters.n_classes == 2, "matched sets have two classes")
    require(weights % 1 == 0, "a weight in a matched set is not a whole number")
    model, near = likelihood.tables_of(claim, parameters, 1)
    parts = np.append(weights @ table[:, :d] / weights.sum(), 1) * model[0]
    is_centred = abs(parts.sum()) <= 1e-3 + 1e-12 * abs(parts).sum()
    require(is_centred, "the average row of this data does not have the score zero")

    order = np.argsort(table[:, -1], kind="stable")
    offset = table[:, d] if claim.has_offset else np.zeros(len(table))
    rows = Rows(table[:, :d], offset, labels == 1, table[:, -1]).take(order)
    is_mixed = np.repeat(rows.fewer > 0, rows.sizes)
    require(is_mixed.any(), "no set holds both a case and a control")
    rows, copies = rows.take(is_mixed), weights[order][is_mixed]
    require(copies.sum() <= MAX_MATCHED_WORK, "the sets are larger than any that can be fitted")

    within = rows.X - np.repeat(rows.X[rows.starts], rows.sizes, axis=0)
    sizes = abs(within) + ROUNDING_SHARE * abs(table[:, :d]).max(axis=0)
    kept = likelihood.kept_features(claim, model, within, sizes)
    require(claim.aliases is None or not claim.aliases[-1].any(), "an alias uses an intercept")
    rows = rows._replace(X=rows.X[:, kept])
    is_open, columns = np.ones(len(copies), dtype=bool), np.arange(kept.sum())
    if claim.proof is not None:
        is_open, columns = _on_boundary(rows, claim)
        require(is_open.any(), "no row is left on the boundary")

    shift = np.repeat(likelihood.exact_shift(rows.X, rows.starts), rows.sizes, axis=0)
    rows, each = (
        rows._replace(X=rows.X - shift),
        np.repeat(np.arange(len(copies)), copies.astype(int)),
    )
    primal = _sums(ar, rows.take(each), ar.lift(model[0, :-1][kept]), with_slopes=False)[0]
    dual = _lower_bound(ar, rows.take(each[is_open[each]]), ar.lift(near[0, :-1][kept]), columns)
    return float(ar.upper(primal)), dual
