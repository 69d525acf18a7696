"""Fits the softmax loss of one data set at one penalty after another, sharing what work it can."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from separatrix.certificate import PLAIN, Array, ColumnTerms, Intercept
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.threads import own_threads
from separatrix.errors import MAX_UNPENALIZED_COEFFICIENTS, SeparationError
from separatrix.families.logistic import routes
from separatrix.families.logistic.unpenalized import find_aliases, infer, separation
from separatrix.fit.spec import Draft
from separatrix.forking import cached_property
from separatrix.models.model import Model
from separatrix.models.results import Steps
from separatrix.models.rules import Softmax
from separatrix.problems.penalties import Penalty, Ridge
from separatrix.problems.softmax import SoftmaxLoss, compiled_loss
from separatrix.solvers import sweeps
from separatrix.solvers.compiled_newton import CompiledNewton, CompiledSoftmax, Prepared
from separatrix.solvers.lasso.columns import Columns
from separatrix.solvers.lasso.path import LassoPath, Point, target_for
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton
from separatrix.solvers.newton.softmax import SoftmaxHessians

REMEDY = (
    "Firth's fit keeps them finite (--firth, or FirthLogisticRegression), and so does a finite C. "
    "Under quasi-complete separation, --intervals profile or logit() gives the others' limits."
)
SOFT_REMEDY = "A finite C keeps them finite, and so does a share for every class in every row."
FAINT = 1e-8  # A ridge that keeps a start for separated classes within float64's reach.
OVERWHELMING = 1e150  # A strength that holds every penalised coefficient at zero.


def softmax_model(classes: Array, rows: Array, steps: int) -> Model:
    coef, taken = rows[:, :-1].copy(), Steps(np.array([max(steps, 1)], np.int32))
    return Model(classes, coef.shape[1], Softmax(), coef, rows[:, -1].copy(), results=(taken,))


def without_aliases(data: Dataset, penalty: Penalty) -> Penalty:
    penalty = replace(penalty, aliases=find_aliases(data, penalty.intercept != "none")[0])
    if not penalty.kept.any():
        raise ValueError(
            "Every column is zero and there is no intercept, so there is nothing to fit."
        )
    return penalty


class SoftmaxFitter:
    def __init__(
        self,
        data: Dataset,
        intercept: Intercept,
        n_scores: int | None = None,
        terms: ColumnTerms = PLAIN,
    ) -> None:
        self.data = data.centred() if intercept == "free" else data
        self.intercept, self.terms = intercept, terms
        k = len(data.classes)
        self.loss = SoftmaxLoss(self.data, n_scores or (k if k > 2 else 1))
        self._remedy = SOFT_REMEDY if data.is_soft else REMEDY

    @cached_property
    def _hessians(self) -> SoftmaxHessians:
        return SoftmaxHessians(self.loss, routes.forms_hessian(self.data, self.loss.n_scores))

    @cached_property
    def _compiled(self) -> CompiledSoftmax:
        return CompiledSoftmax(self.loss, self.intercept != "none", self.intercept == "free")

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.loss, self.intercept == "free")

    def start(self) -> Array:
        return self.loss.start(self.intercept == "free")

    def penalty(self, ridge: float, lasso: float) -> Penalty:
        """With the aliases among its unpenalised columns, which must not separate the classes."""
        penalty = Penalty(self.data.width, ridge, lasso, self.intercept, self.terms)
        if penalty.is_smooth or not self.terms.names():
            return penalty
        is_free = penalty.open_sides() > (self.loss.n_scores == 1)
        return replace(penalty, aliases=self._require_finite(np.flatnonzero(is_free)))

    def _require_finite(self, columns: Array) -> Array | None:
        """Fit these columns alone, with no penalty, and return their aliases."""
        data = self.data
        if not len(columns):
            return None
        data.require_memory("A penalty that leaves some columns free")
        X, names = data.X[:, columns], [data.name(j) for j in columns]
        if self.intercept == "none" and not abs(X[data.weights > 0]).max():
            return np.eye(data.width)[:, columns]
        part = dataset(X, data.y(), data.weights, names=names)
        fitter = SoftmaxFitter(part, self.intercept)
        fitter._remedy = "Give those columns a penalty, or bounds."
        claim = fitter.fit(fitter.penalty(0, 0), fitter.start(), Monitor(max_iter=100)).claim
        if (found := getattr(claim, "aliases", None)) is None:
            return None
        aliases = np.zeros((data.width, found.shape[1]))
        aliases[np.append(columns, -1)] = found
        return aliases

    def lasso_path(self, penalty: Penalty, n_points: int) -> LassoPath:
        takes_all = routes.takes_all_columns(self.data, self.loss.n_scores, n_points)
        return LassoPath(self._columns, penalty, takes_all)

    def first_strength(self, penalty: Penalty, monitor: Monitor) -> tuple[float, Array]:
        """The multiple of a penalty below which a coefficient leaves zero, and θ there."""
        path, theta = self.lasso_path(penalty, 1), self.start()
        if self.data.offset is not None or not penalty.factors[:-1].all():
            quiet = monitor.inner(1e-12, 100)
            theta = next(path.run(np.array([OVERWHELMING]), theta.T, 1e-12, quiet)).rows.T
        return float(path.thresholds_at(theta.T).max()) * (1 + 1e-9) or 1.0, theta

    def points(
        self, penalty: Penalty, strengths: Array, theta: Array, monitor: Monitor
    ) -> Iterator[Point]:
        """The solutions for these multiples of a penalty that is not smooth."""
        path, scores = self.lasso_path(penalty, len(strengths)), self.loss.n_scores
        monitor.route(f"proximal Newton steps on {'all' if path.takes_all else 'likely'} columns")
        polishes = len(strengths) == 1 and routes.polishes(self.data, scores, False)
        is_half_open, known = (penalty.open_sides() == 1) & (scores == 1), set()
        for point in path.run(strengths, theta.T, target_for(monitor, polishes), monitor):
            if is_half_open.any():  # Those that have left their bound count as free.
                row, (lower, upper) = point.rows[0], penalty.bounds
                is_inside = ((lower < row) & (row < upper))[:-1] & (penalty.open_sides() > 0)
                if is_inside.tobytes() not in known:
                    known.add(is_inside.tobytes())
                    self._require_finite(np.flatnonzero(is_inside))
            # At such a bound, the sign of a gradient near zero decides the proof.
            yield (
                replace(point, doubtful=True) if penalty.is_absent or is_half_open.any() else point
            )

    def _is_near(self, ridge: Ridge, theta: Array) -> bool:
        if not theta[:-1].any():
            return False
        with own_threads():
            found = newton.by_gradient(self.loss, ridge, self.loss.at(theta), routes.NEAR)[2]
        return not found.doubtful

    def solve(self, penalty: Penalty, theta: Array, monitor: Monitor) -> newton.Solution:
        data, scores, steps = self.data, self.loss.n_scores, monitor.iterations
        if not penalty.is_smooth:
            with own_threads(not routes.takes_all_columns(data, scores, 1)):
                (point,) = self.points(penalty, np.ones(1), theta, monitor)
            monitor.iterations += point.steps
            return point.solution()
        ridge = penalty.smooth_part()
        if routes.sweeps_rows(data, scores, ridge) and not self._is_near(ridge, theta):
            monitor.route("coordinate descent on the dual")
            with own_threads():
                found = sweeps.minimize(self.loss, ridge, monitor)
            if monitor.limit or not found.doubtful:
                return found
            theta = (
                found.theta
                if found.primal < self.loss.at(theta).loss + ridge.value(theta)
                else theta
            )
            steps = monitor.iterations
        if routes.is_compiled(data, scores):
            monitor.route("Newton's method in one compiled call")
            found = self._compiled.minimize(
                ridge, theta, monitor, routes.polishes(data, scores, True)
            )
            if monitor.limit or not found.doubtful:
                return found
            theta = found.theta if np.isfinite(found.primal) else theta
            monitor.iterations = steps
        monitor.route("Newton's method on blocks of rows")
        with own_threads():
            return newton.minimize(self.loss, ridge, theta, monitor, self._hessians)

    def draft(self, found: newton.Solution, penalty: Penalty, monitor: Monitor) -> Draft:
        rows = self.data.to_user(found.theta)
        model = softmax_model(self.data.classes, rows, monitor.iterations)
        claim = penalty.claim(rows, self.data.offset is not None)
        return Draft(model, claim, found.primal, found.dual, found.doubtful, monitor.limit)

    def fit(self, penalty: Penalty, theta: Array, monitor: Monitor) -> Draft:
        if penalty.is_smooth and penalty.is_absent:
            with own_threads():
                return self._unpenalized(penalty, theta, monitor)
        found = self.solve(penalty, theta, monitor)
        draft = self.draft(found, penalty, monitor)
        if penalty.is_smooth or self.loss.n_scores == 1 or monitor.limit:
            return draft

        def rebalanced() -> Draft:
            """A penalty below the loss's rounding leaves the classes' common shift adrift."""
            again = self.solve(penalty, penalty.balanced(found.theta), monitor)
            again = replace(again, theta=penalty.balanced(again.theta), doubtful=True)
            return self.draft(again, penalty, monitor)

        return replace(draft, retry=rebalanced)

    def _rough(self, kept: Array, stride: int, monitor: Monitor) -> Array:
        """A start for the unpenalised fit, from some of the rows and a faint ridge."""
        data, start = self.data, self.start()
        X, labels, weights = (each[::stride] for each in data.used_rows())
        rows = Prepared(
            X if kept[:-1].all() else X[:, kept[:-1]], len(start.T), kept[-1], kept[-1], 0
        )
        used, theta = np.append(kept[:-1], True), 0 * start
        ridge = np.append(FAINT * data.least_weight * (data.reach[:-1] ** 2 + 1e-300), 0)[used]
        solver = CompiledNewton(rows, compiled_loss(labels, weights, len(start.T)))
        brief = monitor.inner(1e-3, 20)
        brief.max_iter = min(brief.max_iter, monitor.max_iter // 4)
        theta[used] = solver.solve(start[used], ridge, False, brief).theta
        theta[-1] -= theta[-1].mean() * (len(start.T) > 1)
        return theta if self.loss.at(theta).loss < self.loss.at(start).loss else start

    def _unpenalized(self, penalty: Penalty, theta: Array, monitor: Monitor) -> Draft:
        data, has_intercept = self.data, self.intercept != "none"

        @cache
        def refuse() -> None:
            with suppress(TimeoutError):  # The fit then stops at its time limit, and says so.
                require_overlap()

        def require_overlap() -> None:
            monitor.require_time()
            if (result := separation(data, has_intercept, monitor.time_left)) is not None:
                raise SeparationError(
                    f"The data shows {result.kind} separation, so the unpenalised fit has no "
                    f"finite optimum. These coefficients diverge: {result.divergence()}. "
                    f"{self._remedy}",
                    result,
                )

        if self._hessians.size > MAX_UNPENALIZED_COEFFICIENTS:
            raise ValueError(
                f"An unpenalised fit with {self._hessians.size:,} coefficients is past the limit "
                f"of {MAX_UNPENALIZED_COEFFICIENTS:,}. Use a finite C."
            )
        if data.n_used < routes.ROWS_PER_COLUMN_TO_OVERLAP * data.width:
            refuse()
        is_large = self._hessians.size > routes.MOST_COEFFICIENTS_PAST_TIME
        if not (is_large and monitor.out_of_time):
            penalty = without_aliases(data, penalty)
        theta = self.start() if theta[~penalty.kept].any() else theta
        if not theta[:-1].any() and (stride := routes.rough_stride(data, self.loss.n_scores)):
            theta = self._rough(penalty.kept, stride, monitor)
        monitor.route("Newton's method on blocks of rows, without a penalty")
        found = newton.minimize(
            self.loss,
            penalty.smooth_part(),
            theta,
            monitor,
            self._hessians,
            refuse,
            self.loss.separating_loss,
        )
        if found.doubtful:
            refuse()
        draft = self.draft(found, penalty, monitor)
        if found.doubtful and monitor.out_of_time:
            draft = replace(draft, limit="time limit")
        # Soft labels are not draws from the model, so the Hessian says nothing of their errors.
        if data.is_soft or (is_large and draft.limit == "time limit"):
            return draft
        inference = infer(self.loss, found.theta, self.start(), penalty.kept)
        return replace(draft, model=draft.model.with_results(inference))
