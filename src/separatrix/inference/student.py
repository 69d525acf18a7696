"""Student's t, or the normal at infinite degrees of freedom. That one needs no SciPy."""

from math import erfc
from statistics import NormalDist

import numpy as np

from separatrix.certificate import Array


def two_sided_quantile(level: float, df: float) -> float:
    if np.isinf(df):
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def two_sided_p(ratios: Array, df: float) -> Array:
    if np.isinf(df):
        return np.asarray(np.vectorize(erfc)(abs(ratios) / np.sqrt(2)))
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(df, -abs(ratios)))
