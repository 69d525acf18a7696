"""Linear discriminant analysis: Gaussian classes with one pooled covariance.

Forming a covariance squares the condition number. When that would cost digits, a second
pass measures the rows in the first pass's nearly white basis, which recovers them.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Claim, DiscriminantClaim, Matrix
from separatrix.data.arrays import dense, to_host
from separatrix.data.block import Block
from separatrix.data.dataset import Dataset
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.results import Axes, Covariance, Result
from separatrix.models.rules import Softmax
from separatrix.native import dense_products
from separatrix.solvers.monitor import Monitor

RANK_TOL = 1e-11
ONE_PASS_CONDITION = 1e6
SURE_CONDITION = 1e7  # Of the scaled rows. Past it, the checker decides whether the equations hold.
MAX_SIDE = 20_000  # Of the smaller of rows and columns: the decomposition is dense.


def _add_by_class(block: Block, part: slice, values: Matrix, sums: Array) -> None:
    labels, weights = block.labels[part], block.weights[part]
    if block.xp is np:
        values, labels, weights = map(np.ascontiguousarray, (values, labels, weights))
        dense_products.add_by_class(values, labels, weights, sums)
    else:
        classes = block.xp.arange(len(sums), device=labels.device)
        sums += to_host(block.xp.where(classes[:, None] == labels, weights, 0.0) @ values)


def _centred(block: Block, means: Array) -> Iterator[tuple[slice, Matrix]]:
    centres = block.put(means)
    for part, rows in block.dense_tiles():
        yield part, rows - block.pick(centres, block.labels[part])


def _class_sums(block: Block, k: int) -> Array:
    sums = np.zeros((k, block.width - 1))
    for part, rows in block.dense_tiles():
        _add_by_class(block, part, rows, sums)
    return sums


def _deviations(block: Block, means: Array) -> Array:
    """For each class, the weighted sums of x − μ and of its square."""
    sums = np.zeros((2, *means.shape))
    for part, rows in _centred(block, means):
        _add_by_class(block, part, rows, sums[0])
        rows *= rows
        _add_by_class(block, part, rows, sums[1])
    return sums


def _weighted(block: Block, means: Array, factors: Array) -> Iterator[Matrix]:
    roots = block.xp.sqrt(block.weights * block.pick(block.put(factors), block.labels))
    for part, rows in _centred(block, means):
        rows *= roots[part, None]
        yield rows


def _scatter(block: Block, means: Array, factors: Array, basis: Array | None) -> Array:
    total = 0.0
    for rows in _weighted(block, means, factors):
        rows = rows if basis is None else rows @ block.put(basis)
        total += rows.T @ rows
    return to_host(total)


def _rows(block: Block, means: Array, factors: Array) -> list[Array]:
    return [to_host(rows) for rows in _weighted(block, means, factors)]


def _one_class(block: Block, c: int) -> Block:
    return block.select(block.xp.nonzero(block.labels == c)[0])


def _fourth_moment(block: Block, means: Array, inverse_variance: Array) -> float:
    total = 0.0
    for part, rows in _centred(block, means):
        total += float(block.weights[part] @ (rows**2 @ block.put(inverse_variance)) ** 2)
    return total


def _ledoit_wolf(data: Dataset, means: Array, variances: Array) -> tuple[Array, Array]:
    """Each class's shrinkage intensity and target, on its own standardised columns."""
    d, intensities, targets = data.n_features, [], []
    for c, n in enumerate(data.totals):
        blocks, factors = data.blocks.derive(_one_class, c), np.full(len(means), 1 / n)
        unit = np.where(variances[c] > 0, variances[c], 1.0)
        if d > data.n_used:
            rows = np.vstack(blocks.sum(_rows, means, factors)) / np.sqrt(unit)
            energy = float(((rows @ rows.T) ** 2).sum())
        else:
            energy = float(
                (blocks.sum(_scatter, means, factors, None) ** 2 / unit / unit[:, None]).sum()
            )
        level = float((variances[c] > 0).mean())
        distance = energy - d * level**2
        noise = (blocks.sum(_fourth_moment, means, 1 / unit) / n - energy) / n
        intensities.append(float(np.clip(noise / distance, 0, 1)) if distance > 1e-12 * d else 0.0)
        targets.append(level * unit)
    return np.array(intensities), np.array(targets)


