"""The scores of a linear model, at a cost that follows the rows and not the model's size."""

from typing import Literal

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import canonical_csr, dense, is_sparse
from separatrix.native import predict
from separatrix.native.rows import Rows

# A model this wide outgrows the cache, so it keeps each column's coefficients side by side.
LEAST_WIDTH_BY_COLUMNS = 4096
# Entries of the rows, for each column. From here, SciPy's conversion of sparse coefficients
# costs less than a binary search for each entry.
LEAST_ENTRIES_TO_CONVERT = 0.05
LEAST_CLASSES_FOR_VECTORS = 8  # With fewer, sums in registers are faster.


def layout(width: int) -> Literal["C", "F"]:
    """The order in memory that serves sparse rows best, for coefficients of this width."""
    return "F" if width >= LEAST_WIDTH_BY_COLUMNS else "C"


def linear_scores(rows: Matrix, coef: Matrix) -> Array:
    """rows·coefᵀ. Either may be sparse, and sparse rows must be canonical."""
    if not is_sparse(rows):
        return (canonical_csr(coef) @ rows.T).T.copy() if is_sparse(coef) else rows @ coef.T
    if is_sparse(coef):
        coef = canonical_csr(coef)
        if rows.nnz >= LEAST_ENTRIES_TO_CONVERT * rows.shape[1]:
            return dense(rows @ coef.T)
        return predict.searched_scores(Rows(rows), Rows(coef))
    if len(coef) >= LEAST_CLASSES_FOR_VECTORS and coef.flags.f_contiguous and coef.dtype == float:
        return predict.column_scores(Rows(rows), coef.T)
    return predict.sparse_scores(Rows(rows), coef)
