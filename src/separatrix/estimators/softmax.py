"""Softmax regression with any norm and any growth."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from separatrix.certificate import Growth, Norm
from separatrix.data.checks import ClassWeight
from separatrix.estimators.base import Probabilistic
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.logistic.any_norm import NormSpec


@dataclass(repr=False, eq=False)
class SoftmaxRegression(Probabilistic):
    """The certified global minimiser of L(θ) + lam·R(‖θ‖), with one row of θ for each class.

    `norm` is "frobenius", "l1", "max", "group", "nuclear", "spectral" or a `Norm`. `growth`
    is a power p > 0, or any increasing callable R with R(0) = 0. `lam="auto"` lowers λ until
    the classes are separated, and raises `NotSeparableError` if they cannot be.

    After fitting: `lam_`, `loss_`, `separates_`, and `lam_bound_`, below which every
    minimiser separates the classes (None if this θ does not).
    """

    _spec = NormSpec
    lam: float | Literal["auto"] = 1.0
    norm: str | Norm = "frobenius"
    growth: Growth = 2
    penalize_intercept: bool = True
    _: KW_ONLY
    class_weight: ClassWeight = None
    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        if self.lam != "auto":
            check_number("lam, unless it is 'auto',", self.lam, 0, ends="()")
        check_choice("penalize_intercept", self.penalize_intercept, (True, False))