def _wide_spectrum(rows: Array) -> tuple[Array, Array]:
    """From the rows' Gram matrix, if each direction is then either clear or lost in rounding."""
    turned = np.linalg.eigh(rows @ rows.T)[1].T @ rows
    values = np.sqrt(np.einsum("ij,ij->i", turned, turned))
    is_clear = values > values.max() / 100
    if values[~is_clear].max(initial=0) <= 1e-14 * values.max():
        return values[is_clear], turned[is_clear].T / values[is_clear]
    _, values, Vt = np.linalg.svd(rows, full_matrices=False)
    return values, Vt.T


def _spectrum(data: Dataset, means: Array, factors: Array, inverse: Array) -> tuple[Array, Array]:
    """Singular values and right vectors of the centred rows, with columns scaled by `inverse`."""
    if data.n_features > data.n_used:
        rows = np.vstack(data.blocks.sum(_rows, means, factors)) * inverse
        return _wide_spectrum(rows)
    varies = inverse > 0
    scatter = data.blocks.sum(_scatter, means, factors, None) * inverse * inverse[:, None]
    squares, rotation = np.linalg.eigh(scatter[varies][:, varies])
    V = np.zeros((len(inverse), len(squares)))
    V[varies] = rotation
    if not len(squares) or squares[0] * ONE_PASS_CONDITION >= squares[-1]:
        return np.sqrt(abs(squares)), V
    rough = np.sqrt(np.maximum(squares, 1e-14 * squares[-1]))
    white = data.blocks.sum(_scatter, means, factors, inverse[:, None] * V / rough)
    squares, rotation = np.linalg.eigh(white)
    _, values, Vt = np.linalg.svd(np.sqrt(np.maximum(squares, 0))[:, None] * rotation.T * rough)
    return values, V @ Vt.T


@dataclass(frozen=True)
class _Whitener:
    """Σ^(−1/2) in scaled columns: from the spectrum, and a flat level outside its vectors."""

    values: Array
    V: Array
    outside: float

    def __call__(self, M: Array) -> Array:
        inside = M @ self.V
        return (inside / self.values) @ self.V.T + self.outside * (M - inside @ self.V.T)


def _priors(given: Any, data: Dataset) -> Array:
    if given is None:
        return data.totals / data.total_weight
    priors = np.asarray(given, dtype=float)
    if priors.shape != data.totals.shape:
        raise ValueError(
            f"There are {len(data.totals)} classes, but priors has the shape {priors.shape}."
        )
    if not ((priors > 0) & np.isfinite(priors)).all():
        raise ValueError("priors must be positive.")
    if abs(priors.sum() - 1) > 1e-5:
        warnings.warn("The priors do not sum to 1, so they were rescaled.", stacklevel=6)
    return priors / priors.sum()


def _warn_of_separating_columns(data: Dataset, columns: Array) -> None:
    if len(columns):
        names = ", ".join(data.name(int(j)) for j in columns[:10]) + (
            " and more" if len(columns) > 10 else ""
        )
        warnings.warn(
            f"There is zero within-class variance in {names}, which differs between the classes "
            "and so separates them. LDA leaves it out; set shrinkage to use it.",
            stacklevel=6,
        )


