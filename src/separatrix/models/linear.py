"""The scores of a linear model, at a cost that follows the rows and not the model's size."""

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import canonical_csr, dense, is_sparse
from separatrix.native import predict
from separatrix.native.rows import Rows

# SciPy's products want the coefficients by columns, and copy them to get that. The copy repays
# once the rows hold this many entries for each column; or, against a binary search, that many.
LEAST_ENTRIES_TO_TRANSPOSE, LEAST_ENTRIES_TO_CONVERT = 4.0, 0.05


def linear_scores(rows: Matrix, coef: Matrix) -> Array:
    """rows·coefᵀ. Either may be sparse, and sparse rows must be canonical."""
    if not is_sparse(rows):
        return (canonical_csr(coef) @ rows.T).T.copy() if is_sparse(coef) else rows @ coef.T
    entries_per_column = rows.nnz / max(rows.shape[1], 1)
    if is_sparse(coef):
        coef = canonical_csr(coef)
        if entries_per_column >= LEAST_ENTRIES_TO_CONVERT:
            return dense(rows @ coef.T)
        return predict.searched_scores(Rows(rows), Rows(coef))
    if entries_per_column >= LEAST_ENTRIES_TO_TRANSPOSE:
        return rows @ coef.T
    return predict.sparse_scores(Rows(rows), coef)
