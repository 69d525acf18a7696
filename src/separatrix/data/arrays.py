"""Telling kinds of array apart without importing their libraries."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.threads import team_for
from separatrix.errors import MissingExtraError
from separatrix.native.rows import Rows, sorted_entries, squared_lengths

HOST_MEMORY = (1, 3, 11)  # In DLPack's numbering: plain, pinned by CUDA, and pinned by ROCm.


def is_sparse(X: Any) -> bool:
    if type(X) is np.ndarray:
        return False
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and hasattr(type(X), "ndim")


def _compat() -> Any:
    try:
        import array_api_compat
    except ImportError:
        raise MissingExtraError("An array on a GPU", "gpu") from None
    return array_api_compat


def is_device_array(X: Any) -> bool:
    """Whether X lives where NumPy cannot read it. array-api-strict stands in for such a place.

    JAX's arrays do not count. The solvers could not write to them, and NumPy can fetch them.
    """
    if isinstance(X, np.ndarray) or not hasattr(X, "__dlpack_device__"):
        return False
    if is_torch(X):
        return X.device.type != "cpu"
    is_stand_in = type(X).__module__.partition(".")[0] == "array_api_strict"
    is_away = is_stand_in or X.__dlpack_device__()[0] not in HOST_MEMORY
    return is_away and _compat().is_writeable_array(X)


def _has_float64(X: Any) -> bool:
    return "float64" in namespace(X).__array_namespace_info__().dtypes(device=X.device)


def _fetched(X: Any) -> Any:
    xp = namespace(X)
    is_stand_in = _compat().is_array_api_strict_namespace(xp)
    return _compat().to_device(X, xp.Device("CPU_DEVICE") if is_stand_in else "cpu")


def is_torch(X: Any) -> bool:
    return "torch" in sys.modules and isinstance(X, sys.modules["torch"].Tensor)


def unwrapped(X: Any) -> Any:
    """A tensor without its gradient and in a type that NumPy has; on the CPU, as NumPy's array.

    So is one on a device without float64, such as Apple's, where nothing could be certified.
    A masked cell is missing, so it becomes NaN or None and is refused as those are.
    """
    if type(X) is not np.ndarray and hasattr(X, "_mask") and isinstance(X, np.ma.MaskedArray):
        if not np.ma.is_masked(X):
            return X.data
        return np.where(X.mask, np.array(np.nan if X.dtype.kind in "biuf" else None), X.data)
    if is_torch(X):
        X = X.detach()
        X = X.float() if X.is_floating_point() and X.element_size() < 4 else X
    if isinstance(X, np.ndarray) or not hasattr(X, "__dlpack_device__"):
        return X
    if is_device_array(X):
        return X if _has_float64(X) else np.asarray(_fetched(X))
    X = np.asarray(X)
    return X.astype(np.float32) if X.dtype.kind == "V" else X  # JAX's bfloat16.


def is_mapped(X: Any) -> bool:
    while isinstance(X, np.ndarray):
        if isinstance(X, np.memmap):
            return True
        X = X.base
    return False


def namespace(X: Any) -> Any:
    return _compat().array_namespace(X) if is_device_array(X) else np


def to_host(values: Any) -> Array:
    values = unwrapped(values)
    return np.asarray(_fetched(values) if is_device_array(values) else values)


def dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else np.asarray(X)


def check_indices(X: Matrix) -> None:
    """SciPy's own loops trust a matrix's indices, which may have changed since it was made."""
    if X.format in ("csr", "csc"):
        Rows(X, X.format == "csc")
    elif X.format == "coo":
        for places, size in zip(X.coords, X.shape, strict=True):
            if places.shape != X.data.shape or not ((places >= 0) & (places < size)).all():
                raise ValueError("The sparse matrix has an index outside its shape.")
    elif X.format == "bsr":
        X.check_format()


def canonical_csr(X: Matrix) -> Matrix:
    """X as float64 CSR with sorted, distinct indices. The caller's arrays stay as they are."""
    from scipy.sparse import csr_array

    if is_sparse(X) and not (X.format == "csr" and X.dtype == np.float64):
        check_indices(X)
        if X.format == "lil":  # Its conversion copies the indices without using them.
            check_indices(X := X.tocsr())
        X = X.astype(np.float64, copy=False)
    X = X.tocsr() if is_sparse(X) else csr_array(X, dtype=np.float64)
    checked = Rows(X)
    if checked.is_canonical:
        canonical = csr_array(X)
        canonical.has_canonical_format = True
        return canonical
    values, indices = sorted_entries(checked, team_for(checked.entries))
    canonical = csr_array((values, indices, X.indptr.copy()), X.shape)
    canonical.has_sorted_indices = True
    canonical.has_canonical_format = Rows(canonical).is_canonical
    canonical.sum_duplicates()
    return canonical


def host_rows(X: Matrix) -> Matrix:
    """Rows as float64, dense or CSR, in this process."""
    return canonical_csr(X) if is_sparse(X) else to_host(X).astype(np.float64, copy=False)


def row_squares(X: Matrix) -> Array:
    if not is_sparse(X):
        return np.einsum("ij,ij->i", X, X)
    return squared_lengths(Rows(canonical_csr(X))).astype(X.dtype, copy=False)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if not is_sparse(parts[0]):
        return np.vstack(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


def side_by_side(X: Matrix, columns: Array) -> Matrix:
    if not is_sparse(X):
        return np.hstack([X, columns])
    from scipy.sparse import csr_array, hstack

    return hstack([X, csr_array(columns)], format="csr")
