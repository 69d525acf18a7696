"""K ≈ FFᵀ by pivoted Cholesky, which turns a kernel SVM into a linear one on the rows of F."""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.models.kernel import KernelEvaluator
from separatrix.solvers.monitor import Monitor


def factor(
    evaluator: KernelEvaluator, points: Matrix, tolerance: float, max_rank: int, monitor: Monitor
) -> Array | None:
    """F, once no diagonal entry of K − FFᵀ exceeds `tolerance`; None if that takes too long."""
    remainder = evaluator.diagonal(points)
    floor = np.maximum(tolerance, 1e-15 * remainder * np.sqrt(max_rank))
    columns = np.empty((max_rank, len(remainder)))
    for rank in range(max_rank + 1):
        pivot = int(np.argmax(remainder * (remainder > floor)))
        if remainder[pivot] <= floor[pivot]:
            return np.ascontiguousarray(columns[:rank].T) if rank else np.zeros((len(remainder), 1))
        if rank == max_rank or monitor.out_of_time:
            break
        row = evaluator.tile(evaluator.as_left(points[pivot : pivot + 1]), points)[0]
        columns[rank] = (row - columns[:rank, pivot] @ columns[:rank]) / np.sqrt(remainder[pivot])
        remainder -= columns[rank] ** 2
        remainder[pivot] = 0
    return None
