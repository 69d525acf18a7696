"""Cheap Hessians for the softmax loss.

They are sampled by curvature, as in Xu et al. (NeurIPS 2016). A preconditioner is kept until
the extra products that it has cost would have paid for a new one.
"""

from separatrix.problems.curvature import SoftmaxHessian, sampled
from separatrix.problems.penalties import Ridge
from separatrix.problems.softmax import SoftmaxLoss, SoftmaxPoint
from separatrix.solvers.linear import Operator
from separatrix.solvers.newton.hessians import SHORT_STEP, Fidelity, Hessians, NewtonSystem
from separatrix.solvers.newton.softmax_preconditioners import (
    Preconditioner,
    SharedBasis,
    block_diagonal,
    full_inverse,
    without_common_shift,
)

LEAST_FLOAT32_LOSS, MOST_FLOAT32_LOSS = 1e-4, 1e4  # Means. Beyond, p or 1 − p is too small.

# A sample's error depends on its rows for each parameter, and its cost on its share of the rows.
LEAST_ROWS_PER_PARAMETER, MOST_ROWS_PER_PARAMETER, SAMPLE_SHARE = 12, 300, 1 / 8
ROWS_PER_UNIT_OF_CURVATURE = 12  # Rows that are fitted well add little, so need fewer draws.
# Where the rows cannot be copied, a sample of this many entries still can, within these shares.
SAMPLE_ENTRIES, LEAST_COPIED_SHARE, MOST_COPIED_SHARE = 1 << 25, 1 / 16, 1 / 2
MOST_ENTRIES_TO_COPY = 2 * SAMPLE_ENTRIES  # Up to here, all rows are copied in float32 instead.
PROBABILITIES_PER_COLUMN, LEAST_PROBABILITIES = 10, 2000  # For each class's block of a product.

# Up to this size, the full Hessian of a sample preconditions. It couples the classes.
MOST_PARAMETERS_TO_COUPLE, COUPLED_ROWS_PER_PARAMETER, COUPLED_COST = 700, 8, 6
EXACT_OVERSAMPLING = 4  # Exact products cost more, so their preconditioner gets more rows.
# A solve takes about this many products anyway. Each is charged a little, so that all expire.
UNCHARGED_PRODUCTS, LEAST_CHARGE = 2, 0.5
# The curvature follows the loss. Outside these ratios, a preconditioner is of another problem.
LEAST_LOSS_RATIO, MOST_LOSS_RATIO = 0.6, 1.6
LEAST_RIDGE_RATIO, MOST_RIDGE_RATIO = 0.2, 5

# A long row that is fitted well has no curvature, so steps run into it and are cut short. After so
# many of those, rows get the curvature of a log barrier, which fades with the decrement.
SHORT_STEPS_TO_CUSHION, LEAST_DECREMENT_TO_CUSHION = 8, 1e-7
CUSHION = 10  # The barrier's weight, over the decrement for each row.


