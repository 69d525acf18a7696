from typing import Any, NamedTuple

from separatrix.certificate import Array, Kernel
from separatrix.native.team import Team

class PairFacts(NamedTuple):
    intercept: Array
    least: Array
    greatest: Array
    square: Array
    dual: Array
    gap: Array
    noise: Array
    steps: Array
    free_width: Array
    margin: Array

class Points:
    def __init__(
        self,
        left: Array,
        right: Array | None,
        kernel: Kernel,
        counts: Array,
        amplification: float,
        spare_bytes: float,
    ) -> None: ...

class PairSolver:
    def __init__(
        self, points: Points, nu: float, cache_bytes: float, spare_bytes: float, team: Team
    ) -> None: ...
    def solve(
        self,
        sides: Array,
        weights: Array,
        Cs: Array,
        targets: Array,
        patience: float,
        dual_coef: Array,
        facts: Array,
        monitor: Any,
    ) -> None: ...
