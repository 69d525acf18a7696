"""Bounds on a softmax loss with a ridge, a lasso, both or neither."""

from contextlib import suppress

import numpy as np

from separatrix.certificate import Array, Chunks, LogisticClaim
from separatrix.check import softmax
from separatrix.check.arithmetic import Balls, Floats, require
from separatrix.check.parameters import Parameters
from separatrix.check.penalty import Terms

ALIAS_TOLERANCE = 1e-9
MAX_REPAIR_SIZE, MAX_FACE, MAX_FACE_IN_BALLS = 8_000, 500, 200
LEAST_SIZE_TO_TRY_LOOSELY, WELL_ENCLOSED = 30, 1e-3
SEPARATED = -18.0  # A wrong class's score, less the row's own.


class Problem:
    """A claim and its rows. An offset is a column for each score, whose coefficients are fixed."""

    def __init__(
        self, ar: Floats, chunks: Chunks, claim: LogisticClaim, parameters: Parameters
    ) -> None:
        self.ar, self.chunks, self.claim = ar, chunks, claim
        self.d, self.theta = parameters.n_features, parameters.theta(ar)
        softmax.require_shape(self.theta, parameters.n_classes, self.d)
        require(
            self.theta.shape == claim.dual_point.shape,
            "the dual point has another shape than the model",
        )
        self.terms, self.n_scores = Terms(claim, self.d), len(self.theta)
        if claim.terms.lower is not None or claim.terms.upper is not None:
            W, terms = np.asarray(parameters.coef), self.terms
            require(parameters.scale is None, "the bounds are not in the model's units")
            require(
                (terms.lower[:-1] <= W) & (terms.upper[:-1] >= W), "a coefficient is out of bounds"
            )
        if claim.intercept == "none":
            in_aliases = 0 if claim.aliases is None else claim.aliases[-1]
            used = (parameters.intercept, claim.dual_point[:, -1], in_aliases)
            require(not any(map(np.any, used)), "an intercept appears, but the claim has none")
        self.kept = np.append(np.ones(self.d, dtype=bool), claim.intercept != "none")
        if claim.aliases is not None:
            self.kept[self._aliased(claim.aliases)] = False
        # Where the columns of θ are, once those of the offset have joined them.
        self.own = np.append(np.arange(self.d), self.d + self.n_scores * claim.has_offset)

    def _aliased(self, aliases: Array) -> list[int]:
        is_free = self.terms.free(self.claim.dual_point)
        require(aliases[~is_free] == 0, "a penalised fit leaves out no column")
        remainder, size = np.zeros((2, aliases.shape[1]))
        for X, _, weights in self.chunks():
            X = X[weights > 0][:, : self.d]
            remainder = np.vstack([remainder, abs(X @ aliases[:-1] + aliases[-1])]).max(axis=0)
            size = np.vstack([size, abs(X) @ abs(aliases[:-1]) + abs(aliases[-1])]).max(axis=0)
        is_alias = (
            (remainder <= ALIAS_TOLERANCE * size) & np.isfinite(size) & aliases[:-1].any(axis=0)
        )
        require(is_alias, "a column left out as aliased is no combination of the others")
        columns = [int(np.flatnonzero(alias[:-1])[-1]) for alias in aliases.T]
        require(
            self.claim.dual_point[1 - self.n_scores :, columns] == 0,
            "the dual point uses a column left out",
        )
        return columns

    def whole(self, theta: Array, offset: float = 1.0) -> Array:
        fixed = offset * np.eye(self.n_scores)[:, : self.n_scores * self.claim.has_offset]
        return np.hstack([theta[:, :-1], self.ar.lift(fixed), theta[:, -1:]])

    def require_plain(self) -> None:
        """For a claim about the likelihood's own equations, at the model itself."""
        is_plain = not (self.claim.ridge or self.claim.lasso or self.claim.terms.names())
        require(is_plain and self.claim.intercept != "penalized", "the claim has a penalty")
        require(
            self.theta[1 - self.n_scores :, ~self.kept].astype(float) == 0,
            "the model uses a column left out",
        )

    def among_all(self, columns: Array) -> Array:
        return np.isin(np.arange(self.own[-1] + 1), self.own[columns])

    def sums(self, theta: Array) -> softmax.Sums:
        return softmax.sums(self.ar, self.chunks, self.whole(theta))

    def feasible(self, theta: Array, point: softmax.Sums) -> softmax.Sums | None:
        """The sums at θ, which is in floats, repaired so that G is zero in the free columns."""
        free = self.terms.free(theta) & self.kept
        if not free[:-1].any():
            return softmax.balanced(self.ar, self.chunks, point) if free[-1] else point
        return self.repaired(theta, point, np.zeros(theta.shape, dtype=bool))

    def repaired(
        self, theta: Array, point: softmax.Sums, face: Array, floor: float = -np.inf
    ) -> softmax.Sums | None:
        """Q along the exact Newton step in the free columns and in the coefficients of `face`.

        With a floor, the step is for the loss alone.
        """
        ar, moving, whole = self.ar, face.copy(), self.whole(self.ar.lift(theta))
        free = self.terms.free(theta) & self.kept
        moving[1 - self.n_scores :, free] = True  # G sums to zero.
        columns = np.asarray(moving.any(axis=0))
        if not 0 < self.n_scores * columns.sum() <= MAX_REPAIR_SIZE:
            return None
        chosen, slope = moving[:, columns].ravel(), point.gradient[:, self.own]
        H = softmax.hessian(ar, self.chunks, whole, self.among_all(columns), self.n_scores, floor)
        H = H.reshape(len(chosen), -1)[np.ix_(chosen, chosen)]
        if face.any():  # Any step will do for these, so a nudge may make H regular.
            if floor == -np.inf:
                slope = slope + self.terms.slope(ar, ar.lift(theta)) * face
            H = H + np.diag(
                ((self.ridge() * face)[moving] + (1e-30 if ar.tight else 1e-13) * H.diagonal())
                * face[moving]
            )
        step = ar.lift(np.zeros(theta.shape))
        try:
            step[moving] = -ar.solve(H, slope[moving])
        except np.linalg.LinAlgError:
            return None
        may_skip = bool(face.any() and not free[:-1].any())  # The intercept has its own repair.
        moved = softmax.linearised(
            ar, self.chunks, whole, point, self.whole(step, 0.0), may_skip, floor
        )
        return self.feasible(theta, moved) if moved and may_skip else moved

    def conjugate_bound(self, theta: Array, point: softmax.Sums | None) -> float:
        if point is None:
            return 0.0
        ar = self.ar
        share, price = self.terms.conjugate(ar, theta, point.gradient[:, self.own])
        regained = np.fmax(ar.lower((1 - share) * (point.loss - (1 - share) * point.odds)), 0.0)
        offset = point.gradient[:, self.d : -1].trace() if self.claim.has_offset else 0.0
        return float(ar.lower(share * (point.entropy + offset) + ar.lift(regained) - price))

    def face_bound(self, theta: Array, point: softmax.Sums, floor: float = -np.inf) -> float:
        """The bound after a Newton step in the coefficients in use, which ignores column scales."""
        near, terms = self.claim.dual_point, self.terms
        face = (near != 0) | (not self.claim.lasso) | (terms.factors == 0)
        face &= (terms.lower < near) & (near < terms.upper) & ~terms.free(near) & self.kept
        if self.n_scores * face.any(axis=0).sum() > (
            MAX_FACE_IN_BALLS if self.ar.tight else MAX_FACE
        ):
            return 0.0
        return self.conjugate_bound(near, self.repaired(near, point, face, floor))

    def overlap_bound(self, theta: Array, point: softmax.Sums) -> float:
        """For a penalty too faint to count, on partly separated data.

        The separated rows' tiny probabilities outweigh that penalty in G. Sinking their scores
        only lowers the loss, and leaves the rows that overlap, whose G can be made zero.
        """
        point = softmax.sums(self.ar, self.chunks, self.whole(theta), SEPARATED)
        return self.face_bound(theta, point, SEPARATED)

    def ridge(self) -> Array:
        return (
            self.ar.lift(self.terms.factors)
            * self.claim.ridge
            * self.terms.scale
            * self.terms.scale
        )

    def newton_system(
        self, theta: Array, point: softmax.Sums, ar: Floats | None = None
    ) -> tuple[Array, Array, Array]:
        """A smooth objective's Hessian and gradient in the kept columns, against class 0; and θ.

        Shifting all classes alike changes no probability, so θ comes back centred.
        """
        ar, scores, ridge = ar or self.ar, self.n_scores, self.ridge()
        free = max(scores - 1, 1)
        coupling = np.eye(free) - ar.lift(1.0) / scores if scores > 1 else ar.lift(np.eye(1))
        centred = theta - theta.sum(axis=0) / scores if scores > 1 else theta
        gradient = (point.gradient[:, self.own] + centred * ridge)[-free:, self.kept].ravel()
        H = softmax.hessian(ar, self.chunks, self.whole(theta), self.among_all(self.kept), free)
        H = H.reshape(len(gradient), -1) + np.kron(coupling, np.diag(ridge[self.kept]))
        return H, gradient, centred

    def newton_step(self, theta: Array, point: softmax.Sums) -> tuple[Array, Array, Array]:
        """H⁻¹g, g and the centred θ. Only an ill-conditioned H is worth forming in tight balls."""
        ar, size = self.ar, max(self.n_scores - 1, 1) * self.kept.sum()
        if isinstance(ar, Balls) and ar.tight and size >= LEAST_SIZE_TO_TRY_LOOSELY:
            H, gradient, centred = self.newton_system(theta, point, loose := ar.loose())
            solution, lengths = loose.solve(H, gradient), np.sqrt(H.diagonal().astype(float))
            step = loose.coarse(solution * lengths)
            if step.radius.max() < WELL_ENCLOSED * abs(step.middle).max():
                return solution, gradient, centred
        H, gradient, centred = self.newton_system(theta, point)
        return ar.solve(H, gradient), gradient, centred

    def newton_bound(self, theta: Array, point: softmax.Sums) -> float:
        """The bound from Q linearised along the exact Newton step s, which meets every equality.

        It is a table of probabilities if s moves no two scores of a row apart by more than 1,
        and its gap is then at most gᵀH⁻¹g, because χ² bounds the Kullback-Leibler divergence.
        """
        ar, (solution, gradient, centred) = self.ar, self.newton_step(theta, point)
        step = ar.lift(np.zeros(theta.shape))
        step[1 - self.n_scores :, self.kept] = solution.reshape(max(self.n_scores - 1, 1), -1)
        for X, _, weights in self.chunks():
            moves = softmax.scores_of(ar, X[weights > 0], self.whole(step, 0.0))
            if not (ar.upper(moves).max(axis=1) - ar.lower(moves).min(axis=1) < 0.99).all():
                return 0.0
        value = point.loss + (centred * centred * self.ridge()).sum() / 2
        return float(ar.lower(value - abs(gradient @ solution)))

    @property
    def is_smooth(self) -> bool:
        # A ridge has cheaper bounds, so it gets no large Hessian in balls or in a hurry.
        is_sparing = self.ar.tight or self.ar.is_hurried
        most = MAX_FACE if self.claim.ridge and is_sparing else MAX_REPAIR_SIZE
        is_small = max(self.n_scores - 1, 1) * (self.d + 1) <= most
        return is_small and not self.claim.lasso and "bounds" not in self.claim.terms.names()


