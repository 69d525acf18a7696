from typing import NamedTuple

from separatrix.certificate import Array
from separatrix.native.rows import Rows

class Ascent(NamedTuple):
    active: int
    gap: float

class HingeDual:
    alpha: Array
    theta: Array
    def __init__(
        self, rows: Rows, y: Array, softness: Array, upper: Array, rho_share: float
    ) -> None: ...
    def ascend(self, order: Array, target: float, most_entries: float) -> Ascent: ...
