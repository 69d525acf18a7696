"""Plain records: what was minimised, and the evidence that the minimum was reached."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # Dense or sparse, in any array namespace.
Status: TypeAlias = Literal[
    "optimal",
    "stationary",
    "at infinity",
    "time limit",
    "iteration limit",
    "rounding limit",
    "uncertified",
]
Intercept: TypeAlias = Literal["free", "penalized", "none"]
Growth: TypeAlias = float | Callable[[float], float]
# Each call streams the raw data once, as (float64 rows, class numbers, weights). Soft labels are a
# table in place of the numbers, with each class's share.
Chunks: TypeAlias = Callable[[], Iterable[tuple[Matrix, Array, Array]]]


@runtime_checkable
class Norm(Protocol):
    """The interface of a custom norm for `SoftmaxRegression`.

    It is a norm on θ, a matrix with one row for each class and the intercepts in its last column.
    Any object with these three methods will do. The certificate assumes that they are correct.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SoftmaxRegression
    >>> class Euclidean:
    ...     def value(self, theta):
    ...         return np.linalg.norm(theta)
    ...     def dual(self, gradient):
    ...         return np.linalg.norm(gradient)
    ...     def project(self, theta, radius):
    ...         length = self.value(theta)
    ...         return theta if length <= radius else theta * radius / length
    >>> X, y = load_iris(return_X_y=True)
    >>> SoftmaxRegression(norm=Euclidean()).fit(X, y).certificate_.status
    'optimal'
    """

    def value(self, theta: Array) -> float:
        """Compute the norm.

        Parameters
        ----------
        theta : ndarray
            The parameters θ.

        Returns
        -------
        float
            The norm of θ.
        """

    def dual(self, gradient: Array) -> float:
        """Compute the dual norm.

        Parameters
        ----------
        gradient : ndarray
            A matrix G of θ's shape.

        Returns
        -------
        float
            The largest ⟨G, θ⟩ over the unit ball.
        """

    def project(self, theta: Array, radius: float) -> Array:
        """Project onto a ball of this norm.

        Parameters
        ----------
        theta : ndarray
            The parameters θ.
        radius : float
            The ball's radius.

        Returns
        -------
        ndarray
            The point of the ball that is nearest to θ in Euclidean distance.
        """


@dataclass(frozen=True)
class Kernel:
    name: str = "linear"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Matrix, Matrix], Matrix] | None = None

    @property
    def is_semidefinite(self) -> bool:
        """Whether duality applies. A user's own kernel values are taken on trust."""
        is_indefinite = self.name == "sigmoid" or (self.name == "poly" and self.coef0 < 0)
        return not is_indefinite and self.gamma >= 0 and self.degree >= 0

    @property
    def is_users(self) -> bool:
        return self.name in ("precomputed", "callable")

    def __str__(self) -> str:
        gamma = f", gamma = {self.gamma:.6g}" * (self.name in ("rbf", "poly", "sigmoid"))
        shape = f", degree {self.degree}, coef0 = {self.coef0:g}" * (self.name == "poly")
        return f"{self.name} kernel{gamma}{shape}"


INTERCEPTS = {"free": "", "penalized": ", intercept included", "none": ", without an intercept"}


class Claim:
    """What a certificate asserts. As text, it names the problem."""

    has_objective: ClassVar[bool] = True  # Otherwise its gap is the residual of some equations.
    loosest_tol: ClassVar[float] = 1e-2  # That a model may set for its own check.
    has_labels: ClassVar[bool] = True  # Otherwise every row is in the second class.
    has_sets: ClassVar[bool] = False  # Whether each row ends in the number of its matched set.
    has_targets: ClassVar[bool] = False  # Whether the labels are a table, with one column a target.
    has_offset = False  # Whether each row comes with one more column a score, which is added to it.

    @property
    def success(self) -> Status:
        return "optimal"

    @property
    def takes_soft_labels(self) -> bool:
        return False

    def assumptions(self) -> list[str]:
        return []

    def separation(self) -> "SeparationProof | None":
        """The proof, if the claim is about a limit and not an optimum."""
        return None

    def outside_proof(self) -> str:
        """A sentence on what a reader might wrongly take to be proved too."""
        return ""

    def user_code(self) -> str | None:
        """The part, if any, that is the user's own code."""
        return None

    def widened(self, spread: Callable[[Array], Array]) -> Self:
        """The claim with `spread` applied to each table that is shaped like [W b].

        That adds the zeros of empty columns, or makes the table sparse while a model is stored.
        """
        return self

    def convexity(self) -> float:
        """The least curvature of the objective in the coefficients."""
        return 0.0

    def standard_deviations(self) -> Array | None:
        """Those that the claim takes the columns to have, class weights aside."""
        return None

    def passes(self) -> int:
        """About how many times the checker multiplies the rows by a model."""
        return 1


