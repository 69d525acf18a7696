"""Errors that are answers about the data, and the limits past which input is refused."""

from typing import Any

from separatrix.printing import for_stdout

MAX_FEATURES = 50_000_000
MAX_CLASSES = 5_000
MAX_COEFFICIENTS = 200_000_000
MAX_LEVELS = 10_000
MAX_MAGNITUDE = 1e100  # Sums of squares must stay finite.
MAX_UNPENALIZED_COEFFICIENTS = 8_000  # The proof needs the whole Hessian.
MAX_INFERENCE_COEFFICIENTS = 2_000  # Firth's fit and each profile form the Hessian many times.
MAX_MATCHED_WORK = 100_000_000  # Over all sets: rows times cases, or controls if they are fewer.
MAX_SEPARATION_ENTRIES = 100_000_000
MAX_WIDE_SOFT_ENTRIES = 50_000  # The proof that such rows are separated needs an exact null space.
MAX_WITNESS_CELLS = 400_000_000  # Of a dense matrix in a proof that classes overlap.
MAX_MODEL_BYTES = 8 << 30
MAX_UNPACKED_BYTES = 1 << 30
MAX_CELL = 10_000  # Characters.


class _Proved(ValueError):
    def __init__(self, message: str, separability: Any = None) -> None:
        super().__init__(message)
        self.separability = separability

    def __str__(self) -> str:
        return for_stdout(super().__str__())


class NotSeparableError(_Proved):
    """Raised when a fit needs separable classes, as a hard margin does, and they are not.

    It is a `ValueError`.

    Parameters
    ----------
    message : str
        What was found, and what to try.
    separability : Separability, optional
        The proof.

    Attributes
    ----------
    separability : Separability or None
        The proof, which `verify` can check. It is None under a kernel, where the error means
        only that any margin is too thin for float64.

    Examples
    --------
    >>> from separatrix import SVC, NotSeparableError
    >>> try:
    ...     SVC(C=float("inf"), kernel="linear").fit([[0], [1], [2]], [0, 1, 0])
    ... except NotSeparableError as error:
    ...     print(error.separability.conflict_rows)
    [0 1 2]
    """


class SeparationError(_Proved):
    """Raised when an unpenalised fit has no finite optimum, because of separation.

    It is a `ValueError`. Use a finite C, or Firth's fit.

    Parameters
    ----------
    message : str
        What was found, and what to try.
    separability : Separability, optional
        The proof.

    Attributes
    ----------
    separability : Separability
        The proof, which `verify` can check.

    Examples
    --------
    >>> from separatrix import LogisticRegression, SeparationError
    >>> try:
    ...     LogisticRegression(C=float("inf")).fit([[0], [1], [2]], [0, 0, 1])
    ... except SeparationError as error:
    ...     print(error.separability.kind)
    complete
    """


class OneClassError(ValueError):
    """Only one of `classes` has any weight: the one numbered `only`."""

    def __init__(self, message: str, classes: Any = (), only: int = 0) -> None:
        super().__init__(message)
        self.classes, self.only = classes, only


class MissingExtraError(ImportError):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the optional extra '{extra}'. Run pip install 'separatrix[{extra}]' "
            "in this environment, which adds only the missing packages."
        )
