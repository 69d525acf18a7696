from separatrix.certificate import Array

def evaluate_targets(
    Z: Array,
    Y: Array,
    targets: Array,
    first: int,
    weights: Array,
    curvatures: Array | None,
    sums: Array,
) -> None: ...
