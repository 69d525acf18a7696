"""A generated study, and R's results for it. fixtures/inference/make_study.R writes both."""

from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from support import FIXTURES

STUDY = FIXTURES / "inference" / "study.csv"
PAIN = ["none", "mild", "moderate", "severe"]
PLAIN, CURVED = "bmi + smokes + race", "ns(age, df=3) + bmi * smokes + race"
NEW = pd.DataFrame(
    {
        "age": [25, 50, 78],
        "bmi": [22, 27, 35],
        "race": ["white", "black", "asian"],
        "smokes": ["no", "yes", "yes"],
    }
)


def study():
    return pd.read_csv(STUDY)


@cache
def _results():
    lines = (FIXTURES / "inference" / "study_expected.csv").read_text().splitlines()
    return {key: np.array(rest, float) for key, *rest in (line.split(",") for line in lines)}


def assert_as_in_r(name, *values):
    """To five digits."""
    assert_allclose(np.concatenate([np.ravel(each) for each in values]), _results()[name], 1e-5)
