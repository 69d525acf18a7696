from separatrix.native.design import Design
from separatrix.native.rows import Rows
from separatrix.native.team import Team

class RoundedDesign(Design):
    def __init__(self, exact: WideDesign, team: Team) -> None: ...

class WideDesign(Design):
    def __init__(self, rows: Rows, has_intercept: bool, centres: bool, team: Team) -> None: ...
