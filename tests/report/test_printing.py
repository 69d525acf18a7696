"""Results print where standard output is not UTF-8, as on Windows when it is redirected."""

import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest

import separatrix as sx

DOSE = np.array([1, 2, 3, 4, 5, 6, 7, 8, 2, 3, 6, 7.0])
TRIAL = pd.DataFrame({"量": DOSE, "arm": list("aabbaabbabab"), "y": (DOSE > 4) * 1})
MIXED = TRIAL.assign(y=[0, 1, 0, 1, 1, 0, 1, 1, 0, 0, 1, 0])
X = TRIAL[["量"]]


def refusal():
    with pytest.raises(sx.SeparationError) as caught:
        sx.LogisticRegression(np.inf).fit(X, TRIAL.y)
    return caught.value


RESULTS = {
    "logit": lambda: sx.logit("y ~ 量 + arm", TRIAL, method="firth"),
    "separability": lambda: sx.separability(X, TRIAL.y),
    "explain": lambda: sx.separability(X, TRIAL.y).explain(),
    "summary": lambda: sx.LogisticRegression(np.inf).fit(X, MIXED.y).summary(),
    "refusal": refusal,
    "kernel": lambda: sx.verify(sx.SVC().fit(X, TRIAL.y), X, TRIAL.y),
    "norm": lambda: sx.verify(sx.SoftmaxRegression().fit(X, TRIAL.y), X, TRIAL.y),
}


def printed(result, encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as stream:
        print(result(), flush=True)
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
@pytest.mark.parametrize("name", RESULTS)
def test_every_line_is_printed(name, encoding):
    lines = [printed(RESULTS[name], each).splitlines() for each in (encoding, "utf-8")]
    assert len(lines[0]) == len(lines[1]) > 0


def test_only_what_the_encoding_lacks_is_spelled_out():
    for encoding, expected in [("utf-8", "量 (+∞)"), ("cp1252", r"\u91cf (+inf)")]:
        assert expected in printed(refusal, encoding)


def test_a_table_stays_aligned():
    lines = printed(RESULTS["logit"], "cp1252").splitlines()
    start = next(place for place, line in enumerate(lines) if "chi²" in line)
    assert len({len(line) for line in lines[start : start + 3]}) == 1