class SoftmaxHessians(Hessians):
    loss: SoftmaxLoss

    def __init__(self, loss: SoftmaxLoss, polishes: bool) -> None:
        data = loss.data
        super().__init__(loss, max(loss.n_scores - 1, 1) * data.width, polishes)
        has_room = data.blocks.can_copy or data.n_used * data.width <= MOST_ENTRIES_TO_COPY
        self._may_copy = data.suits_single and has_room
        if not polishes:
            self.fidelity = Fidelity.FLOAT32 if self._may_copy else Fidelity.SAMPLED
        self._copy: SoftmaxLoss | None = None
        self._short_steps = 0
        self._preconditioner: Operator | None = None
        self._products_left = 0.0  # Until a new preconditioner would have been cheaper.
        self._loss_when_built = self._ridge_when_built = 0.0

    def float32_loss(self) -> SoftmaxLoss:
        if self._copy is None:
            self._copy = self.loss.in_single()
        return self._copy

    def suits_float32(self, point: SoftmaxPoint) -> bool:
        data = self.loss.data
        mean_loss = point.loss / data.total_weight
        return data.suits_single and LEAST_FLOAT32_LOSS < mean_loss < MOST_FLOAT32_LOSS

    def note_products(self, count: int) -> None:
        self._products_left -= max(count - UNCHARGED_PRODUCTS, LEAST_CHARGE)

    def note_move(self, t: float, decrement: float, value: float, ridge: Ridge) -> None:
        super().note_move(t, decrement, value, ridge)
        self._short_steps += t < SHORT_STEP and ridge.is_strongly_convex
        if self._short_steps < SHORT_STEPS_TO_CUSHION:
            return
        while self.fidelity < Fidelity.PRODUCTS:  # A sample would miss those rows.
            self.climb(ridge)
        is_far = decrement > LEAST_DECREMENT_TO_CUSHION * value
        self.cushion = CUSHION * decrement / self.loss.data.n_used * is_far

    def climb(self, ridge: Ridge) -> bool:
        if not super().climb(ridge):
            return False
        self._preconditioner = None
        if self.fidelity > Fidelity.SAMPLED:
            self._copy = None
        return True

    def system(self, point: SoftmaxPoint, ridge: Ridge) -> NewtonSystem:
        if self.cushion:
            point = self.loss.cushioned(point, self.cushion)
        is_exact = self.fidelity > Fidelity.SAMPLED
        hessian = self.loss.hessian(point) if is_exact else self._sampled(point)
        inverse = full_inverse(hessian, ridge) if self.fidelity == Fidelity.FULL else None
        precondition = inverse or self._kept_or_new(point, hessian, ridge)
        return NewtonSystem(
            hessian.product,
            lambda residual: without_common_shift(precondition(residual)),
            inverse,
            hessian.dtype,
        )

    def _sample_size(self, point: SoftmaxPoint) -> float:
        data, n = self.loss.data, self.loss.data.n_used
        rows = min(SAMPLE_SHARE * n, MOST_ROWS_PER_PARAMETER * self.size)
        rows = max(rows, LEAST_ROWS_PER_PARAMETER * self.size)
        by_curvature = ROWS_PER_UNIT_OF_CURVATURE * point.curvature.sum() * n / data.total_weight
        rows = min(rows, by_curvature + SAMPLE_SHARE * rows)
        if not (data.blocks.can_copy or self._may_copy):
            room = min(MOST_COPIED_SHARE * n, SAMPLE_ENTRIES / data.width)
            rows = min(rows, max(LEAST_COPIED_SHARE * n, room))
        return max(rows, 1)

    def _sampled(self, point: SoftmaxPoint) -> SoftmaxHessian:
        single, rows = self.suits_float32(point), self._sample_size(point)
        data = (self.float32_loss() if single and self._may_copy else self.loss).data
        per_class = max(PROBABILITIES_PER_COLUMN * data.width, LEAST_PROBABILITIES)
        return sampled(data.blocks, point.residuals, point.curvature, rows, single, per_class)

    def _kept_or_new(self, point: SoftmaxPoint, hessian: SoftmaxHessian, ridge: Ridge) -> Operator:
        kept, strength = self._preconditioner, float(ridge.curvature.max())
        if kept is not None and self._products_left > 0:
            if self._ridge_when_built:
                ridge_ratio = strength / self._ridge_when_built
            else:
                ridge_ratio = 1.0 if strength == 0 else 0.0
            if isinstance(kept, SharedBasis) and ridge_ratio:
                kept.rescale(hessian.totals, ridge_ratio)
                return kept
            is_like_loss = LEAST_LOSS_RATIO < point.loss / self._loss_when_built < MOST_LOSS_RATIO
            if is_like_loss and LEAST_RIDGE_RATIO <= ridge_ratio <= MOST_RIDGE_RATIO:
                return kept
        is_start = kept is None and not point.theta[:-1].any()
        self._preconditioner = kept = None  # Free the old one first.
        self._preconditioner, self._products_left = self._new(hessian, ridge, is_start)
        self._loss_when_built, self._ridge_when_built = max(point.loss, 1e-300), strength
        return self._preconditioner

    def _new(self, hessian: SoftmaxHessian, ridge: Ridge, is_start: bool) -> Preconditioner:
        oversampling = EXACT_OVERSAMPLING if self.fidelity > Fidelity.SAMPLED else 1
        if self.loss.n_scores > 1 and self.size <= MOST_PARAMETERS_TO_COUPLE and not is_start:
            sample = hessian.sample(oversampling * COUPLED_ROWS_PER_PARAMETER * self.size)
            return Preconditioner(full_inverse(sample, ridge), COUPLED_COST)
        return block_diagonal(self.loss.data, hessian, ridge, oversampling, is_start)