@dataclass(frozen=True)
class DiscriminantSpec(Spec):
    estimator = "LinearDiscriminantAnalysis"
    shrinkage: float | str | None = None
    priors: Any = None
    tol: float = RANK_TOL
    solver: str = "svd"
    store_covariance: bool = False
    n_components: int | None = None
    covariance_estimator: Any = None

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        if (self.n_components or 0) > min(len(data.classes) - 1, data.n_features):
            raise ValueError("n_components cannot be larger than min(n_features, n_classes - 1).")
        monitor.tol = DiscriminantClaim.loosest_tol
        return _solve(self, data)

    @property
    def is_uncentred(self) -> bool:
        """Whether the priors weigh the classes' covariances, and the means are not centred."""
        return self.solver in ("lsqr", "eigen")

    def states(self, model: Model, claim: Claim) -> bool:
        if not isinstance(claim, DiscriminantClaim) or model.rule != Softmax():
            return False
        shown: Any = self.priors if self.priors is None else np.asarray(self.priors, dtype=float)
        shown, amount = shown if shown is None else shown / shown.sum(), self.shrinkage or 0
        if self.covariance_estimator is not None:
            is_shrunk = claim.covariance is not None
        else:
            is_shrunk = claim.covariance is None and bool(amount or not claim.target.any())
            is_shrunk &= amount == "auto" or bool((claim.kept == 1 - float(amount)).all())
        has_priors = np.array_equal(shown, np.asarray(claim.priors))
        is_solver = claim.is_centred or self.is_uncentred  # The first release always centred.
        return has_priors and is_shrunk and is_solver and claim.rank_tol == self.tol


def _class_moments(data: Dataset) -> tuple[Array, Array]:
    totals = data.totals[:, None]
    means = data.blocks.sum(_class_sums, len(totals)) / totals
    correction, squares = data.blocks.sum(_deviations, means) / totals
    means += correction
    variances = np.maximum(squares - correction**2, 0)
    variances[np.sqrt(variances) <= 1e-15 * abs(means)] = 0
    return means, variances


def _shrinkage(
    spec: DiscriminantSpec, data: Dataset, means: Array, variances: Array, shares: Array
) -> tuple[Array, Array]:
    """What is kept of each class's covariance, and the diagonal that is added to their mean."""
    if spec.shrinkage == "auto":
        intensities, targets = _ledoit_wolf(data, means, variances)
        return 1 - intensities, (shares * intensities) @ targets
    amount = float(spec.shrinkage or 0)
    return np.full(len(means), 1 - amount), np.full(
        data.n_features, amount * (shares @ variances).mean()
    )


def _estimated(estimator: Any, data: Dataset, groups: Array, shares: Array) -> Array:
    """The mean of a user's estimates for some groups of the rows."""
    data.require_memory("covariance_estimator")
    if not hasattr(estimator, "fit") or (data.weights % 1).any():
        raise ValueError("covariance_estimator needs a fit method, and weights that are whole.")
    rows, total = np.repeat(np.arange(len(groups)), data.weights.astype(int)), 0.0
    for group, share in enumerate(shares):
        estimator.fit(dense(data.rows(rows[groups[rows] == group])))
        if not hasattr(estimator, "covariance_"):
            raise ValueError(f"{type(estimator).__name__} does not have a covariance_ attribute.")
        total += share * estimator.covariance_
    return np.asarray(total)


def _as_one_class(block: Block) -> Block:
    return replace(block, labels=block.xp.zeros_like(block.labels))


def _total_covariance(spec: DiscriminantSpec, data: Dataset) -> Array:
    if spec.covariance_estimator is not None:
        return _estimated(spec.covariance_estimator, data, 0 * data.labels, np.ones(1))
    data = replace(
        data, blocks=data.blocks.derive(_as_one_class), totals=data.totals.sum(keepdims=True)
    )
    means, variances = _class_moments(data)
    kept, target = _shrinkage(spec, data, means, variances, np.ones(1))
    return data.blocks.sum(_scatter, means, kept / data.totals, None) + np.diag(target)


