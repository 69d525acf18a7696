from separatrix.certificate import Array
from separatrix.native.rows import Rows

def sweep(
    rows: Rows,
    order: Array,
    labels: Array,
    bounds: Array,
    squares: Array,
    rho: float,
    R: Array,
    W: Array,
    slacks: Array,
) -> float: ...