def bounds(
    ar: Floats, chunks: Chunks, claim: LogisticClaim, parameters: Parameters, tol: float
) -> tuple[float, float]:
    """An upper bound on the objective at θ, and a lower bound on its minimum."""
    problem, dual_point = Problem(ar, chunks, claim, parameters), ar.lift(claim.dual_point)
    theta, point = problem.theta, problem.sums(dual_point)
    is_same = parameters.scale is None and np.array_equal(theta.astype(float), claim.dual_point)
    loss = point.loss if is_same else problem.sums(theta).loss
    primal, dual = float(ar.upper(loss + problem.terms.value(ar, theta))), 0.0
    sharper = [problem.newton_bound] if problem.is_smooth else []
    if claim.ridge or not problem.is_smooth:
        dual = problem.conjugate_bound(claim.dual_point, problem.feasible(claim.dual_point, point))
        sharper.append(problem.face_bound)
        if ar.lower(point.loss) >= primal * (1 - tol):
            sharper.append(problem.overlap_bound)
    if not dual >= primal * (1 - tol):
        dual = np.fmax(dual, ar.lower(softmax.label_entropy(ar, chunks)))
    own_value = float(ar.lower(point.loss + problem.terms.value(ar, dual_point)))
    for bound in sharper:
        if not dual >= primal * (1 - tol) and own_value >= primal * (1 - tol):  # Or it beats θ.
            with suppress(np.linalg.LinAlgError):
                dual = np.fmax(dual, bound(dual_point, point))
    return primal, float(np.fmax(dual, 0.0))
