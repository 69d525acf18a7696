"""The numbers that a model predicts with, and how they turn rows into labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from separatrix.basis import Basis
from separatrix.certificate import Array, Kernel, Matrix
from separatrix.data.arrays import canonical_csr, dense, is_sparse
from separatrix.data.checks import is_ordinary, is_ready, reject_bad_values, row_chunks
from separatrix.data.scaling import Scaling
from separatrix.data.threads import own_threads, parallel_map
from separatrix.forking import cached_property
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.linear import linear_scores
from separatrix.models.probabilities import coupled
from separatrix.models.rules import Rule, Sides, pairs
from separatrix.native import predict
from separatrix.native.rows import Rows

# Rows times support vectors times columns. Up to here, setting up matrix products does not repay.
MOST_DIRECT_WORK = 1e7
LEAST_ENTRIES_TO_SHARE = 4e6  # From here, chunks of rows repay taking the threads from BLAS.


@dataclass(frozen=True)
class Support:
    """Support vectors, grouped by class.

    Under `OneAgainstOne`, `dual_coef` has LIBSVM's layout with scikit-learn's signs.
    Otherwise it has one row a plane.
    """

    rows: Array
    counts: Array
    dual_coef: Array
    vectors: Matrix = None


class Deferred:
    """Support vectors that are still in a file or on a cluster."""

    def __init__(self, fetch: Callable[[], Support]) -> None:
        self._fetch = fetch

    @cached_property
    def value(self) -> Support:
        return self._fetch()

    def __reduce__(self) -> tuple[Any, ...]:
        value = self.value
        return Support, (value.rows, value.counts, value.dual_coef, value.vectors)


@dataclass(frozen=True)
class Predictor:
    """`coef` and `intercept` are in the units of the user's columns, or of a basis's features."""

    classes: Array
    n_features: int
    rule: Rule
    coef: Array | None  # None under a kernel.
    intercept: Array
    kernel: Kernel = field(default_factory=Kernel)
    held_support: Support | Deferred | None = None
    scaling: Scaling | None = None
    file_order: Array | None = None  # Each class's place in another program's file.
    platt: Array | None = None  # The slope and the offset of each pair's sigmoid.
    break_ties: bool = False
    shows_pairs: bool = False  # Whether `decision` gives one column a pair.
    # With two classes: the least probability, or without those the least score, that makes a row
    # `positive`. None is an even chance.
    threshold: float | None = None
    positive: int = 1
    # Added to the classes' scores for probabilities, and not for labels: it undoes class weights.
    prior_shift: Array | None = field(default=None, kw_only=True)
    basis: Basis | None = field(default=None, kw_only=True)  # Of an additive model.

    @property
    def is_linear(self) -> bool:
        """Whether `coef` multiplies the rows themselves."""
        return self.coef is not None and self.basis is None

    @property
    def support(self) -> Support:
        assert self.held_support is not None
        return (
            self.held_support.value
            if isinstance(self.held_support, Deferred)
            else self.held_support
        )

    @property
    def theta(self) -> Array:
        """A linear model's [W b]."""
        assert self.coef is not None
        return np.column_stack([self.coef, self.intercept])

    def in_fit_units(self) -> Self:
        """The same predictor, for columns that have been through its scaling."""
        if self.scaling is None or self.coef is None:
            return replace(self, scaling=None)
        intercept = self.intercept + self.coef @ self.scaling.centre
        return replace(self, coef=self.coef * self.scaling.scale, intercept=intercept, scaling=None)

    @property
    def order(self) -> Array:
        return np.arange(len(self.classes)) if self.file_order is None else self.file_order

    @property
    def tie_order(self) -> Array:
        """The classes, each before those that it beats in a tie."""
        listed = np.argsort(self.order)  # Another program prefers the class that it lists first,
        is_single = len(self.intercept) == 1 and self.file_order is not None
        return listed[::-1] if is_single else listed  # but a lone score of zero means its second.

    @property
    def cut(self) -> float:
        """The value of `decision` above which two classes give the second."""
        if (cut := self.threshold) is None:
            return 0.0
        cut = float(np.log(cut) - np.log1p(-cut)) if self.has_probabilities else cut
        shift = 0.0 if self.prior_shift is None else float(np.diff(self.prior_shift)[0])
        return (cut if self.positive else -cut) - shift

    def deciding(self) -> Self:
        """The predictor with its threshold moved into the intercept, which keeps
        only the labels.
        """
        shift = self.cut * (np.arange(len(self.intercept)) == len(self.intercept) - 1)
        return replace(self, intercept=self.intercept - shift, threshold=None)

    def with_offsets(self) -> Self:
        """The predictor for rows that are followed by their offsets."""
        count, scaling = len(self.intercept), self.scaling
        if scaling is not None:
            scaling = Scaling(
                np.pad(scaling.centre, (0, count)), np.append(scaling.scale, np.ones(count))
            )
        coef = np.hstack([self.theta[:, :-1], np.eye(count)])
        return replace(self, coef=coef, n_features=self.n_features + count, scaling=scaling)

    def without_offset(self) -> Self:
        """The opposite, for one score."""
        scaling = self.scaling and Scaling(self.scaling.centre[:-1], self.scaling.scale[:-1])
        return replace(
            self, coef=self.theta[:, :-2], n_features=self.n_features - 1, scaling=scaling
        )

    def sides(self) -> Sequence[Sides]:
        return self.rule.sides(len(self.classes))

    @property
    def is_pairwise(self) -> bool:
        """Whether each plane sets one class against one other, as a lone plane always does."""
        return self.rule.has_pair_planes or len(self.intercept) == 1

    @property
    def takes_votes(self) -> bool:
        return self.rule.takes_votes(len(self.classes))

    def multipliers(self) -> Iterator[tuple[Array, Array]]:
        """For each plane: its support vectors' places in `support`, and their y·α."""
        return self.rule.multipliers(self.support.dual_coef, self.support.counts)

    def expansion(self) -> Matrix:
        """The multipliers with one column a plane."""
        if len(self.classes) == 2:
            return self.support.dual_coef.T
        from scipy.sparse import csc_array

        places, values = zip(*self.multipliers(), strict=True)
        ends = np.cumsum([0, *map(len, places)])
        shape = (self.support.dual_coef.shape[1], len(places))
        table = csc_array((np.concatenate(values), np.concatenate(places), ends), shape)
        return table.toarray() if len(self.classes) <= 12 else table.tocsr()

    def _kernel_scorer(self, X: Matrix) -> Callable[[Matrix], Array]:
        support = self.support
        if self.kernel.name == "precomputed":
            expansion = self.expansion()
            return lambda rows: dense(rows[:, support.rows]) @ expansion
        vectors = support.vectors
        if self._is_brief(X):
            tables = np.ascontiguousarray(support.dual_coef, float), support.counts.astype(np.int64)
            like = canonical_csr if is_sparse(vectors) else dense
            return lambda rows: predict.pair_scores(
                Rows(like(rows)), Rows(vectors), self.kernel, *tables
            )
        evaluator, expansion = (
            KernelEvaluator.around(self.kernel, vectors, 1 << 26),
            self.expansion(),
        )
        points = evaluator.prepare(vectors)
        like = canonical_csr if is_sparse(points) else lambda rows: rows
        return lambda rows: evaluator.times(evaluator.prepare(like(rows)), points, expansion)

    def _is_brief(self, X: Matrix) -> bool:
        if self.coef is not None:
            return True  # It needs only BLAS's own threads, and should not wait to take them over.
        if self.kernel.is_users:
            return False
        vectors = self.support.vectors
        work = 40 * vectors.nnz if is_sparse(vectors) else vectors.size
        return X.shape[0] == 1 or X.shape[0] * (work + 60 * vectors.shape[0]) <= MOST_DIRECT_WORK

    def by_chunks(self, X: Matrix, finish: Callable[[Array], Array]) -> Array:
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but the model expects {self.n_features}."
            )
        is_shared = self.coef is not None and is_ready(X) and X.size >= LEAST_ENTRIES_TO_SHARE
        with nullcontext() if self._is_brief(X) and not is_shared else own_threads():
            kernel_scores = None if self.coef is not None else self._kernel_scorer(X)

            def result(chunk: tuple[slice, Matrix]) -> Array:
                part, rows = chunk
                if not is_ordinary(rows.data if is_sparse(rows) else rows.ravel()):
                    reject_bad_values(X[: part.stop, :])  # Another thread may have an earlier one.
                if kernel_scores:
                    scores = kernel_scores(self.scaling.apply(rows) if self.scaling else rows)
                elif self.basis is not None:
                    scores = self.basis.scores(dense(self.coef), dense(rows))
                else:
                    scores = linear_scores(rows, self.coef)
                return finish(scores + self.intercept)

            chunks = row_chunks(X, len(self.intercept))
            results = parallel_map(result, list(chunks)) if is_shared else list(map(result, chunks))
        return np.concatenate(results) if len(results) > 1 else results[0]

    def scores(self, X: Matrix) -> Array:
        """One column a plane."""
        return self.by_chunks(X, lambda scores: scores)

    def class_scores(self, scores: Array) -> Array:
        """One column a class, highest for the predicted class."""
        return self.rule.class_scores(self, scores)

    def decide(self, scores: Array) -> Array:
        """The number of the predicted class."""
        return self.rule.decide(self, scores)

    def labels(self, scores: Array) -> Array:
        return self.classes[self.rule.decide(self, scores)]

    def decision(self, scores: Array) -> Array:
        """The scores in the shape of scikit-learn's `decision_function`."""
        if len(self.classes) == 2:
            return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]
        return scores if self.shows_pairs else self.class_scores(scores)

    @property
    def has_probabilities(self) -> bool:
        return self.rule.has_probabilities or self.platt is not None

    def log_probabilities(self, scores: Array) -> Array:
        if self.platt is not None:
            return np.log(coupled(scores, pairs(len(self.classes)), self.platt, self.order))
        return self.rule.log_probabilities(self, scores)

    def log_odds(self, scores: Array) -> Array:
        """One column a class, up to a constant in each row."""
        table = self.class_scores(scores)
        return table if self.prior_shift is None else table + self.prior_shift

    def probabilities(self, scores: Array) -> Array:
        return self.rule.probabilities(self, scores)

    def weight_norm(self) -> float:
        """‖W‖, which under a kernel is that of a two-class SVM in its feature space."""
        if self.coef is not None:
            return float(np.linalg.norm(self.in_fit_units().theta[:, :-1]))
        values = self.in_fit_units().scores(self.support.vectors) - self.intercept
        return float(np.sqrt(self.support.dual_coef[0] @ values[:, 0]))

    def matched(self, X: Matrix) -> tuple[Self, Matrix]:
        """The model and the rows at one width. In svmlight data an absent feature is zero."""
        width = max(X.shape[1], self.n_features)
        if self.coef is not None and X.shape[1] > self.n_features:
            return self, X[:, : self.n_features]
        if width == self.n_features:
            return self, _padded(X, width)
        support, scaling = (
            replace(self.support, vectors=_padded(self.support.vectors, width)),
            self.scaling,
        )
        if scaling is not None:
            extra = (0, width - self.n_features)
            scaling = Scaling(
                np.pad(scaling.centre, extra), np.pad(scaling.scale, extra, constant_values=1)
            )
        return replace(self, n_features=width, held_support=support, scaling=scaling), X


def _padded(X: Matrix, width: int) -> Matrix:
    if is_sparse(X):
        return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
    return X if X.shape[1] == width else np.pad(X, [(0, 0), (0, width - X.shape[1])])
