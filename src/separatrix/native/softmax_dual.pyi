from typing import Any, NamedTuple

from separatrix.certificate import Array
from separatrix.native.rows import Rows
from separatrix.native.team import Team

class Sweep(NamedTuple):
    gap: float
    wrong: float
    imbalance: Array

class Sweeps:
    def __init__(
        self, rows: Rows, labels: Array, weights: Array, C: float, centre: Array, k: int
    ) -> None: ...
    def soften(self, excess: Array) -> None: ...
    def sweep(self, b: Array, rho: Array, monitor: Any) -> Sweep: ...

class DenseSweeps(Sweeps):
    def __init__(
        self, rows: Rows, labels: Array, weights: Array, C: float, centre: Array, k: int
    ) -> None: ...
    def theta(self) -> Array: ...

class SparseSweeps(Sweeps):
    def __init__(
        self,
        rows: Rows,
        labels: Array,
        weights: Array,
        C: float,
        centre: Array,
        k: int,
        batch: int,
        team: Team,
    ) -> None: ...
    def theta(self) -> Array: ...
