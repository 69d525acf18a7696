from typing import Any

from separatrix.native.rows import Rows

def dual_sweeps(rows: Rows, *rest: Any) -> tuple[int, float]: ...
