"""Each row's label from the exact optimum without one copy of that row."""

from dataclasses import dataclass

from separatrix.certificate import Array

UNDECIDED = -1
TIE = 1e-9  # Scores that are this close at the limit of float64 are equal.


@dataclass
class LeftOut:
    numbers: Array  # Of the classes.
    leads: Array  # An estimate of how far each row's own class then scores above the others.
    is_refitted: Array
