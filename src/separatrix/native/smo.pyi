from typing import Any, NamedTuple

from separatrix.certificate import Array

class Intercepts(NamedTuple):
    value: Array
    least: Array
    greatest: Array

def intercepts(record: Any, beta: Array, g: Array) -> Intercepts: ...
def improve(
    K: Array, record: Any, beta: Array, g: Array, tolerance: float, most_steps: int
) -> int: ...
