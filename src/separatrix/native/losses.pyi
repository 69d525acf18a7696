from separatrix.certificate import Array

class Loss:
    n: int
    k: int
    def __init__(self, labels: Array, weights: Array, k: int = 1) -> None: ...
    def residual_table(self) -> Array: ...

class CrossEntropy(Loss): ...

class SoftCrossEntropy(CrossEntropy):
    def __init__(self, labels: Array, weights: Array, excess: Array) -> None: ...

class SquaredHinge(Loss):
    def __init__(self, labels: Array, weights: Array) -> None: ...

class SmoothedJointHinge(Loss):
    def __init__(self, labels: Array, weights: Array, k: int) -> None: ...
    def recentre(self, offsets: Array, bound: float) -> None: ...

def softmax_residuals(
    Z: Array,
    moves: Array,
    t: float,
    labels: Array,
    weights: Array,
    R: Array,
    sums: Array,
    excess: Array | None = None,
) -> tuple[float, float]: ...
