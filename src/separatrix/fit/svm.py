"""Support vector machines: one plane for each pair of classes, or for each class."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Literal

import numpy as np

from separatrix.certificate import Array, Certificate, Kernel, MarginClaim, relative_gap
from separatrix.data.arrays import host_rows
from separatrix.data.dataset import Dataset
from separatrix.errors import MAX_COEFFICIENTS, NotSeparableError
from separatrix.fit.linear_plane import LinearPlane, PlaneFit
from separatrix.fit.verification import settle
from separatrix.models.model import Deferred, Model, Support, pairs
from separatrix.solvers.monitor import Monitor

Sides = tuple[int, int | None]
KERNELS = ("linear", "rbf", "poly", "sigmoid", "precomputed")
MAX_PLANES = 200_000


def resolve_gamma(data: Dataset, gamma: float | Literal["scale", "auto"] | str) -> float:
    if gamma == "auto":
        return 1 / data.n_features
    if gamma == "scale":
        means, variances = data.moments()
        variance = float(variances.mean() + means.var())
        return 1 / (data.n_features * variance) if variance > 0 else 1.0
    return float(gamma)


def _members(labels: Array, weights: Array, sides: Sides) -> Array:
    return np.flatnonzero((weights > 0) & (sides[1] is None or np.isin(labels, np.array(sides))))


def _separability_guard(data: Dataset, sides: Sides, fit_intercept: bool) -> Callable[[], None]:
    @cache
    def require_separable() -> None:
        from separatrix.fit.separability import decide

        names = data.classes.tolist()
        who = "The classes are"
        if len(names) > 2:
            other = "the rest" if sides[1] is None else repr(names[sides[1]])
            who = f"Class {names[sides[0]]!r} and {other} are"
        result = decide(data if len(names) == 2 else data.two_sides(*sides), fit_intercept)
        if not result.separable:
            raise NotSeparableError(
                f"{who} not linearly separable, so no hard margin exists. Use a finite C.", result
            )

    return require_separable


def _support(
    data: Dataset, sides: Sequence[Sides], fits: Sequence[PlaneFit], keep_vectors: bool
) -> Support:
    labels, weights = data.row_facts()
    found = []
    for side, fit in zip(sides, fits, strict=True):
        values = fit.multipliers()
        found.append((_members(labels, weights, side)[values != 0], values[values != 0]))
    rows = np.unique(np.concatenate([numbers for numbers, _ in found]))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    place = np.zeros(len(labels), dtype=int)
    place[rows] = np.arange(len(rows))
    k = len(data.classes)
    dual_coef = np.zeros((k - 1 if sides[0][1] is not None else k, len(rows)))
    for (first, second), (numbers, values) in zip(sides, found, strict=True):
        if second is None:
            dual_coef[first, place[numbers]] = values
        else:  # A vector's row in the table is the number of the other class, skipping its own.
            own = labels[numbers]
            other = first + second - own
            dual_coef[other - (other > own), place[numbers]] = values
    counts = np.bincount(labels[rows], minlength=k).astype(np.int32)
    return Support(rows, counts, dual_coef, data.rows(rows) if keep_vectors else None)


def _assemble(
    data: Dataset,
    sides: Sequence[Sides],
    solve: Callable[[Sides, Monitor], PlaneFit],
    claim: MarginClaim,
    kernel: Kernel,
    estimator: str,
    monitor: Monitor,
) -> Model:
    names, fits, monitors = data.classes.tolist(), [], []
    for side in sides:
        stage = f"{names[side[0]]} against {'the rest' if side[1] is None else names[side[1]]}"
        monitors.append(monitor.part(stage if len(sides) > 1 else None))
        fits.append(solve(side, monitors[-1]))
    worst = int(np.argmax([relative_gap(fit.primal, fit.dual) for fit in fits]))
    primal, dual = fits[worst].primal, fits[worst].dual
    status = monitors[worst].ending(relative_gap(primal, dual))
    if not kernel.is_semidefinite:
        status, dual = "uncertified" if status in ("optimal", "rounding limit") else status, -np.inf
    facts: dict[str, object] = {"n_iter_": np.array([max(f.iterations, 1) for f in fits], np.int32)}
    if len(fits) == 1:
        facts["margin_"] = 2 / np.sqrt(fits[0].square) if fits[0].square > 0 else np.inf
        facts["intercept_interval_"] = np.array(fits[0].interval)
    keep_vectors = estimator == "SVC" and kernel.name != "precomputed"
    support = Deferred(lambda: _support(data, sides, fits, keep_vectors))
    model = Model(
        estimator,
        data.classes,
        data.n_features,
        "pairs" if estimator == "SVC" else "rest",
        np.array([fit.coef for fit in fits]) if kernel.name == "linear" else None,
        np.array([fit.intercept for fit in fits]),
        Certificate(primal, dual, status, monitor.tol, claim, data.class_weight, monitor.history),
        kernel,
        support.value if data.blocks.can_copy and data.X is not None else support,
        facts=facts,
    )
    if kernel.is_semidefinite and any(fit.doubtful for fit in fits) and not monitor.out_of_time:
        return settle(model, data, monitors[worst])
    return model


def fit_svc(
    data: Dataset,
    C: float,
    kernel: Kernel,
    monitor: Monitor,
    use_smo: bool = False,
    cache_bytes: float = 200 << 20,
    shrinking: bool = True,
) -> Model:
    k = len(data.classes)
    planes = k * (k - 1) // 2
    if planes > MAX_PLANES or (
        kernel.name == "linear" and planes * data.n_features > MAX_COEFFICIENTS
    ):
        raise ValueError(
            f"{k:,} classes need {planes:,} one-against-one planes, past the limits of "
            f"{MAX_PLANES:,} planes and {MAX_COEFFICIENTS:,} coefficients. Use LinearSVC."
        )
    use_smo = use_smo or kernel.name != "linear"
    if use_smo:
        data.require_memory("SMO, which every kernel but the linear one uses,")
    if kernel.name == "precomputed" and data.X.shape[0] != data.n_features:
        raise ValueError(
            f"A precomputed kernel must be a square matrix, not of shape {data.X.shape}."
        )
    centred = data if use_smo else data.centred()

    def solve(sides: Sides, monitor: Monitor) -> PlaneFit:
        guard = _separability_guard(data, sides, True)
        if not use_smo:
            return LinearPlane(centred, sides, C, False, True).fit(monitor, guard)
        from separatrix.fit.kernel_plane import fit_kernel_plane

        if kernel.name == "linear" and np.isinf(C):
            guard()
        rows = _members(data.labels, data.weights, sides)
        X = host_rows(data.X) if len(rows) == len(data.labels) else data.rows(rows)
        if kernel.name == "precomputed" and len(rows) < len(data.labels):
            X = X[:, rows]
        y = np.where(data.labels[rows] == sides[0], 1.0, -1.0)
        smo = partial(fit_kernel_plane, X, y, data.weights[rows], C, kernel, cache_bytes, shrinking)
        if kernel.name != "linear":
            return smo(monitor)
        # SMO sees only inner products. Where they lose too many digits, the rows still have them.
        with suppress(NotSeparableError):
            fit = smo(monitor)
            rounding = 1e-16 * (np.abs(X).T @ abs(fit.multipliers())).max()
            if monitor.limit or not (fit.doubtful or rounding > 1e-10 * np.sqrt(fit.square)):
                return fit
        return LinearPlane(data.centred(), sides, C, False, True).fit(monitor, guard)

    return _assemble(data, pairs(k), solve, MarginClaim(C, False, "free"), kernel, "SVC", monitor)


def fit_linear_svc(
    data: Dataset, C: float, squared: bool, fit_intercept: bool, monitor: Monitor
) -> Model:
    k = len(data.classes)
    centred = data.centred() if fit_intercept else data

    def solve(sides: Sides, monitor: Monitor) -> PlaneFit:
        plane = LinearPlane(centred, sides, C, squared, fit_intercept)
        return plane.fit(monitor, _separability_guard(data, sides, fit_intercept))

    sides: list[Sides] = [(1, 0)] if k == 2 else [(c, None) for c in range(k)]
    claim = MarginClaim(C, squared, "free" if fit_intercept else "none")
    return _assemble(data, sides, solve, claim, Kernel(), "LinearSVC", monitor)