def _solve(spec: DiscriminantSpec, data: Dataset) -> Draft:
    data, k, d = data.centred(), len(data.classes), data.n_features
    if min(data.n_used, d) > MAX_SIDE or (d > data.n_used and d * data.n_used > MAX_SIDE**2):
        raise ValueError(
            f"LDA is dense, and {data.n_used:,} rows by {d:,} columns is past its limit: "
            f"{MAX_SIDE:,} columns, or {MAX_SIDE**2:,} entries if columns outnumber rows."
        )
    priors, (means, variances) = _priors(spec.priors, data), _class_moments(data)
    shares, given = priors if spec.is_uncentred else data.totals / data.total_weight, None
    (kept, target), pooled = _shrinkage(spec, data, means, variances, shares), shares @ variances
    if spec.covariance_estimator is not None:
        given, kept = _estimated(spec.covariance_estimator, data, data.labels, shares), 0 * kept
        pooled = given.diagonal()
    factors, rank_tol = kept * shares / data.totals, spec.tol
    is_shrunk = bool(target.all())
    scale = np.sqrt(target if is_shrunk else pooled)
    inverse = (scale > 0) / np.where(scale > 0, scale, 1.0)
    if given is None:
        values, V = _spectrum(data, means, factors, inverse)
    else:
        squares, V = np.linalg.eigh(given * inverse * inverse[:, None])
        values = np.sqrt(squares * (squares > 1e-14 * d))
    if is_shrunk:
        whiten, span = _Whitener(np.sqrt(values**2 + 1), V, 1.0), None
    else:
        spreads = values > max(rank_tol, 1e-15 * d)
        whiten = _Whitener(values[spreads], V[:, spreads], 0.0)
        span = None if spreads.sum() == (scale > 0).sum() else whiten.V
        differs = np.ptp(means, axis=0) > 1e-13 * abs(means).max(axis=0)
        _warn_of_separating_columns(data, np.flatnonzero((scale == 0) & differs))

    centre, shift = priors @ means, np.zeros(d) if data.shift is None else data.shift
    origin = -shift if spec.is_uncentred and k > 2 else centre
    white = whiten((means - centre) * inverse)
    coef = whiten(whiten((means - origin) * inverse)) * inverse
    intercept = np.log(priors) - (coef * (means + origin)).sum(axis=1) / 2
    if k == 2:
        coef, intercept = coef[1:] - coef[:1], intercept[1:] - intercept[:1]
    if spec.solver == "eigen":  # The total covariance against the pooled one, in every direction.
        total = whiten(whiten(_total_covariance(spec, data) * inverse * inverse[:, None]).T)
        gains, directions = (part[..., ::-1].T for part in np.linalg.eigh(total))
        gains = gains[: d if is_shrunk else len(whiten.values)] - 1
        count = len(gains)
    else:
        _, spreads, directions = np.linalg.svd(
            np.sqrt(priors)[:, None] * white, full_matrices=False
        )
        gains, count = spreads**2, min(max(int((spreads > 1e-10 * spreads[0]).sum()), 1), k - 1)
    scalings = (whiten(directions[:count]) * inverse).T
    scalings *= np.where((means[0] - centre) @ scalings < 0, -1, 1)  # The first class scores high.
    ratios = (gains / (gains.sum() or 1))[: spec.n_components or min(k - 1, d)]
    rank = d if is_shrunk else len(whiten.values)
    results: tuple[Result, ...] = (
        Axes(means + shift, priors, centre + shift, scalings, ratios, rank),
    )
    if given is not None:
        results += (Covariance(given),)
    elif spec.store_covariance or spec.is_uncentred:
        results += (Covariance(data.blocks.sum(_scatter, means, factors, None) + np.diag(target)),)
    intercept = intercept - (coef * shift).sum(axis=1)
    shown = None if spec.priors is None else priors
    is_sure = whiten.values.max(initial=0) <= SURE_CONDITION * whiten.values.min(initial=np.inf)
    return Draft(
        Model(data.classes, d, Softmax(), coef, intercept, results=results),
        DiscriminantClaim(shown, kept, rank_tol, target, scale, span, not spec.is_uncentred, given),
        primal=0.0,
        dual=0.0,
        doubtful=not (is_sure and np.isfinite(intercept).all()),
    )
