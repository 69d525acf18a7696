"""Newton's method on losses that it has never seen, against SciPy's minimiser."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, log_softmax, softmax

from separatrix.problems.objective import Noise, Probe
from separatrix.problems.penalties import Ridge
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.hessians import Fidelity, Hessians
from separatrix.solvers.newton.method import minimize

N, D, K = 300, 5, 4


class SmallLoss:
    """The `Objective` contract, from a subclass's `value`, `derivative` and `matrix` at θ."""

    def at(self, theta):
        return SimpleNamespace(theta=theta, loss=self.value(theta))

    def gradient(self, point):
        return self.derivative(point.theta)

    def line(self, point, step, uses_up=False):
        def probe(t):
            new = self.at(point.theta + t * step)
            slope = np.vdot(self.gradient(new), step) if np.isfinite(new.loss) else np.inf
            return Probe(new.loss, slope, new)

        return SimpleNamespace(
            probe=probe, accept=lambda _, new: new, is_short=lambda: abs(step).max() < 0.01
        )

    def hessian(self, point):
        H, shape = self.matrix(point.theta), point.theta.T.shape

        def preconditioner(ridge):
            inverse = ridge.kept / (H.diagonal().reshape(shape) + ridge.curvature)
            return lambda residual: inverse.T * residual

        return SimpleNamespace(
            product=lambda V: (H @ V.T.ravel()).reshape(shape).T,
            preconditioner=preconditioner,
            full=H.copy,
        )

    def noise(self, point, free_intercept):
        return Noise(1e-14 * point.loss, np.full(len(point.theta), 1e-12))


class ProportionalOdds(SmallLoss):
    """P(y ≤ j) = σ(t_j − x·β). θ is a vector: β, then the K − 1 thresholds."""

    n_intercepts = K - 1
    start = np.append(np.zeros(D), np.arange(K - 1.0))

    def __init__(self, X, rng):
        self.y = np.digitize(X @ rng.normal(size=D) + rng.logistic(size=N), [-2, 0, 0.3])
        self.upper = np.hstack([-X, np.eye(K, K - 1)[self.y]])
        self.lower = np.hstack([-X, np.eye(K, K - 1, -1)[self.y]])

    def cumulative(self, theta):
        a = np.where(self.y < K - 1, expit(self.upper @ theta), 1)
        b = np.where(self.y > 0, expit(self.lower @ theta), 0)
        return a[:, None], b[:, None]

    def value(self, theta):
        a, b = self.cumulative(theta)
        return -np.log(a - b).sum() if (a > b).all() else np.inf

    def scores(self, theta):
        a, b = self.cumulative(theta)
        return (a * (1 - a) * self.upper - b * (1 - b) * self.lower) / (a - b)

    def derivative(self, theta):
        return -self.scores(theta).sum(axis=0)

    def matrix(self, theta):
        (a, b), scores = self.cumulative(theta), self.scores(theta)
        upper = self.upper.T @ (a * (1 - a) * (1 - 2 * a) / (a - b) * self.upper)
        lower = self.lower.T @ (b * (1 - b) * (1 - 2 * b) / (a - b) * self.lower)
        return scores.T @ scores - upper + lower

    def solve_intercepts(self, point, uses_up=False):
        theta = point.theta.copy()
        for _ in range(6):
            theta[D:] -= np.linalg.solve(self.matrix(theta)[D:, D:], self.derivative(theta)[D:])
        return self.at(theta)


class ConditionalLogit(SmallLoss):
    """Matched sets of K rows, whose first is the case. θ is β alone."""

    n_intercepts = 0
    start = np.zeros(D)

    def __init__(self, X, rng):
        self.sets = X.reshape(-1, K, D).copy()
        self.sets[:, 0] += rng.normal(size=D) / 2

    def value(self, theta):
        return -log_softmax(self.sets @ theta, axis=1)[:, 0].sum()

    def centred(self, theta):
        P = softmax(self.sets @ theta, axis=1)
        return P, self.sets - np.einsum("sr,srj->sj", P, self.sets)[:, None]

    def derivative(self, theta):
        return -self.centred(theta)[1][:, 0].sum(axis=0)

    def matrix(self, theta):
        P, rows = self.centred(theta)
        return np.einsum("sr,sri,srj->ij", P, rows, rows)


class SoftLabels(SmallLoss):
    """Cross-entropy against distributions. θ is a table, for the classes but the first."""

    n_intercepts = 0
    start = np.zeros((D, K - 1))

    def __init__(self, X, rng):
        self.X = X
        self.Y = softmax(X @ rng.normal(size=(D, K)) + rng.normal(size=(N, K)), axis=1)

    def logs(self, theta):
        return log_softmax(np.c_[np.zeros(N), self.X @ theta], axis=1)

    def value(self, theta):
        return -np.vdot(self.Y, self.logs(theta))

    def derivative(self, theta):
        return self.X.T @ (np.exp(self.logs(theta)) - self.Y)[:, 1:]

    def matrix(self, theta):
        P = np.exp(self.logs(theta))[:, 1:]
        curvature = P[:, :, None] * (np.eye(K - 1) - P[:, None])
        return np.einsum("nab,ni,nj->aibj", curvature, self.X, self.X).reshape(theta.size, -1)


def by_scipy(loss, ridge):
    """From values alone, so that it shares none of the derivatives above."""

    def theta_of(free):
        theta = np.zeros_like(loss.start)
        theta[ridge.kept] = free.reshape(theta[ridge.kept].shape)
        return theta

    def objective(free):
        theta = theta_of(free)
        return min(loss.value(theta), 1e9) + (ridge.curvature * theta.T**2).sum() / 2

    found = optimize.minimize(objective, loss.start[ridge.kept].ravel(), jac="3-point", tol=1e-7)
    return theta_of(found.x), found.fun


@pytest.fixture(params=[ProportionalOdds, ConditionalLogit, SoftLabels])
def loss(request, rng):
    return request.param(rng.normal(size=(N, D)) + rng.normal(size=(N, 1)), rng)


def ridge_on(loss, strength, drops_a_column=False):
    rows = np.arange(len(loss.start))
    kept = rows != 1 if drops_a_column else rows >= 0
    return Ridge(np.where(rows < D, strength, 0.0), kept, loss.n_intercepts)


@pytest.mark.parametrize("polishes", [False, True], ids=["products", "full Hessian"])
@pytest.mark.parametrize("strength", [0.0, 3.0])
@pytest.mark.parametrize("drops_a_column", [False, True])
def test_the_minimum_is_scipys_and_its_gap_is_closed(loss, strength, polishes, drops_a_column):
    ridge, monitor = ridge_on(loss, strength, drops_a_column), Monitor(tol=1e-12, max_iter=40)
    hessians = Hessians(loss, loss.start.size, polishes)

    found = minimize(loss, ridge, loss.start, monitor, hessians)

    theta, value = by_scipy(loss, ridge)
    np.testing.assert_allclose(found.theta, theta, atol=1e-5)
    assert found.primal == pytest.approx(value, rel=1e-11)
    assert found.primal - found.dual <= monitor.tol * found.primal
    assert not found.doubtful and not monitor.limit
    assert (hessians.fidelity == Fidelity.FULL) == (polishes or strength == 0)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_an_unfinished_fit_still_brackets_the_minimum(loss, steps):
    ridge, hessians = ridge_on(loss, 30.0), Hessians(loss, loss.start.size, polishes=False)

    found = minimize(loss, ridge, loss.start, Monitor(tol=1e-12, max_iter=steps), hessians)

    assert 0 < found.dual < by_scipy(loss, ridge)[1] < found.primal
