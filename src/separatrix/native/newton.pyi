from typing import Any, NamedTuple

from separatrix.certificate import Array
from separatrix.native.design import Design
from separatrix.native.losses import Loss
from separatrix.native.team import Team

class Minimum(NamedTuple):
    theta: Array
    loss_gradient: Array
    loss: float

class Newton:
    def __init__(self, design: Design, loss: Loss, team: Team) -> None: ...
    def solve(
        self, theta: Array, ridge: Array, is_free: bool, target: float, polishes: bool, monitor: Any
    ) -> Minimum: ...
