from separatrix.native.rows import Rows
from separatrix.native.team import Team

class Design:
    def __init__(self, rows: Rows, has_intercept: bool) -> None: ...

class DenseDesign(Design):
    def __init__(
        self, rows: Rows, has_intercept: bool, centres: bool, in_single: bool, team: Team
    ) -> None: ...

class SparseDesign(Design):
    def __init__(self, rows: Rows, has_intercept: bool, team: Team) -> None: ...
