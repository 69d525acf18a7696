from typing import Any, NamedTuple

from separatrix.certificate import Array
from separatrix.native.losses import Loss
from separatrix.native.rows import Rows
from separatrix.native.team import Team

class Solutions(NamedTuple):
    thetas: Array
    facts: Array

class Lasso:
    def __init__(
        self,
        Xt: Rows,
        columns: Array,
        classes: Array,
        sizes: Array,
        terms: Array,
        loss: Loss,
        offset: Array,
        most_formed: int,
        team: Team,
    ) -> None: ...
    def remember(self, strength: float, theta: Array, gradient: Array) -> None: ...
    def begin(self, theta: Array) -> None: ...
    def solve(
        self, strengths: Array, target: float, monitor: Any, residuals: Array | None = None
    ) -> Solutions: ...
