"""Where to cut a ranking of the rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from separatrix.models.metrics import Ranking


@dataclass(frozen=True)
class Costs:
    false_alarm: float
    miss: float

    @property
    def break_even(self) -> float:
        """The probability at which flagging a row costs as much as passing it."""
        return self.false_alarm / (self.false_alarm + self.miss)


@dataclass(frozen=True)
class Budget:
    share: float  # Of the rows, which may be flagged.


Criterion = Literal["f1", "youden"] | Costs | Budget


def best_cut(ranking: Ranking, criterion: Criterion) -> float:
    """Midway between the last value to be taken and the first to be left."""
    inside, outside = np.append(0, ranking.inside), np.append(0, ranking.outside)
    if isinstance(criterion, Budget):
        flagged = inside + outside
        taken = int(np.count_nonzero(flagged <= criterion.share * flagged[-1] * (1 + 1e-12))) - 1
    elif isinstance(criterion, Costs):
        taken = int((criterion.miss * inside - criterion.false_alarm * outside).argmax())
    elif criterion == "f1":
        taken = 1 + int((inside / (inside + outside + inside[-1]))[1:].argmax())
    else:
        taken = 1 + int((inside / inside[-1] - outside / outside[-1])[1:].argmax())
    values = np.concatenate([ranking.values[:1] + 1, ranking.values, ranking.values[-1:] - 1])
    return float(values[taken : taken + 2].mean())
