from typing import Any, NamedTuple

from separatrix.certificate import Array
from separatrix.native.rows import Rows
from separatrix.native.team import Team

class RoundEnd(NamedTuple):
    theta: Array
    multipliers: Array
    loss: float
    worst_slack: float
    class_sums: Array
    class_squares: Array
    has_settled: bool

class Rounds:
    def __init__(
        self,
        rows: Rows,
        signs: Array,
        weights: Array,
        theta: Array,
        anchors: Array,
        upper: float,
        squared: bool,
        free_intercept: bool,
        row_square: float,
        team: Team,
    ) -> None: ...
    def present_slacks(self) -> Array: ...
    def run(self, sigma: float, accuracy: float, predicts: bool, monitor: Any) -> RoundEnd: ...