@dataclass(frozen=True)
class ColumnTerms:
    """How a penalty treats each column. None stands for no difference between them.

    With U_j = scale_j·W_j, the ridge weighs factor_j·‖U_j‖²/2 and the lasso factor_j·‖U_j‖₁; or,
    with groups, which are numbered from zero, factor_g·√(columns in g)·‖U_g‖. Bounds are on W.
    """

    factors: Array | None = None
    groups: Array | None = None
    lower: Array | None = None
    upper: Array | None = None
    scale: Array | None = None

    def names(self) -> list[str]:
        words = ("penalty factors", "groups", "bounds", "", "standardised columns")
        pairs = zip(words, vars(self).values(), strict=True)
        return [word for word, value in pairs if word and value is not None]


PLAIN = ColumnTerms()


@dataclass(frozen=True)
class LogisticClaim(Claim):
    """θ minimises L(θ) + ridge·‖W‖²/2 + lasso·‖W‖₁, where W holds b if b is penalised.

    The dual point is the table of probabilities under `dual_point`, which has one row a
    score and the intercept last. Each column of `aliases` is a combination of the features
    that vanishes to rounding; its last non-zero entry names a feature left out of the fit.
    """

    ridge: float
    lasso: float
    intercept: Intercept
    dual_point: Array = field(repr=False)
    aliases: Array | None = field(default=None, repr=False)
    terms: ColumnTerms = field(default=PLAIN, repr=False)
    has_offset: bool = False

    def __str__(self) -> str:
        total = self.ridge + self.lasso
        penalty = f"C = {1 / total:.6g}" if total else "no penalty"
        penalty += f", l1_ratio = {self.lasso / total:.6g}" if total and self.lasso else ""
        penalty += "".join(
            f", {name}" for name in self.terms.names() + ["an offset"] * self.has_offset
        )
        return f"softmax regression with {penalty}{INTERCEPTS.get(self.intercept)}"

    @property
    def takes_soft_labels(self) -> bool:
        return type(self) is LogisticClaim  # Its kin rest on each row having one class.

    def assumptions(self) -> list[str]:
        return [] if self.aliases is None else ["the aliased columns may be left out"]

    def widened(self, spread: Callable[[Array], Array]) -> Self:
        return replace(self, dual_point=spread(self.dual_point))

    def standard_deviations(self) -> Array | None:
        return self.terms.scale

    def convexity(self) -> float:
        factors, scale = (
            1.0 if each is None else each for each in (self.terms.factors, self.terms.scale)
        )
        return self.ridge * float(np.min(factors * np.square(scale)))


@dataclass(frozen=True)
class AdditiveClaim(LogisticClaim):
    """The same, on the features that the model's `Basis` makes of each row's cells."""

    def __str__(self) -> str:
        bounds = ", monotone" * (self.terms.lower is not None)
        width = self.dual_point.shape[1] - 1
        return f"an additive model{bounds}, with {width:,} features and C = {1 / self.ridge:.6g}"

    def outside_proof(self) -> str:
        return (
            "The proof is of the fit to the recorded features. The choice of their knots, "
            "pairs and penalties is not part of it."
        )

    def convexity(self) -> float:
        return 0.0  # No user reads these coefficients, so their distance is of no use.

    def passes(self) -> int:
        return self.dual_point.shape[1] // 30 + 1


@dataclass(frozen=True)
class FirthClaim(LogisticClaim):
    """θ solves Firth's modified score equations: the gradient of L − ½ log
    det(information) is zero.

    The residual is in standard errors. The objective need not be convex, so no gap applies.
    """

    has_objective = False

    @property
    def success(self) -> Status:
        return "stationary"

    def __str__(self) -> str:
        return (
            "Firth's equations" + INTERCEPTS[self.intercept] + ", with an offset" * self.has_offset
        )


