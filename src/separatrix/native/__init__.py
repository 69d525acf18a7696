"""The compiled loops, in the widest vectors that this processor has. `core.pyi` gives their types.

SEPARATRIX_VECTORS=portable or avx2 asks for narrower ones.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from separatrix.certificate import Array

BUILDS = ("portable", "avx2", "avx512")


def builds() -> tuple[str, ...]:
    """Those that can run here, and were built: a universal2 Python gets only the portable one."""
    level = import_module("separatrix.native._portable").vector_level()
    return tuple(name for name in BUILDS[: level + 1] if find_spec(f"separatrix.native._{name}"))


if TYPE_CHECKING:
    from separatrix.native import core as core
else:
    _wanted = os.environ.get("SEPARATRIX_VECTORS")
    core = import_module(f"separatrix.native._{_wanted if _wanted in builds() else builds()[-1]}")


def padded(rows: int, columns: int, dtype: Any, values: Array | None = None) -> Array:
    """Zeros, or `values`, in rows of whole 32-byte vectors that start on a cache line."""
    size = np.dtype(dtype).itemsize
    width = -(-columns * size // 32) * 32 // size
    memory = np.zeros(rows * width + 64, dtype)
    start = -memory.ctypes.data % 64 // size
    table = memory[start : start + rows * width].reshape(rows, width)
    if values is not None:
        table[:, :columns] = values
    return table
