"""Comparing a fit with a smaller one, whose columns it spans."""

import numpy as np

from separatrix.certificate import Array
from separatrix.inference.analysis import Analysis
from separatrix.readers.schema import Data
from separatrix.solvers.likelihood.method import complement

OUTSIDE = 1e-6  # The most that a column of unit length may lie outside the larger fit's span.
NEGLIGIBLE = 1e-7  # A coefficient's part in a constraint, for columns of unit length.


def _is_same(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-12, atol=0)


def require_same_rows(larger: Data, smaller: Data) -> None:
    if len(larger.lines) != len(smaller.lines):
        raise ValueError(
            f"The fits have different rows: {larger.count_rows():,} and "
            f"{smaller.count_rows():,}. If one dropped rows with missing cells, "
            "fit both to the complete rows."
        )
    if not np.array_equal(np.asarray(larger.y), np.asarray(smaller.y)):
        raise ValueError("The fits have different outcomes, or different rows.")
    weights = [table.sample_weight for table in (larger, smaller)]
    if not _is_same(*weights):
        raise ValueError("The fits have different weights.")
    if not _is_same(*(t.X[:, -1] if t.schema.has_offset else None for t in (larger, smaller))):
        raise ValueError("The fits have different offsets.")


def _constraints(larger: Analysis, smaller: Analysis) -> Array:
    """The combinations of the larger fit's entries that the smaller fit holds at zero."""
    wide, narrow = larger.design.likelihood, smaller.design.likelihood
    if len(narrow.columns) > len(wide.columns):
        raise ValueError("The other fit is the larger. Call compare on it, with this one.")
    within = wide.columns @ (narrow.columns * wide.weights).T
    if ((narrow.columns - within.T @ wide.columns) ** 2 @ wide.weights > OUTSIDE**2).any():
        raise ValueError(
            "The fits are not nested: the smaller has a term that the larger does not span. "
            "Compare their AIC or BIC instead."
        )
    to_gamma = np.linalg.inv(larger.design.basis)[: len(wide.columns)]
    found = to_gamma.T @ complement(within)
    sizes = np.linalg.norm(to_gamma, axis=0)[:, None]
    return larger.design.among_entries(np.where(abs(found) > NEGLIGIBLE * sizes, found, 0))


def compare(larger: Analysis, smaller: Analysis) -> tuple[float, int, float]:
    """The statistic, its df and p. It is Wald's with sandwich errors, else the likelihood ratio."""
    is_alike = type(larger.design) is type(smaller.design) and larger.is_firth == smaller.is_firth
    if not is_alike:
        raise ValueError("The fits are of different kinds, so neither is nested in the other.")
    if not _is_same(larger.design.sets, smaller.design.sets):
        raise ValueError("The fits have different matched sets.")
    held = _constraints(larger, smaller)
    if not (df := held.shape[1]):
        return 0.0, 0, np.nan
    if larger.request.is_robust:
        statistic = larger.wald(held) if larger.supports(larger.functionals @ held) else np.nan
    elif larger.is_firth:  # The smaller fit's own penalty is another function.
        statistic = larger.ratio(held)
    else:
        statistic = max(2 * (smaller.best.loss - larger.best.loss), 0.0)
    return statistic, df, float(larger.p(np.array(statistic), np.array(df)))