@dataclass(frozen=True)
class LimitClaim(LogisticClaim):
    """The classes are in quasi-complete separation, and θ lies so far along the direction of
    `proof` that the score equations hold. The proof leaves out the aliased columns.
    """

    proof: "SeparationProof | None" = field(default=None, repr=False)
    has_objective = False

    @property
    def success(self) -> Status:
        return "at infinity"

    def separation(self) -> "SeparationProof | None":
        return self.proof

    def __str__(self) -> str:
        return f"the limit of {super().__str__()}, under quasi-complete separation"


@dataclass(frozen=True)
class TargetsClaim(Claim):
    """Each row of θ minimises its own target's two-class loss + ridge·‖w‖²/2.

    The dual points are the model's own probabilities. A target that is always 0, or always 1, has
    no coefficients and an intercept of ∓1e30. A certificate has the bounds of the widest gap.
    """

    ridges: Array = field(repr=False)
    intercept: Intercept
    has_targets = True

    def __str__(self) -> str:
        low, high, m = 1 / self.ridges.max(), 1 / self.ridges.min(), len(self.ridges)
        penalty = f"C = {low:.6g}" if low == high else f"C from {low:.6g} to {high:.6g}"
        targets = "1 target" if m == 1 else f"each of {m:,} targets"
        return f"logistic regression for {targets}, with {penalty}{INTERCEPTS.get(self.intercept)}"


def kept_columns(d: int, aliases: Array | None, has_intercept: bool) -> Array:
    """Which of the d features, and then the intercept, a claim with these aliases fits."""
    kept = np.append(np.ones(d, dtype=bool), has_intercept)
    for alias in () if aliases is None else aliases.T:
        kept[np.flatnonzero(alias[:-1])[-1]] = False
    return kept


@dataclass(frozen=True)
class LikelihoodClaim(Claim):
    """θ maximises a likelihood, or with `proof` comes within the gap of its limit.

    `dual_point` has the shape of θ, and is at the optimum, or at the finite part of the limit.
    `aliases` are as in a `LogisticClaim`, and the proof leaves out those columns.
    """

    dual_point: Array = field(repr=False)
    aliases: Array | None = field(default=None, repr=False)
    proof: "SeparationProof | None" = field(default=None, repr=False)
    has_offset: bool = False
    problem: ClassVar[str]

    def __str__(self) -> str:
        problem = self.problem + " with an offset" * self.has_offset
        return f"the limit of {problem}, under quasi-complete separation" if self.proof else problem

    @property
    def success(self) -> Status:
        return "at infinity" if self.proof else "optimal"

    def assumptions(self) -> list[str]:
        return [] if self.aliases is None else ["the aliased columns may be left out"]

    def separation(self) -> "SeparationProof | None":
        return self.proof

    def passes(self) -> int:
        return 10  # The bound always takes a Hessian.


@dataclass(frozen=True)
class OrderedClaim(LikelihoodClaim):
    """P(y ≤ j) = σ(t_j − x·β). Row j of θ is (β, −t_j), and check/ordered.py has the vectors."""

    problem = "proportional-odds logistic regression"


@dataclass(frozen=True)
class MatchedClaim(LikelihoodClaim):
    """The likelihood is that of the cases, given their number in each set.

    An alias is constant within each set, and check/matched.py has the vectors. The intercept only
    gives the average row the score zero.
    """

    problem = "conditional logistic regression"
    has_sets = True


@dataclass(frozen=True)
class Floor:
    """An unpenalised fit to some rows, or all. Leaving out rows and classes only lowers L."""

    fit: LogisticClaim
    classes: Array
    rows: Array | None = field(repr=False)


