"""Compile on first use, release the GIL, and cache where a folder is writable."""

from collections.abc import Callable
from typing import Any

import numba


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
        except RuntimeError:  # Numba found nowhere to keep its cache.
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return decorate


jit = _compiler()
# May reorder sums and fuse multiplications, so no error bound may depend on their order.
vector_jit = _compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})
inline_jit = _compiler(inline="always")
fused_jit = _compiler(fastmath={"contract"})
