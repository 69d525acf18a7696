"""The inverse of a positive definite matrix that gains and loses a few rank-one terms."""

import numpy as np

from separatrix.certificate import Array


class UpdatedInverse:
    """A⁻¹ = L⁻ᵀ(I − Σ sign·qqᵀ)L⁻¹, where LLᵀ was A at first and each term has added one q."""

    def __init__(self, L: Array) -> None:
        from scipy.linalg import get_blas_funcs

        self._L, (self._trsm, self._trsv) = L, get_blas_funcs(("trsm", "trsv"), [L])
        self._Q, self._signs = np.zeros((0, len(L)), L.dtype), np.zeros(0, L.dtype)

    @classmethod
    def of(cls, A: Array, diagonal: Array) -> "UpdatedInverse | None":
        """For A with this diagonal. None if rounding has left that indefinite."""
        from scipy.linalg import get_lapack_funcs

        work = A.copy()
        np.fill_diagonal(work, diagonal)
        L, failure = get_lapack_funcs("potrf", [A])(work.T, True, clean=False, overwrite_a=True)
        return None if failure else cls(L)

    @property
    def rank(self) -> int:
        return len(self._signs)

    def _middle(self, W: Array) -> Array:
        return W - (W @ self._Q.T * self._signs) @ self._Q

    def add(self, rows: Array, sign: int) -> bool:
        """A += sign·rowsᵀ·rows. False if rounding would leave that indefinite."""
        if not len(rows):
            return True
        W = self._trsm(1, self._L, rows.T, lower=True).T
        Z = self._middle(W)
        small = sign * (Z @ W.T)
        inner = self.of(small, 1 + small.diagonal())
        if inner is None:
            return False
        self._Q = np.concatenate([self._Q, self._trsm(1, inner._L, Z, lower=True)])
        self._signs = np.append(self._signs, np.full(len(rows), sign, W.dtype))
        return True

    def __call__(self, b: Array) -> Array:
        half = self._trsv(self._L, b, lower=True)
        return self._trsv(self._L, self._middle(half), lower=True, trans=True)