@dataclass(frozen=True)
class NormClaim(Claim):
    """θ minimises L(θ) + lam·R(‖θ‖) globally.

    Each dual point gives a line below the least loss at radius t. Between `knots[i]` and
    `knots[i + 1]` the line numbered `lines[i]` is the one to use; -1 is the level line,
    at zero or at the least loss of all, which `floor` then proves. Where float64 cannot
    hold a dual point closely enough, `pulls` has the gradient that each one stands for.
    """

    lam: float
    norm: str | Norm
    growth: Growth
    intercept: Intercept
    dual_points: Array = field(repr=False)
    knots: Array = field(repr=False)
    lines: Array = field(repr=False)
    floor: Floor | None = None
    pulls: Array | None = field(default=None, repr=False)

    def __str__(self) -> str:
        norm = f"the {self.norm} norm" if isinstance(self.norm, str) else "your norm"
        growth = "under your growth" if callable(self.growth) else f"to the power {self.growth:g}"
        penalty = f"lam = {self.lam:.6g} and {norm} {growth}"
        return f"softmax regression with {penalty}{INTERCEPTS.get(self.intercept)}"

    def assumptions(self) -> list[str]:
        own = ["your norm is a norm"] * (not isinstance(self.norm, str))
        own += ["your growth increases"] * callable(self.growth)
        return own + (self.floor.fit.assumptions() if self.floor else [])

    def user_code(self) -> str | None:
        if callable(self.growth):
            return "growth is a Python callable"
        return None if isinstance(self.norm, str) else "norm is a Python object"

    def passes(self) -> int:
        return len(self.dual_points) // 4 + 1


@dataclass(frozen=True)
class MarginClaim(Claim):
    """Each plane minimises ‖w‖²/2 + C·Σ hinge. The model's multipliers are the dual point."""

    C: float
    squared: bool
    intercept: Intercept
    is_l1: bool = False  # Then the penalty is ‖w‖₁.

    def convexity(self) -> float:
        return float(not self.is_l1 and np.inf > self.C)

    def __str__(self) -> str:
        loss = f"C = {self.C:.6g}{' and the squared hinge' * self.squared}"
        loss = "a hard margin" if np.inf == self.C else loss
        return f"an {'L1 ' * self.is_l1}SVM with {loss}{INTERCEPTS.get(self.intercept)}"


@dataclass(frozen=True)
class NuClaim(Claim):
    """Each plane's multipliers, rescaled, minimise ‖Σ α y φ(x)‖²/2.

    Each α lies between zero and its row's weight, and those of a class sum to ν/2 times the pair's
    weight. The plane itself gives the bound from below, so the gap covers it too.
    """

    nu: float

    def __str__(self) -> str:
        return f"a nu-SVM with nu = {self.nu:.6g}"


@dataclass(frozen=True)
class OneClassClaim(NuClaim):
    """The same for one class, whose multipliers sum to ν times its weight as they stand."""

    has_labels = False

    def __str__(self) -> str:
        return f"a one-class SVM with nu = {self.nu:.6g}"


@dataclass(frozen=True)
class JointMarginClaim(Claim):
    """W minimises ‖W‖²/2 + C·Σ max_j (1[j ≠ y] + s_j − s_y), given the model's multipliers.

    With two classes the model holds the difference of W's rows, and class 1's multipliers.
    """

    C: float
    intercept: Intercept

    def __str__(self) -> str:
        loss = "a hard margin" if np.inf == self.C else f"C = {self.C:.6g}"
        return f"Crammer and Singer's SVM with {loss}{INTERCEPTS.get(self.intercept)}"


@dataclass(frozen=True)
class DiscriminantClaim(Claim):
    """Σ·coefᵀ = (μ − μ̄)ᵀ, where Σ = Σ_c kept[c]·scatter_c / N + diag(target).

    Shrinkage sets `kept` and `target`. Without `priors`, they are the classes' shares of N.
    Columns are measured in units of `scale`, which is zero for one that never varies within
    a class. If Σ is singular, the equations hold within `span`, whose columns are
    orthonormal; outside it, no direction spreads by more than `rank_tol`.
    """

    priors: Array | None
    kept: Array
    rank_tol: float
    target: Array = field(repr=False)
    scale: Array = field(repr=False)
    span: Array | None = field(repr=False)
    is_centred: bool = True  # Otherwise μ̄ is zero, and the priors weigh the classes' covariances.
    covariance: Array | None = field(default=None, repr=False)  # A user's estimate, added to Σ.
    has_objective = False
    loosest_tol = 1e-8

    def __str__(self) -> str:
        return "LDA's equations" + " with shrinkage" * bool(self.target.any())

    def assumptions(self) -> list[str]:
        flat = f"directions that spread by under {max(self.rank_tol, 1e-7):g} may be left out"
        shrunk = "the shrinkage is the amount that the model records"
        given = ["the covariance is the estimator's"] * (self.covariance is not None)
        return given + [flat] * (self.span is not None) + [shrunk] * bool(self.target.any())


