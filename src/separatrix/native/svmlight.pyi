from separatrix.certificate import Array

def tokenize(
    raw: Array, limit: int, lines: Array, indptr: Array, indices: Array, values: Array, hard: Array
) -> tuple[int, ...]: ...
