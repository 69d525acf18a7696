"""The answer to "are these classes linearly separable?", with its proof and its meaning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix, SeparationProof
from separatrix.data.arrays import dense, stacked
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.threads import own_threads
from separatrix.errors import MAX_SEPARATION_ENTRIES
from separatrix.forking import cached_property
from separatrix.models.schema import Schema
from separatrix.printing import for_stdout
from separatrix.readers.schema import listed
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.separation import exact
from separatrix.solvers.separation.search import finished, prove

LAST_DIGITS = 2.0**-47
MOST_CELLS_TO_THIN, MANY_CLASSES = 100_000_000, 20
HEADLINES = {
    "complete": "Separable: complete separation. A linear rule gets every row right.",
    "quasi-complete": "Not separable: quasi-complete separation. A linear rule gets some rows "
    "right and none wrong, but leaves the rest on its boundary.",
    "overlap": "Not separable: the classes overlap.",
}


@dataclass(frozen=True)
class Findings:
    """What a finished proof says about the rows."""

    proof: SeparationProof
    boundary_rows: Array
    conflict_rows: Array
    common_point: Array | None
    fragile: bool


def _collect(chunks: Chunks) -> tuple[Matrix, Array, Array]:
    """The rows of positive weight, their classes and their row numbers."""
    pieces, labels, weights = zip(*chunks(), strict=True)
    numbers = np.flatnonzero(np.concatenate(weights) > 0)
    X = stacked(pieces)
    return X if len(numbers) == X.shape[0] else X[numbers], np.concatenate(labels)[numbers], numbers


class Separability:
    """The result of `separability`: the verdict, its proof and the rows that matter.

    `separable` is known at once. The other attributes can take longer, and are computed on first
    use. Rows count from 0. Printing the result explains it in words.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features : int
        The number of columns.
    left_out : sequence
        If the result is about one pair of classes, the other classes of the data.
    """

    max_time: float | None = None  # For each search: the first, and the one for the kind.
    left_out: Sequence[Any] = ()  # Other classes of the same data, if this is about one pair.

    def __init__(
        self,
        classes: Array,
        n_features: int,
        proof: SeparationProof,
        feature_names: Sequence[str] | None = None,
        findings: Findings | None = None,
        rows: tuple[Matrix, Array, Array] | None = None,
    ) -> None:
        self.classes, self.n_features, self.proof = classes, n_features, proof
        self.feature_names = feature_names
        self.schema: Schema | None = None
        self._rows, self._findings = rows, findings

    @cached_property
    def _vectors(self) -> Matrix:
        assert self._rows is not None
        return exact.vectors(*self._rows[:2], len(self.classes), self.proof.fit_intercept)

    @property
    def separable(self) -> bool:
        """Whether a linear rule scores every row strictly highest in its own class."""
        return not self.proof.witnesses

    def __bool__(self) -> bool:
        return self.separable

    def _finished(self) -> SeparationProof:
        if self.proof.direction is None:
            with own_threads():
                self.proof = prove(
                    self._vectors,
                    self.n_features + 1,
                    self.proof.fit_intercept,
                    self.proof,
                    Monitor(max_time=self.max_time),
                )
        return self.proof

    @property
    def kind(self) -> str:
        """One of "complete", "quasi-complete" and "overlap"."""
        return str(self._finished().kind)

    def leave_out(self, columns: Array) -> None:
        """Take a direction that is zero in these columns, if one has the same boundary."""
        Z, proof, width = self._vectors, self._finished(), self.n_features + 1
        kept = np.flatnonzero(~np.isin(np.arange(Z.shape[1]) % width, columns))
        found = finished(
            Z[:, kept], width - len(columns), proof.fit_intercept, Monitor(max_time=self.max_time)
        )
        direction = np.zeros(Z.shape[1], object)
        direction[kept] = found.direction
        if np.array_equal(exact.signs(Z, tuple(direction)), exact.signs(Z, proof.direction or ())):
            self.proof = replace(proof, direction=tuple(direction))

    def _direction(self) -> Array:
        """Whole numbers, one row a score and the intercept last."""
        table = np.array(self._finished().direction, object).reshape(-1, self.n_features + 1)
        return table if len(self.classes) == 2 else np.vstack([0 * table[0], table])

    def _separator(self) -> Array | None:
        if self.kind == "overlap":
            return None
        table = self._direction()
        return exact.to_floats(table.ravel()).reshape(table.shape)

    @property
    def coef(self) -> Array | None:
        """A separator, rounded. It is weak under quasi-complete separation, and None in overlap."""
        return None if (theta := self._separator()) is None else theta[:, :-1]

    @property
    def intercept(self) -> Array | None:
        """That separator's intercept."""
        return None if (theta := self._separator()) is None else theta[:, -1]

    @property
    def infinite(self) -> Array:
        """The signs of a direction along which the likelihood grows without end."""
        return np.sign(self._direction()[:, :-1]).astype(int)

    @property
    def infinite_intercept(self) -> Array:
        """The same signs as `infinite`, for the intercepts."""
        return np.sign(self._direction()[:, -1]).astype(int)

    @cached_property
    def boundary_rows(self) -> Array:
        """The rows that no weakly separating rule gets strictly right."""
        if self._findings is not None:
            return self._findings.boundary_rows
        assert self._rows is not None
        on_boundary = exact.signs(self._vectors, self._finished().direction or ()) == 0
        return self._rows[2][on_boundary.reshape(-1, len(self.classes) - 1).any(axis=1)]

    def _pools(self, S: Matrix, order: Array) -> Iterator[Array]:
        """Ever more of a witness's vectors. All balance, and so do some of any large sample.

        Among many classes a few usually conflict, and those cost far less to search.
        """
        k, width = len(self.classes), self.n_features + 1
        for count in (*(c for c in (2, 4, 16, 64) if k >= max(4 * c, MANY_CLASSES)), k):
            pool = order[abs(S[:, (count - 1) * width :]).sum(axis=1)[order] == 0]
            if (step := len(pool) // (4 * len(exact.touched(S[pool])) + 20)) > 1:
                yield pool[::step]
            yield pool

    @cached_property
    def _few_vectors(self) -> tuple[Array, Array]:
        """The first witness, cut down to at most one vector more than its rank."""
        from scipy.optimize import nnls

        witness = self.proof.witnesses[0]
        weights = exact.to_floats(witness.weights)
        if len(witness.vectors) <= len(witness.basis) + 1:
            return witness.vectors, weights
        S = self._vectors[witness.vectors]
        for pool in self._pools(S, np.argsort(-weights, kind="stable")):
            columns = exact.touched(S[pool])
            if 0 < len(pool) * len(columns) <= MOST_CELLS_TO_THIN:
                A = dense(S[pool][:, columns]).T
                system = np.vstack([A / abs(A).max(axis=1, keepdims=True), np.ones(len(pool))])
                found, error = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(pool))
                if error < 1e-13:
                    return witness.vectors[pool[found > 0]], found[found > 0]
        return witness.vectors, weights

    @property
    def conflict_rows(self) -> Array:
        """A few rows that no linear rule gets all right; at most d + 2 for two classes."""
        if self._findings is not None:
            return self._findings.conflict_rows
        assert self._rows is not None
        vectors = np.zeros(0, dtype=int) if self.separable else self._few_vectors[0]
        return np.unique(self._rows[2][vectors // (len(self.classes) - 1)])

    @property
    def common_point(self) -> Array | None:
        """A point in the convex hulls of both classes, if there are two and they meet."""
        if self._findings is not None:
            return self._findings.common_point
        if self.separable or len(self.classes) > 2 or not self.proof.fit_intercept:
            return None
        assert self._rows is not None
        X, labels, _ = self._rows
        rows, weights = self._few_vectors
        weights = weights * labels[rows]
        return X[rows].T @ (weights / weights.sum())

    @cached_property
    def fragile(self) -> bool:
        """Whether the verdict rests on the last digits of the stored numbers."""
        if self._findings is not None:
            return self._findings.fragile
        if not self.separable:
            return bool(exact.to_floats(self.proof.witnesses[0].weights).min() < LAST_DIGITS)
        Z, theta = self._vectors, exact.to_floats(self.proof.direction)
        return bool((Z @ theta <= LAST_DIGITS * (abs(Z) @ abs(theta))).any())

    def findings(self) -> Findings:
        return Findings(
            self._finished(),
            self.boundary_rows,
            self.conflict_rows,
            self.common_point,
            self.fragile,
        )

    def _name(self, column: int) -> str:
        return f"column {column}" if self.feature_names is None else str(self.feature_names[column])

    @property
    def infinite_names(self) -> list[str]:
        return [self._name(int(j)) for j in np.flatnonzero(self.infinite.any(axis=0))]

    def divergence(self) -> str:
        """The coefficients that run to infinity, in words."""
        table = np.column_stack([self.infinite, self.infinite_intercept])
        terms = []
        for j in np.flatnonzero(table.any(axis=0)).tolist():
            signs = "".join(mark for sign, mark in ((1, "+"), (-1, "-")) if sign in table[:, j])
            name = "the intercept" if j == self.n_features else self._name(j)
            terms.append(f"{name} ({'±' if len(signs) == 2 else signs}∞)")
        return listed(terms)

    @property
    def headline(self) -> str:
        return HEADLINES[self.kind]

    def explain(self, row_numbers: Array | None = None, unit: str = "rows") -> str:
        """The verdict in words. `row_numbers` renames the rows, for example as lines of a file."""

        def rows(indices: Array) -> str:
            numbers = indices if row_numbers is None else row_numbers[indices]
            return f"{unit} {listed(numbers.tolist())}"

        lines = [self.headline]
        if not self.separable:
            lines.append(f"No linear rule gets all of these right: {rows(self.conflict_rows)}.")
        if self.common_point is not None:
            values = [f"{self._name(j)} = {v:.6g}" for j, v in enumerate(self.common_point[:200])]
            values += [""] * (self.n_features - len(values))
            lines.append(f"Both classes' convex hulls hold the point {listed(values, 8)}.")
        if self.kind == "quasi-complete":
            lines.append(f"The best rule leaves these on its boundary: {rows(self.boundary_rows)}.")
        if self.kind == "overlap":
            lines.append("Unpenalised logistic regression has a finite optimum.")
        else:
            lines.append(
                f"Without a penalty, these coefficients diverge: {self.divergence()}. "
                "Firth's fit (--firth) keeps them finite, and so does a finite C."
            )
        if self.fragile:
            lines.append(
                "This verdict rests on the last digits of the stored numbers: "
                "rounding them differently could reverse it."
            )
        return for_stdout("\n".join(lines))

    def __str__(self) -> str:
        return self.explain()

    def __repr__(self) -> str:
        return f"Separability(separable={self.separable}, kind={self.proof.kind or '...'!r})"


@dataclass(frozen=True, eq=False)
class CompleteSeparation:
    """The proof that an ordered or a matched fit has no finite part, for `verify` to check.

    `direction` is whole numbers: one for each feature, and then an ordered fit's thresholds. Along
    it each row lies strictly between its class's thresholds, or each case above its set's controls.
    """

    classes: Array
    n_features: int
    direction: tuple[int, ...]
    has_sets: bool
    feature_names: Sequence[str] | None = None
    kind = "complete"
    separable = True


def _entries(data: Dataset) -> int:
    return (data.n_entries + data.n_used) * (2 * len(data.classes) - 3)


def is_within_limit(data: Dataset) -> bool:
    return _entries(data) <= MAX_SEPARATION_ENTRIES


def decide(
    data: Dataset, fit_intercept: bool = True, max_time: float | None = None
) -> Separability:
    if not is_within_limit(data):
        raise ValueError(
            f"Deciding separability here takes a matrix of {_entries(data):,} entries, "
            f"past the limit of {MAX_SEPARATION_ENTRIES:,}."
        )
    empty = SeparationProof(fit_intercept, None, ())
    result = Separability(
        data.classes, data.n_features, empty, data.names, rows=_collect(data.chunks)
    )
    monitor, result.max_time = Monitor(max_time=max_time), max_time
    result.proof = prove(result._vectors, data.width, fit_intercept, None, monitor)
    return result


def separability(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    *,
    max_time: float | None = None,
) -> Separability:
    """Decide exactly whether the classes are linearly separable.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows. The verdict is about their float64 values.
    y : array-like of shape (n_samples,)
        Their labels.
    sample_weight : array-like of shape (n_samples,), optional
        Rows of weight zero are left out.
    fit_intercept : bool, default=True
        Whether the rule may have an intercept.
    max_time : float, optional
        The time limit in seconds. Finding `kind`, on first use, gets as long again.

    Returns
    -------
    Separability
        The verdict, with a proof that `verify` can check.

    Raises
    ------
    TimeoutError
        If `max_time` runs out. There is no partial answer.
    ValueError
        If the data is invalid, or past the size limit.

    Examples
    --------
    >>> from separatrix import separability
    >>> xor = separability([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1])
    >>> xor.separable, xor.kind, xor.common_point.tolist()
    (False, 'overlap', [0.5, 0.5])
    """
    if max_time is not None and not max_time >= 0:
        raise ValueError(f"max_time must be a number of seconds, not {max_time!r}.")
    names = [str(name) for name in X.columns] if hasattr(X, "columns") else None
    with own_threads():
        return decide(dataset(X, y, sample_weight, names=names), fit_intercept, max_time)
