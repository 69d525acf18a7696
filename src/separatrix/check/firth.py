"""The residual of Firth's equations, √(Uᵀ·I⁻¹·U), where I is the information.

U is the gradient of L − ½ log det I. With M_ab = xᵀ·(I⁻¹)_ab·x, a row's part of log det I has
the slope w·Σ_ab p_a p_b (M_aa − 2M_ab + M_bb)(1[a = c] − p_c) in its score c.
"""

from itertools import combinations

import numpy as np

from separatrix.certificate import Chunks, FirthClaim
from separatrix.check import softmax
from separatrix.check.arithmetic import Floats, Refuted
from separatrix.check.logistic import Problem
from separatrix.check.parameters import Parameters


def bounds(
    ar: Floats, chunks: Chunks, claim: FirthClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    problem, k = Problem(ar, chunks, claim, parameters), parameters.n_classes
    problem.require_plain()
    theta, columns = problem.whole(problem.theta), problem.among_all(problem.kept)
    information = softmax.hessian(ar, chunks, theta, columns, k - 1)
    size = (k - 1) * int(columns.sum())
    try:
        inverse = ar.solve(information.reshape(size, size), ar.lift(np.eye(size)))
    except np.linalg.LinAlgError:
        raise Refuted("the information at these coefficients is singular") from None
    V = ar.lift(np.zeros((k, size // (k - 1)) * 2))  # Class 0 has no coefficients.
    V[1:, :, 1:] = inverse.reshape(information.shape)
    U = softmax.sums(ar, chunks, theta).gradient[1 - k :, columns]
    between = {
        (a, b): V[a, :, a] - V[a, :, b] - V[b, :, a] + V[b, :, b]
        for a, b in combinations(range(k), 2)
    }
    for X, weights, _, log_Q in softmax.tables(ar, chunks, theta):
        rows, Q = softmax.some_columns(X, columns), np.exp(log_Q)
        chances, totals = ar.coarse(Q), [ar.coarse(ar.lift(np.zeros(len(rows))))] * k
        for (a, b), form in between.items():
            squares = ar.quadratic_forms(rows, form)
            totals[a] = totals[a] + chances[:, b] * squares
            totals[b] = totals[b] + chances[:, a] * squares
        apart = Q * np.column_stack([ar.fine(total) for total in totals])
        slopes = weights * (apart - Q * apart.sum(axis=1, keepdims=True))
        U = U - ar.product(rows.T, slopes[:, 1:]).T / 2
    square = ar.upper(abs(U.ravel() @ inverse @ U.ravel()))
    return 1.0, 1.0 - float(np.sqrt(square)) * (1 + 1e-15)
