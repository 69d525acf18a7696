from separatrix.certificate import Array
from separatrix.native.rows import Rows

def inner_products(
    left: Rows, left_rows: Array, right: Rows, right_rows: Array, out: Array
) -> None: ...
def to_gaussian(
    products: Array, left_squares: Array, right_squares: Array, gamma: float
) -> None: ...
