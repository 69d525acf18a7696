from separatrix.certificate import Array
from separatrix.native.team import Team

def take_columns(
    X: Array, columns: Array, shares: Array, scale: Array, out: Array, centre: Array, team: Team
) -> None: ...
def weigh_gradients(gradients: Array, weights: Array, out: Array) -> None: ...
