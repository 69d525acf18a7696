"""The compiled core. Each module has its types in a stub, and its C interface in a .pxd file.

Most are built once for each instruction set. The folder of the widest build that this processor
runs joins the package's path. SEPARATRIX_VECTORS=portable or avx2 asks for a narrower one.
"""

import os
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.native.team import vector_level

BUILDS = ("portable", "avx2", "avx512")


def _folder(build: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"_{build}")


def builds() -> tuple[str, ...]:
    """Those that can run here, and were built: a universal2 Python gets only the portable one."""
    return tuple(name for name in BUILDS[: vector_level() + 1] if os.path.isdir(_folder(name)))


_wanted = os.environ.get("SEPARATRIX_VECTORS", "")
__path__.append(_folder(_wanted if _wanted in builds() else builds()[-1]))


def padded(
    rows: int, columns: int, dtype: Any, values: Array | None = None, unit: int = 32
) -> Array:
    """Zeros, or `values`, in rows of a multiple of `unit` bytes, which start on a cache line."""
    size = np.dtype(dtype).itemsize
    width = -(-columns * size // unit) * unit // size
    memory = np.zeros(rows * width + 64, dtype)
    start = -memory.ctypes.data % 64 // size
    table = memory[start : start + rows * width].reshape(rows, width)
    if values is not None:
        table[:, :columns] = values
    return table
