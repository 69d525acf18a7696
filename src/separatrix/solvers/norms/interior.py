"""The least softmax loss within a built-in norm's ball, by a barrier method on a small problem.

Slower than the other oracles, but blind to the columns' scales: it factors a square root of the
Hessian. θ is cut into matrices, and the norm is the sum or the largest of their singular values σ.
The barrier is −Σ log(u² − σ²), where each u is the radius, or else the best u that add up to it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, helmert
from scipy.special import log_softmax

from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.problems.objective import Probe
from separatrix.problems.softmax import SoftmaxLoss
from separatrix.solvers.line_search import line_search
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.norms.radius_search import OracleAnswer

MOST_STEPS, MOST_CENTRING_STEPS = 400, 40
WEIGHT_DIVISOR = 20  # Between centrings: a long-step method.
# Decrements, over the barrier's weight. Only the last centring has to be close.
CENTRED, CENTRED_AT_LAST = 0.3, 1e-4
MOST_LAST_MOVE = 0.3  # In a log-probability. The checker needs a step that hardly moves Q.
DAMPING = 1e-11  # Of each column's length. Rounding decides the directions flatter than this.


def _cut(name: str, places: Array) -> Array:
    if name in ("nuclear", "spectral"):
        return min(places, places.T, key=len)[None]
    return places.reshape({"frobenius": 1, "group": len(places)}.get(name, places.size), 1, -1)


class Barrier:
    """At one stack of matrices, none of them taller than wide. The radius is 1."""

    def __init__(self, parts: Array, adds: bool) -> None:
        self._U, s, self._Vt = np.linalg.svd(parts)
        room = 1 - (s.sum() if adds else s.max())
        if not room > 0:
            self.value = np.inf
            return
        if adds:  # u = a + √(a² + σ²), by Newton's method from above.
            a = room / s.size
            for _ in range(8):
                q = np.hypot(a, s)
                a -= ((a + a * a / (q + s)).sum() - room) / (1 + a / q).sum()
            u = a + (q := np.hypot(a, s))
            w = 1 / (a * u)
            differences = -a * w[:, :, None] * w[:, None] / (q[:, :, None] + q[:, None])
            self._along = self._with(s / q) / a / np.sqrt((u / q).sum())
        else:
            w, self._along = 2 / ((1 - s) * (1 + s)), 0 * parts
            differences = w[:, :, None] * w[:, None] / 2
        self.value, self.gradient = float(np.log(w).sum()), self._with(w * s)
        # The divided differences are of w, in σ².
        self._w, self._s, self._differences = w, s, differences

    def _with(self, sizes: Array) -> Array:
        return (self._U * sizes[:, None]) @ self._Vt[:, : sizes.shape[1]]

    def root(self, V: Array) -> Array:
        """For each of many stacks, a vector whose squared length is the curvature along it."""
        w, s, p = self._w, self._s, self._w.shape[1]
        M = self._U.mT @ V @ self._Vt.mT
        square, image = M[..., :p], np.sqrt(w)[..., None] * M
        image[..., :p] = 0
        for sign in (1, -1):
            sums = s[..., None] + sign * s[:, None]
            curvature = abs(w[..., None] + w[:, None] + self._differences * sums**2) / 2
            image[..., :p] += np.sqrt(curvature) * (square + sign * square.mT) / 2
        return np.column_stack([image.reshape(len(V), -1), (V * self._along).sum(axis=(1, 2, 3))])


class _BarrierPoint(NamedTuple):
    theta: Array
    loss: float
    Q: Array
    gradient: Array
    barrier: Barrier


class _BarrierStep(NamedTuple):
    direction: Array
    slope: float
    loss_gradient: Array  # What the step should leave it at.


class Interior:
    """θ is held in a basis of the classes whose first member, a common shift, moves no loss."""

    def __init__(self, loss: SoftmaxLoss, name: str, normed: slice, start: Array) -> None:
        X, labels, self._weights = loss.data.used_rows()
        self._loss, self._normed, self._start, k = loss, normed, start, start.shape[1]
        self._rows = np.column_stack([dense(X), np.ones(len(labels))])
        self._own, self._basis = labels[:, None] == np.arange(k), helmert(k, full=True)
        self._moving = self._basis * (np.arange(k) > 0)[:, None]
        self._places = _cut(name, np.arange(start.size).reshape(start.shape)[normed])
        self._adds = name not in ("max", "spectral")
        self._units = np.kron(np.eye(len(start)), self._basis)[:, self._places]

    def _at(self, theta: Array, radius: float) -> _BarrierPoint:
        logs = log_softmax(self._rows @ theta @ self._moving, axis=1)
        wrong = (Q := np.exp(logs)) * ~self._own
        missed = wrong.sum(axis=1)
        losses = np.where(missed < 0.5, -np.log1p(-missed.clip(0, 0.5)), -logs[self._own])
        residuals = self._weights[:, None] * (wrong - self._own * missed[:, None])
        gradient = (self._rows.T @ (residuals @ self._moving.T)).ravel()
        barrier = Barrier((theta @ self._basis).ravel()[self._places] / radius, self._adds)
        return _BarrierPoint(theta, float(self._weights @ losses), Q, gradient, barrier)

    def _barrier_gradient(self, at: _BarrierPoint, radius: float) -> Array:
        return np.tensordot(self._units, at.barrier.gradient, 3) / radius

    def _step(self, at: _BarrierPoint, radius: float, weight: float) -> _BarrierStep:
        """Newton's step, from a QR factor of the stacked square roots of the two Hessians."""
        spread = self._moving.T - (at.Q @ self._moving.T)[:, None]
        spread *= np.sqrt(self._weights[:, None] * at.Q)[..., None]
        loss_root = np.einsum("ij,icb->icjb", self._rows, spread).reshape(at.Q.size, -1)
        barrier_root = at.barrier.root(self._units).T * np.sqrt(weight) / radius
        lengths = np.linalg.norm(loss_root, axis=0)
        floor = np.where(lengths + abs(barrier_root).max(axis=0) > 0, DAMPING * lengths, 1.0)
        R = np.linalg.qr(np.vstack([loss_root, barrier_root, np.diag(floor)]), mode="r")
        barrier_gradient = weight * self._barrier_gradient(at, radius)
        step = -cho_solve((R, False), at.gradient + barrier_gradient, check_finite=False)
        slope = float((at.gradient + barrier_gradient) @ step)
        after = barrier_gradient + barrier_root.T @ (barrier_root @ step)
        shape = at.theta.shape
        return _BarrierStep(step.reshape(shape), slope, -after.reshape(shape) @ self._moving)

    def _probe(self, theta: Array, step: Array, radius: float, weight: float, t: float) -> Probe:
        new = self._at(theta + t * step, radius)
        if np.isinf(new.barrier.value):
            return Probe(np.inf, np.inf, new)
        gradient = new.gradient + weight * self._barrier_gradient(new, radius)
        return Probe(new.loss + weight * new.barrier.value, float(np.vdot(gradient, step)), new)

    def _is_short(self, at: _BarrierPoint, step: Array) -> bool:
        moves = self._rows @ step @ self._moving
        moves -= (at.Q * moves).sum(axis=1, keepdims=True)
        return bool((abs(moves) < MOST_LAST_MOVE)[at.Q > 1e-40].all())

    def solve(self, radius: float, accuracy: float, monitor: Monitor) -> OracleAnswer:
        at = self._at(self._start @ self._basis.T, radius)
        degree = 2 * self._places[..., 0].size  # On the central path, the gap is weight·degree.
        weight, steps = at.loss / degree, 0
        for _ in range(MOST_STEPS):
            step = self._step(at, radius, weight)
            steps += 1
            is_last = weight * degree <= accuracy
            if steps > MOST_CENTRING_STEPS:
                goes_on = False
            elif is_last:
                is_far = -step.slope > CENTRED_AT_LAST * weight
                goes_on = is_far or not self._is_short(at, step.direction)
            else:
                goes_on = -step.slope > CENTRED * weight
            probe = partial(self._probe, at.theta, step.direction, radius, weight)
            value = at.loss + weight * at.barrier.value
            if goes_on and (accepted := line_search(probe, value, step.slope, flatness=0.3)):
                at = accepted.state
            elif is_last or monitor.out_of_time:
                break
            else:
                weight, steps = max(weight / WEIGHT_DIVISOR, 0.99 * accuracy / degree), 0
        theta = at.theta @ self._basis
        return OracleAnswer(theta, self._loss.at(theta), step.loss_gradient)