def relative_gap(primal: float, dual: float) -> float:
    if not np.isfinite(primal) or np.isnan(dual):
        return np.inf
    return max(primal - dual, 0.0) / primal if primal > 0 else 0.0


@dataclass(frozen=True)
class Certificate:
    """An estimator's `certificate_`: the optimal objective lies between `dual` and `primal`.

    Attributes
    ----------
    primal : float
        The model's objective.
    dual : float
        A lower bound on the optimal objective, up to rounding.
    status : str
        "optimal" if the gap is within `tol`; "stationary" for a finished Firth fit; "at
        infinity" under quasi-complete separation; "time limit", "iteration limit" or "rounding
        limit" if the fit stopped short; "uncertified" where duality does not apply.
    tol : float
        The relative gap that the fit aimed for.
    claim : Claim
        What `verify` checks. As a string, it names the problem.
    class_weight : ndarray or None
        The factor for each class, if there were class weights.
    history : ndarray of shape (n_steps, 2)
        For each step, the seconds since the start and the relative gap or its estimate.
    """

    primal: float
    dual: float
    status: Status
    tol: float
    claim: Claim = field(repr=False)
    class_weight: Array | None = field(default=None, repr=False)
    history: Array = field(default_factory=lambda: np.empty((0, 2)), repr=False)

    @property
    def relative_gap(self) -> float:
        """The duality gap, (primal − dual) / primal."""
        return relative_gap(self.primal, self.dual)

    @property
    def succeeded(self) -> bool:
        """Whether the fit reached its tolerance."""
        return self.status == self.claim.success

    def summary(self) -> str:
        """Describe the fit in one line.

        Returns
        -------
        str
            The status, the gap and the tolerance.
        """
        what = "relative gap" if self.claim.has_objective else "relative residual"
        return f"Status: {self.status} ({what} {self.relative_gap:.2g}, tolerance {self.tol:g})"


@dataclass(frozen=True)
class Witness:
    """Positive weights that sum some vectors z = (e_y − e_j) ⊗ (x, 1) to zero.

    A vector is numbered row·(k − 1) + r, counting the rows of positive weight, where j is
    the r-th class other than the row's own.
    The weights need only be close: changing those of `basis` makes the sum exact. Vectors
    in the basis of an earlier witness may join that correction with either sign.
    """

    vectors: Array
    weights: tuple[int, ...]
    basis: Array


@dataclass(frozen=True)
class SeparationProof(Claim):
    """A direction with θ·z ≥ 0 for all z, and witnesses that span every z with θ·z = 0.

    θ lists whole numbers class by class from class 1, intercept last; class 0 scores zero.
    With `direction=None` the proof says only that the classes are not separable.
    """

    fit_intercept: bool
    direction: tuple[int, ...] | None
    witnesses: tuple[Witness, ...]

    @property
    def kind(self) -> str | None:
        if self.direction is None:
            return None
        if not self.witnesses:
            return "complete"
        return "quasi-complete" if any(self.direction) else "overlap"

    def __str__(self) -> str:
        words = {None: "not separable", "overlap": "overlapping"}
        origin = "" if self.fit_intercept else INTERCEPTS["none"]
        return words.get(self.kind, f"in {self.kind} separation") + origin


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`. It is true if the check passed.

    Attributes
    ----------
    ok : bool
        Whether the check passed.
    relative_gap : float or None
        The recomputed gap. None for a separability result, or if the check ended before it.
    reason : str
        The problem that was checked, the outcome, and anything that was assumed.
    distance : float or None
        No coefficient is further than this from the exact optimum's. None unless an L2 penalty
        gives such a bound.
    """

    ok: bool
    relative_gap: float | None
    reason: str
    distance: float | None = None

    def __bool__(self) -> bool:
        return self.ok
