from separatrix.certificate import Array

def two_loops(
    steps: Array,
    changes: Array,
    inverses: Array,
    problems: Array,
    slots: Array,
    diagonals: Array,
    vectors: Array,
) -> None: ...
